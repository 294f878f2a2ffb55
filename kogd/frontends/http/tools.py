"""The tools that a chat offers the model, and which calls of them are valid."""

from collections.abc import Sequence

from kogd.frontends.http.errors import invalid, unsupported
from kogd.frontends.http.replies import Json
from kogd.frontends.http.strict_schema import StrictSchema
from kogd.frontends.http.tool_calls import ToolCall


class OfferedTools:
    """From a request's `tools` and `tool_choice`. A choice that names a function offers only that one."""

    def __init__(self, tools: Sequence[Json], choice: object) -> None:
        self.is_call_required = choice not in ("auto", "none")
        self.definitions: list[Json] = []
        self.schemas: dict[str, Json] = {}
        self._strict_schemas: dict[str, StrictSchema] = {}
        chosen_name = None if choice in ("auto", "none", "required") else _chosen_name(choice)
        for index, tool in enumerate(() if choice == "none" else tools):
            name, schema = _name_and_schema(tool, f"tools[{index}]")
            if chosen_name in (None, name):
                self.definitions.append(tool)
                self.schemas[name] = schema
                if tool["function"].get("strict"):
                    self._strict_schemas[name] = StrictSchema(schema, f"tools[{index}].function.parameters")
        if self.is_call_required and not self.definitions:
            raise invalid("tool_choice", "asks for a call of a function that `tools` lacks; add it there")

    def allow(self, call: ToolCall) -> bool:
        if call.name in self._strict_schemas:
            return self._strict_schemas[call.name].matches(call.arguments)
        return call.name in self.schemas or not self.is_call_required


def _chosen_name(choice: object) -> str:
    match choice:
        case {"type": "function", "function": {"name": str(name)}}:
            return name
    raise unsupported("tool_choice", 'use "auto", "none", "required" or one function')


def _name_and_schema(tool: Json, path: str) -> tuple[str, Json]:
    function = tool.get("function")
    if tool.get("type", "function") != "function":
        raise unsupported(f"{path}.type", 'use "function"')
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str) or not name:
        raise invalid(f"{path}.function", "has no name; add one")
    if not isinstance(schema := function.get("parameters") or {}, dict):
        raise invalid(f"{path}.function.parameters", "is not an object; send a JSON schema")
    return name, schema
