"""Ollama's own API, to and from which OpenAI's bodies and events are translated.

Its OpenAI-style routes wrap every prompt in the chat template, and silently cut one that is longer than the context.
"""

import re
from typing import Any

import msgspec

from kogd.errors import RequestError
from kogd.prompts.formats import PromptFormat, format_of_name, format_of_tokenizer
from kogd.providers.upstream.answers import (
    CallDelta,
    Event,
    FunctionDelta,
    MessageDelta,
    StreamChoice,
    Usage,
    UsageCount,
)
from kogd.providers.upstream.bodies import Body, RemoteModel

STREAM_TYPE = "application/x-ndjson"
MAX_DETAILS_BYTES = 2**26  # with the vocabulary
# For a model whose Modelfile names none. Ollama allocates it all at once, and reloads the model whenever it changes.
_USUAL_CONTEXT_TOKENS = 16_384
_OWN_CONTEXT = re.compile(r"^num_ctx\s+([1-9]\d{1,8})$", re.MULTILINE)
_SAME_OPTIONS = (
    "temperature", "top_k", "top_p", "min_p", "seed", "stop",
    "repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty",
)  # fmt: skip


class OllamaDetails(msgspec.Struct):
    """The reply of /api/show."""

    model_info: dict[str, Any]
    parameters: str = ""
    capabilities: list[str] = msgspec.field(default_factory=list)


class _OllamaFunction(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None


class _OllamaCall(msgspec.Struct):
    function: _OllamaFunction


class _OllamaMessage(msgspec.Struct):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_OllamaCall] | None = None


class _OllamaEvent(msgspec.Struct):
    response: str = ""
    message: _OllamaMessage = msgspec.field(default_factory=_OllamaMessage)
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: UsageCount | None = None
    eval_count: UsageCount | None = None
    error: Any = None


def is_listed_by_ollama(entry: dict[str, Any]) -> bool:
    """It lists a model as `[namespace/]name:tag`, and the namespace as its owner."""
    *namespaces, name = entry["id"].split("/")
    return ":" in name and entry.get("owned_by") == (namespaces[-1] if namespaces else "library")


def described_model(name: str, details: OllamaDetails, chosen_format: PromptFormat | None) -> RemoteModel:
    """A model whose FIM format we cannot tell gets the suffix apart, if its template in Ollama has a place for it."""
    facts, prompt_format = details.model_info, chosen_format or format_of_name(name)
    if chosen_format is None and isinstance(tokens := facts.get("tokenizer.ggml.tokens"), list) and tokens:
        prompt_format = format_of_tokenizer(set(map(str, tokens)), name, str(facts.get("general.basename")))
    own = _OWN_CONTEXT.search(details.parameters)
    context_tokens = int(own[1]) if own else _USUAL_CONTEXT_TOKENS
    if isinstance(trained := facts.get(f"{facts.get('general.architecture')}.context_length"), int) and trained > 1:
        context_tokens = min(context_tokens, trained)
    suffix_apart = chosen_format is None and not prompt_format.infills and "insert" in details.capabilities
    return RemoteModel(name, prompt_format, suffix_apart, context_tokens, server="ollama")


def native_call(model: RemoteModel, body: Body) -> tuple[str, Body]:
    """The route and the body that ask Ollama for what `body` asks of an OpenAI-style server."""
    options = {name: body[name] for name in _SAME_OPTIONS if name in body}
    options |= {"num_ctx": model.context_tokens, "num_predict": body.get("max_tokens", -1)}
    # With these two off, a prompt that does not fit is refused, and an answer that fills the context ends.
    native: Body = {"model": model.name, "options": options, "truncate": False, "shift": False}
    if "messages" not in body:
        if not isinstance(body["prompt"], str):
            raise RequestError("Ollama takes no token ids; send `prompt` as text")
        layout = {"suffix": body["suffix"]} if "suffix" in body else {"raw": True}
        return "/api/generate", native | layout | {"prompt": body["prompt"], "think": False}
    if "tool_choice" in body:
        raise RequestError('Ollama cannot be made to call a tool; set `tool_choice` to "auto"')
    for name, value in body.get("chat_template_kwargs", {}).items():
        if name != "enable_thinking":
            raise RequestError("Ollama takes only `enable_thinking` in `chat_template_kwargs`; leave out the rest")
        native["think"] = bool(value)
    return "/api/chat", native | {"messages": body["messages"], "tools": body.get("tools")}


def decode_event(line: bytes) -> Event:
    event = msgspec.json.decode(line, type=_OllamaEvent)
    functions = [call.function for call in event.message.tool_calls or ()]
    calls = [
        CallDelta(function=FunctionDelta(each.name, msgspec.json.encode(each.arguments or {}).decode()), is_whole=True)
        for each in functions
    ]
    delta = MessageDelta(event.response or event.message.content, event.message.thinking, tool_calls=calls)
    choice = StreamChoice(delta=delta, finish_reason=event.done_reason if event.done else None)
    return Event([choice], Usage(event.prompt_eval_count, event.eval_count) if event.done else None, event.error)
