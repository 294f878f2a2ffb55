"""Reads and validates a request's body, in bounded time and memory."""

import asyncio
import codecs
import itertools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from kogd.frontends.http.errors import ApiError, invalid, unsupported
from kogd.frontends.http.limits import MAX_BODY_BYTES, MAX_JSON_DEPTH, MAX_JSON_VALUES

_Fields = TypeVar("_Fields", bound=msgspec.Struct)
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_MOST_COMPLAINT_CHARACTERS = 160

# Unsupported fields of OpenAI, vLLM and llama.cpp. A route that does not declare one accepts it only with a value that
# has no effect (False is 0).
_NEUTRAL_AT_ZERO = (
    "top_a", "min_tokens", "top_logprobs", "n_probs", "min_keep", "mirostat", "dry_multiplier", "xtc_probability",
    "dynatemp_range", "echo", "ignore_eos", "use_beam_search", "include_stop_str_in_output", "return_token_ids",
    "return_tokens", "return_tokens_as_token_ids", "continue_final_message",
)  # fmt: skip
_NEUTRAL_AT_ONE = (
    "length_penalty", "typical_p", "tfs_z", "best_of", "skip_special_tokens", "add_generation_prompt", "n_cmpl",
)  # fmt: skip
_NEUTRAL_WHEN_EMPTY = (
    "logit_bias", "stop_token_ids", "allowed_token_ids", "bad_words", "logits_processors", "lora", "functions",
    "documents", "grammar", "chat_template", "chat_template_kwargs", "structured_outputs", "guided_regex",
    "guided_choice", "guided_grammar", "structural_tag", "cache_salt", "vllm_xargs",
)  # fmt: skip
_NEVER_NEUTRAL = (
    "prompt_logprobs", "prompt_embeds", "truncate_prompt_tokens", "guided_json", "json_schema", "audio",
    "web_search_options",
)  # fmt: skip
NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(_NEUTRAL_AT_ZERO, (0,)),
    **dict.fromkeys(_NEUTRAL_AT_ONE, (1,)),
    **dict.fromkeys(_NEUTRAL_WHEN_EMPTY, ("", [], {})),
    **dict.fromkeys(_NEVER_NEUTRAL, ()),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"}, {}),
    "top_n_sigma": (-1, 0),
    "verbosity": ("medium",),
}


async def read_body(request: Request, timeout_s: float, reserve: Callable[[int], None]) -> bytes:
    """`reserve` is told the size of each piece before it is kept, and may refuse it."""
    too_large = f"the body is over {MAX_BODY_BYTES:,} bytes; send less text"
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise ApiError(413, too_large)
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise ApiError(415, "the body is compressed; send it without a Content-Encoding")
    body = bytearray()
    try:
        async with asyncio.timeout(timeout_s):
            async for piece in request.stream():
                if len(body) + len(piece) > MAX_BODY_BYTES:
                    raise ApiError(413, too_large)
                reserve(len(piece))
                body += piece
    except TimeoutError:
        raise ApiError(408, f"the body took over {timeout_s:g} s to arrive; send it at once") from None
    return bytes(body)


def parse_fields(body: bytes, kind: type[_Fields]) -> _Fields:
    """Unknown fields are ignored, and null means absent."""
    try:
        content = decode_json(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise ApiError(400, f"the body {error}") from None
    if not isinstance(content, dict):
        raise ApiError(400, "the body is not a JSON object; put the fields between { and }")
    fields = {name: value for name, value in content.items() if value is not None}
    for name, value in fields.items():
        if name in NEUTRAL_VALUES and name not in kind.__struct_fields__ and value not in NEUTRAL_VALUES[name]:
            raise unsupported(name)
    try:
        return msgspec.convert(fields, kind, strict=False)  # lax as vLLM is: 16.0 and "16" are whole numbers
    except msgspec.ValidationError as error:
        complaint, _, path = str(error).rpartition(" - at `$.")
        if not complaint:
            raise invalid(path.split("`")[1], "is missing; add it") from None
        complaint = " ".join(complaint[:_MOST_COMPLAINT_CHARACTERS].split())
        raise invalid(re.sub(r"\[\.\.\.\]|`", "", path), f"is not valid ({complaint}); correct it") from None


def decode_json(text: bytes) -> Any:
    """Raises `ValueError` with the rest of a sentence about the text."""
    _check_shape(text)
    try:
        return msgspec.json.decode(text)
    except UnicodeDecodeError:
        raise ValueError("is not UTF-8; encode it so") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"is not valid JSON ({error}); send JSON in UTF-8") from None


def _check_shape(text: bytes) -> None:
    """Limits the size and depth before decoding, since megabytes of brackets would become hundreds as objects."""
    punctuation = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_PUNCTUATION)
    too_many = f"has over {MAX_JSON_VALUES:,} JSON values; send fewer"
    if punctuation.count(b'"') > 2 * MAX_JSON_VALUES:
        raise ValueError(too_many)
    outside_strings = b"".join(punctuation.split(b'"')[::2])
    openings = outside_strings.count(b"[") + outside_strings.count(b"{")
    if openings + outside_strings.count(b",") > MAX_JSON_VALUES:
        raise ValueError(too_many)
    brackets = outside_strings.replace(b",", b"")[: 2 * openings]
    if max(itertools.accumulate(map(_DEPTH_STEPS.__getitem__, brackets)), default=0) > MAX_JSON_DEPTH:
        raise ValueError(f"is nested over {MAX_JSON_DEPTH} levels deep; flatten it")
