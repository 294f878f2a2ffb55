"""The parts of the surface that the code declares. Each function yields one part's lines of surface.txt."""

import ast
import dis
import inspect
import json
import re
import subprocess
from pathlib import Path
from typing import get_args

import msgspec
import typer.main
from msgspec import inspect as types

import kogd_engine
from kogd import cli
from kogd.config import settings
from kogd.frontends.http import chat, completions, llama_cpp
from kogd.frontends.http.app import App
from kogd.frontends.http.errors import ApiError
from kogd.frontends.http.limits import Limits
from kogd.prompts.formats import FORMATS
from kogd_comm.wire import messages
from kogd_lsp.privacy.exclusions import repository_settings

ROOT = Path(__file__).parents[2]
PACKAGES = ("kogd", "lsp", "engine", "kernels", "comm")
PRIVATE_VARIABLES = {"KOGD_ENGINE_LOADER"}
PRIVATE_CONSTRUCTORS = {"Engine", "Generation"}  # `Engine.load` and `Engine.generate` make them
PROTOCOL_METHODS = {"__iter__", "__next__", "__enter__", "__exit__"}


def found_in(folder, pattern, files="*.py"):
    """For names that the code holds in no table."""
    paths = sorted((ROOT / folder).rglob(files))
    return [name for path in paths for name in re.findall(pattern, path.read_text(encoding="utf-8"))]


def commands(command=None, words="kogd"):
    command = command or typer.main.get_command(cli.app)
    yield words
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, each in enumerate(arguments, 1):
        count = "one or more" if each.nargs == -1 else "one"
        yield f"{words}: argument {position}, {count}, {'required' if each.required else 'optional'}"
    for option in (each for each in command.params if each not in arguments):
        value = "" if option.is_flag else " VALUE"
        default = "" if option.is_flag or option.default is None else f", by default {option.default}"
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{words} {flag}{value}{', required' if option.required else default}"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{words} {name}")


def user_settings():
    yield f"version = {settings.CONFIG_VERSION}"
    for name, definition in settings.DEFINITIONS.items():
        yield f"{name} = {json.dumps(definition.default)}"
        bounds = inspect.getclosurevars(definition.parse).nonlocals if inspect.isfunction(definition.parse) else {}
        yield from (f"{name} takes {value}" for value in bounds.get("names", ()))
        if "most" in bounds:
            yield f"{name} takes {bounds['least']} to {bounds['most']}"
    yield from (f"upstream_format takes {name}" for name in FORMATS)


def variables():
    yield from (f"KOGD_{name.upper()}" for name in settings.DEFINITIONS)
    yield from sorted({name for each in PACKAGES for name in found_in(each, r'"(KOGD_[A-Z_]+)"')} - PRIVATE_VARIABLES)


def repository_keys():
    empty = repository_settings.RepositorySettings("")
    for name in repository_settings._NAMES:
        yield f"{name} = {json.dumps(getattr(empty, name, repository_settings.VERSION))}"


def routes():
    for route in App(None, None, Limits())._router.routes:
        if not route.path.startswith("/playground."):  # the page's own files
            yield from (f"{method} {route.path_format}" for method in sorted(route.methods - {"HEAD"}))


def request_fields():
    for route, fields in {
        "/v1/completions": completions.CompletionFields,
        "/v1/chat/completions": chat.ChatFields,
        "/infill": llama_cpp.InfillFields,
        "/completion": llama_cpp.RawPromptFields,
    }.items():
        yield from _fields(f"{route} ", types.type_info(fields))


