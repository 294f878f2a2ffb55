"""The fields that every route shares, and the requests that they become."""

import secrets
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from kogd.frontends.http.limits import MAX_STOP_CHARACTERS, MAX_STOPS
from kogd.prompts.requests import TextRequest
from kogd_comm.wire.messages import MAX_OUTPUT_TOKENS, Complete, ContextFile, Finished

OPEN_ENDED_TOKENS = MAX_OUTPUT_TOKENS  # more than any context holds, so the context is what ends the text
_MOST_INTERACTIVE_TOKENS = 1024
_Stop = Annotated[str, Meta(max_length=MAX_STOP_CHARACTERS)]
_Request = TypeVar("_Request", bound=TextRequest)


class Sampling(msgspec.Struct, kw_only=True):
    model: str = ""
    stream: bool = False
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=MAX_STOPS)] = ""
    temperature: Annotated[float, Meta(ge=0, le=100)] = 1.0
    top_p: Annotated[float, Meta(ge=0, le=1)] = 1.0
    top_k: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = -1  # asks for a random one, as in vLLM and llama.cpp

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop

    def applied_to(self, request: _Request, max_tokens: int, variant: int = 0) -> _Request:
        """Sets the sampling fields of `request`. Each of a prompt's `n` variants gets a seed of its own."""
        max_tokens = min(max_tokens, OPEN_ENDED_TOKENS)
        priority = "speculative" if not max_tokens else "long" if max_tokens > _MOST_INTERACTIVE_TOKENS else None
        return msgspec.structs.replace(
            request,
            priority=priority or request.priority,
            max_tokens=max_tokens,
            temperature=self.temperature,
            top_p=self.top_p or 1.0,
            top_k=max(0, self.top_k) if self.top_p else 1,  # the likeliest token is always kept
            seed=secrets.randbits(63) if self.seed == -1 else (self.seed + variant) % 2**63,
        )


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
