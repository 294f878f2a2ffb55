"""Finds tool calls in a Qwen model's text, in either of its syntaxes, or as JSON without any tags.

Hermes:       <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
Qwen3-Coder:  <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kogd.frontends.http.bodies import decode_json
from kogd.frontends.http.untagged_calls import UntaggedCallFinder
from kogd.prompts.stops import first_match, unfinished_match

_OPEN, _CLOSE, _CLOSE_FUNCTION = "<tool_call>", "</tool_call>", "</function>"
_MOST_QUOTED_CLOSERS = 16  # closing tags within one call's arguments; with more, it is treated as text
_AFTER_CALL = re.compile(r"\A(?:\s|</tool_call>)+")
_FUNCTION = re.compile(r"<function=([^<>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"(?:^|(?<=\n)|(?<=</parameter>))[ \t]*<parameter=([^<>\n]+)>")
_PARAMETER_END = re.compile(r"</parameter>\s*\Z")
_BETWEEN_CALLS = re.compile(r"\n</function>(?:\s*</tool_call>)?(?=\s*(?:<tool_call>|<function=))")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}  # as Qwen3-Coder's template shows past calls
_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


class ToolCallReader:
    """Passes text on as it comes, and each call once it is whole. What only looks like a call stays text."""

    def __init__(self, schemas: Mapping[str, dict[str, Any]], is_allowed: Callable[[ToolCall], bool]) -> None:
        self._schemas, self._is_allowed = schemas, is_allowed
        self._untagged = UntaggedCallFinder(self._is_untagged_call)
        # Qwen3-Coder often leaves out the outer opening tag.
        self._openers = [_OPEN, *(f"<function={name}>" for name in schemas)]
        self._text = ""
        self._blanks = ""  # withheld, since white space beside a call is not content
        self._follows_call = False
        self._closer: str | None = None  # set while `_text` starts with an opener
        self._searched = 0
        self._tries = 0

    def push(self, text: str) -> list[str | ToolCall]:
        if not self._schemas:
            return [text] if text else []
        return self._read(self._untagged.push(text))

    def finish(self, is_whole: bool) -> list[str | ToolCall]:
        """`is_whole` says that the model ended by itself, so that a last call may lack a closing tag."""
        parts = self._read(self._untagged.finish(is_whole))
        while (closer := self._closer) is not None:
            ends = (len(self._text), self._text.rfind(closer) + len(closer)) if is_whole else ()
            if not any(self._take_call(end, parts, is_surely_over=True) for end in ends):
                self._give_up_call(parts)
            parts += self._read("")
        rest = self._text if self._follows_call else self._blanks + self._text
        return [*parts, rest] if rest else parts

    def _read(self, text: str) -> list[str | ToolCall]:
        self._text += text
        parts: list[str | ToolCall] = []
        while self._read_text(parts) if self._closer is None else self._read_call(self._closer, parts):
            pass
        return parts

    def _read_text(self, parts: list[str | ToolCall]) -> bool:
        if self._follows_call:
            self._text = _AFTER_CALL.sub("", self._text)
            if _CLOSE.startswith(self._text):
                return False
        if match := first_match(self._text, self._openers):
            self._take_text(match[0], parts)
            self._closer = _CLOSE if match[1] == _OPEN else _CLOSE_FUNCTION
            self._searched = self._tries = 0
            return True
        self._take_text(unfinished_match(self._text, self._openers), parts)
        return False

    def _read_call(self, closer: str, parts: list[str | ToolCall]) -> bool:
        if (start := self._text.find(closer, self._searched)) < 0:
            self._searched = max(self._searched, len(self._text) - len(closer))
            return False
        self._searched = start + len(closer)
        self._tries += 1
        border = _BETWEEN_CALLS.search(self._text, 0, self._searched)
        is_taken = border is not None and self._take_call(border.end(), parts, is_surely_over=True)
        if not (is_taken or self._take_call(self._searched, parts)) and self._tries > _MOST_QUOTED_CLOSERS:
            self._give_up_call(parts)
        return True

    def _take_text(self, end: int, parts: list[str | ToolCall]) -> None:
        text, self._text = self._text[:end], self._text[end:]
        if words := text.rstrip():
            parts.append(self._blanks + words)
            self._blanks, self._follows_call = "", False
        self._blanks += text[len(words) :]

    def _take_call(self, end: int, parts: list[str | ToolCall], *, is_surely_over: bool = False) -> bool:
        """Takes the text up to `end` if it is a call. One that is not allowed is passed on as text."""
        if (call := self._parse(self._text[:end], is_surely_over)) is None:
            return False
        self._closer = None
        if self._is_allowed(call):
            parts.append(call)
            self._text, self._follows_call = self._text[end:], True
        else:
            self._take_text(end, parts)
        return True

    def _give_up_call(self, parts: list[str | ToolCall]) -> None:
        self._closer = None
        self._take_text(self._text.index(">") + 1, parts)

    def _is_untagged_call(self, text: str) -> bool:
        if text[0] + text[-1] != "{}" or (call := self._parse(text, is_surely_over=True)) is None:
            return False
        return _has_call_shape(decode_json(text.encode())) and call.name in self._schemas and self._is_allowed(call)

    def _parse(self, block: str, is_surely_over: bool) -> ToolCall | None:
        body = block.removeprefix(_OPEN).removesuffix(_CLOSE).strip()
        if match := _FUNCTION.fullmatch(body):
            return self._parse_tags(match[1].strip(), match[2].lstrip(), is_surely_over)
        try:
            call = decode_json(body.encode())
            if not isinstance(call, dict) or not isinstance(call.get("name"), str):
                return None
            arguments = call.get("arguments") or call.get("parameters") or {}
            if isinstance(arguments, str):
                arguments = decode_json(arguments.encode())
        except ValueError:
            return None
        return ToolCall(call["name"], arguments) if isinstance(arguments, dict) else None

    def _parse_tags(self, name: str, body: str, is_surely_over: bool) -> ToolCall | None:
        """Qwen3-Coder may leave out the last </parameter>. But until the call is over, a value may just quote tags."""
        before, *pieces = _PARAMETER.split(body)
        if before or (body and not is_surely_over and not body.rstrip().endswith("</parameter>")):
            return None
        schema = self._schemas.get(name, {})
        properties = schema.get("properties")
        arguments = {}
        for key, piece in zip(pieces[::2], pieces[1::2], strict=True):
            value = _PARAMETER_END.sub("", piece).removeprefix("\n").removesuffix("\n")
            declared = properties.get(key.strip()) if isinstance(properties, dict) else None
            arguments[key.strip()] = _typed(value, _type_names(declared, schema))
        return ToolCall(name, arguments)


def _has_call_shape(value: dict[str, Any]) -> bool:
    """Without tags, only its shape tells a call from data, or from a tool's definition that the model quotes."""
    match value:
        case {"parameters": {"type": "object", "properties": dict()}}:
            return False
        case {"arguments": dict() | str()} | {"parameters": dict() | str()}:
            return len(value) == 2  # the other key is its name
    return False


def _type_names(declared: object, root: dict[str, Any]) -> set[str]:
    """The JSON types that a parameter's schema allows, through unions and references."""
    names: set[str] = set()
    unseen, seen = [declared], set()
    while unseen:
        schema = unseen.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        names |= {name for name in _listed(schema.get("type")) if isinstance(name, str)}
        for value in [schema["const"]] if "const" in schema else _listed(schema.get("enum", [])):
            names.add(next((name for name, kinds in _TYPES.items() if type(value) in kinds), "string"))
        for union in ("anyOf", "oneOf", "allOf"):
            unseen += _listed(schema.get(union))
        if isinstance(reference := schema.get("$ref"), str):
            target: object = root
            for step in reference.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            unseen.append(target)
    return names


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _typed(text: str, type_names: set[str]) -> object:
    """The tags carry only text, so `1` is a number only where the schema allows one. What does not fit stays text."""
    try:
        value = decode_json(_PYTHON_WORDS.get(text.strip(), text).encode())
    except ValueError:
        return text
    fits = any(type(value) in _TYPES.get(name, ()) for name in type_names)
    return value if fits or (value is None and type_names and "string" not in type_names) else text
