"""The fields that every route shares, and the requests that they become."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from kogd.frontends.http.errors import invalid, unsupported
from kogd.frontends.http.limits import MAX_CHOICES, MAX_INTERACTIVE_TOKENS, MAX_STOP_CHARACTERS, MAX_STOPS
from kogd.prompts.formats import FORMATS
from kogd.prompts.requests import Continue, TextRequest
from kogd.prompts.sampling_defaults import MODEL_SAMPLING_FIELDS
from kogd_comm.wire.messages import (
    MAX_OUTPUT_TOKENS,
    Complete,
    ContextFile,
    Finished,
    MinP,
    OutputPenalty,
    RepetitionPenalty,
)

OPEN_ENDED_TOKENS = MAX_OUTPUT_TOKENS  # more than any context holds, so the context is what ends the text
_USUAL_TEMPERATURE = 1.0  # OpenAI's, for a model that recommends none
_ALTERNATIVES_TEMPERATURE = 0.8  # llama.cpp's, for the further suggestions beside a greedy one
_FIM_MARKERS = [
    [marker for marker in entry.markers if marker in entry.one_file] for entry in FORMATS.values() if entry.infills
]
_Stop = Annotated[str, Meta(max_length=MAX_STOP_CHARACTERS)]
ChoiceCount = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]


class Sampling(msgspec.Struct, kw_only=True):
    model: str = ""
    stream: bool = False
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=MAX_STOPS)] = ""
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] | None = None
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = -1  # asks for a random one, as in vLLM and llama.cpp
    min_p: MinP | None = None
    repetition_penalty: RepetitionPenalty | None = None
    repeat_penalty: RepetitionPenalty | None = None  # llama.cpp's name for it
    repeat_last_n: int = -1  # llama.cpp's window for the penalties; we have only the whole context
    presence_penalty: OutputPenalty = 0.0
    frequency_penalty: OutputPenalty = 0.0

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def variants_of(self, requests: Sequence[TextRequest], count: int, max_tokens: int) -> list[TextRequest]:
        """`count` copies of each request, with these sampling fields and each with a seed of its own."""
        if len(requests) * count > MAX_CHOICES:
            raise invalid("prompt", f"and `n` ask for over {MAX_CHOICES} choices; send several requests")
        return [self._applied_to(request, max_tokens, variant) for request in requests for variant in range(count)]

    def _applied_to(self, request: TextRequest, max_tokens: int, variant: int) -> TextRequest:
        changes = self._named_values()
        if is_fim(request):  # editors ask for thousands of tokens and read a few, so `HttpGeneration` counts them
            changes.setdefault("temperature", _ALTERNATIVES_TEMPERATURE if variant else 0.0)
        else:
            changes["left_to_model"] = tuple(name for name in MODEL_SAMPLING_FIELDS if name not in changes)
            changes.setdefault("temperature", _USUAL_TEMPERATURE)
            if max_tokens > MAX_INTERACTIVE_TOKENS:
                changes["priority"] = "long"
        if not max_tokens:
            changes["priority"] = "speculative"
        seed = secrets.randbits(63) if self.seed == -1 else (self.seed + variant) % 2**63
        return msgspec.structs.replace(request, max_tokens=min(max_tokens, OPEN_ENDED_TOKENS), seed=seed, **changes)

    def _named_values(self) -> dict[str, Any]:
        """The values that the client gave, in the ranges that the daemon takes."""
        values = {
            name: getattr(self, name) for name in (*MODEL_SAMPLING_FIELDS, "presence_penalty", "frequency_penalty")
        }
        values["repetition_penalty"] = repetition = self.repetition_penalty or self.repeat_penalty
        if self.repeat_last_n != -1 and (
            repetition not in (None, 1) or self.presence_penalty or self.frequency_penalty
        ):
            raise unsupported("repeat_last_n", "leave it out, and the penalties will have no window")
        named = {name: value for name, value in values.items() if value is not None}
        for name in named.keys() & {"temperature", "top_k"}:  # a negative value turns either off
            named[name] = max(0, named[name])
        return named | ({"top_p": 1.0, "top_k": 1} if self.top_p == 0 else {})  # the likeliest token is always kept


def is_fim(request: TextRequest) -> bool:
    """Whether it asks for the text at a cursor, be it with a suffix or in a prompt that the client has laid out."""
    if isinstance(request, Continue) and isinstance(request.prompt, str):
        return any(all(marker in request.prompt for marker in markers) for markers in _FIM_MARKERS)
    return isinstance(request, Complete)


def infill_request(before: str, after: str, files: tuple[ContextFile, ...] = ()) -> Complete:
    """Anchored at the start of the cursor's line, so that typing along it keeps the rest in the cache."""
    lines, line_end, typed = plain_text(before).rpartition("\n")
    return Complete(path="", prefix=(lines + line_end,), typed=typed, suffix=plain_text(after), files=files)


def plain_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def timings(finished: Finished) -> dict[str, float]:
    """The `timings` object, with llama.cpp's field names."""
    stages = {
        "prompt": (finished.prompt_tokens - finished.cached_tokens, finished.first_token_ms - finished.queue_ms),
        "predicted": (finished.output_tokens, finished.decode_ms),
    }
    figures: dict[str, float] = {"cache_n": finished.cached_tokens}
    for stage, (tokens, time_ms) in stages.items():
        timed = tokens - 1 if stage == "predicted" else tokens  # the first token comes with the prompt
        has_rate = timed > 0 and time_ms > 0
        figures[f"{stage}_n"] = tokens
        figures[f"{stage}_ms"] = round(time_ms, 3)
        figures[f"{stage}_per_token_ms"] = round(time_ms / timed, 3) if has_rate else 0.0
        figures[f"{stage}_per_second"] = round(timed / time_ms * 1000, 3) if has_rate else 0.0
    return figures