def http_errors():
    errors = [ApiError.from_failure(messages.Failed(error="", code=code)) for code in get_args(messages.FailureCode)]
    for path in (ROOT / "kogd/frontends/http").glob("*.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "ApiError":
                arguments = [getattr(argument, "value", None) for argument in call.args]  # the messages do not matter
                errors.append(ApiError(*arguments, **{each.arg: each.value.value for each in call.keywords}))
    yield from sorted(f"{error.status} {error.code}, of the type {error.body()['error']['type']}" for error in errors)


def wire_messages():
    yield f"version = {messages.PROTOCOL_VERSION}"
    for message in (*get_args(messages.Request), messages.Packed, *get_args(messages.Reply)):
        info = types.type_info(message)
        yield info.tag
        yield from (line for line in _fields(f"{info.tag}.", info) if not re.match(r"\w+\.(id|version)\b", line))
    yield from _fields("Message.", types.type_info(messages.Message))
    for field, values in (
        ("Failed.code", messages.FailureCode),
        ("Finished.reason", messages.FinishReason),
        ("Report.state", messages.ModelState),
    ):
        yield from (f"{field} may be {value}" for value in get_args(values))


def _fields(prefix, struct):
    for field in struct.fields:
        name, parts = prefix + field.encode_name, list(_parts(field.type))
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        yield f"{name}: {_type(field.type)}" + (", required" if field.required else f" = {_json(default)}")
        for part in parts:
            if isinstance(part, types.LiteralType):
                yield from (f"{name} may be {value}" for value in part.values)
            elif isinstance(part, types.StructType) and part.tag is None:  # a message has lines of its own
                yield from _fields(f"{name}.", part)


def _parts(kind):
    yield kind
    for inner in getattr(kind, "types", [kind.item_type] if hasattr(kind, "item_type") else []):
        yield from _parts(inner)


def _type(kind):
    if isinstance(kind, types.UnionType):
        return " | ".join(map(_type, kind.types))
    if hasattr(kind, "item_type"):
        return f"[{_type(kind.item_type)}]"
    if isinstance(kind, types.StructType):
        return kind.tag or "map"
    name = type(kind).__name__.removesuffix("Type").lower()
    return {"literal": "str", "dict": "map", "none": "null"}.get(name, name)


def _json(value):
    return msgspec.json.encode(value).decode()


def vscode():
    contributes = json.loads((ROOT / "editors/vscode/package.json").read_text(encoding="utf-8"))["contributes"]
    yield from (f"command {each['command']}" for each in contributes["commands"])
    for name, setting in contributes["configuration"]["properties"].items():
        yield f"setting {name} = {json.dumps(setting['default'])}"
    yield from (f"key {each['key']}: {each['command']}" for each in contributes["keybindings"])


def neovim(program):
    command = [program, "--clean", "-l", Path(__file__).with_name("neovim.lua"), ROOT / "editors/nvim"]
    yield from sorted(subprocess.check_output(command, text=True, timeout=60).splitlines())
    for kind, pattern in (
        ("highlight", r'nvim_set_hl\(0, "(Kogd\w+)"'),
        ("event", r'pattern = "(Kogd\w+)"'),
        ("variable", r"vim\.b\S*\.(kogd_\w+)"),
    ):
        yield from (f"{kind} {name}" for name in found_in("editors/nvim/lua", pattern, "*.lua"))


def python_names():
    for name in kogd_engine.__all__:
        value = getattr(kogd_engine, name)
        yield from _class(name, value) if inspect.isclass(value) else _function(name, value)


def _class(name, kind):
    yield f"{name}: class"
    yield from (f"{name}: subclass of {base.__name__}" for base in kind.__mro__[1:-1] if base is not BaseException)
    if name not in PRIVATE_CONSTRUCTORS:
        yield from _parameters(name, kind.__init__)
    stored = [each.argval for each in dis.get_instructions(kind.__init__) if each.opname == "STORE_ATTR"]
    for member in sorted({*stored, *vars(kind), *getattr(kind, "__dataclass_fields__", ())}):
        if member in PROTOCOL_METHODS:
            yield f"{name}: has {member}"
        elif not member.startswith("_"):
            value = getattr(kind, member, None)
            yield from _function(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}: attribute"]


def _function(name, function):
    yield f"{name}: {'class method' if inspect.ismethod(function) else 'function'}"
    yield from _parameters(name, function)


def _parameters(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        place = f"argument {position}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        if each.default is each.empty:
            yield f"{name}({each.name}): {place}, required"
        else:
            yield f"{name}({each.name}={each.default!r}): {place}"
