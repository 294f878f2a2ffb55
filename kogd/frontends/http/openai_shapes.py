"""What OpenAI's two routes share: choices, usage and the envelope round them."""

import secrets
import time
from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from kogd.daemon.service import Service
from kogd.frontends.http.generation import ChoiceState
from kogd.frontends.http.replies import Json, RouteHandler
from kogd.frontends.http.sampling import ChoiceCount, Sampling, timings
from kogd.prompts.requests import TextRequest

TokenCount = Annotated[int, Meta(ge=1)]


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class OpenAiFields(Sampling, kw_only=True):
    n: ChoiceCount = 1
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n_predict: int = -1  # llama.cpp's name for `max_tokens`, which also takes 0


class OpenAiHandler(RouteHandler):
    stream_ending = b"data: [DONE]\n\n"
    id_prefix: str
    whole_kind: str
    event_kind: str

    def __init__(self, service: Service, fields: OpenAiFields, requests: Sequence[TextRequest], max_tokens: int):
        variants = fields.variants_of(requests, fields.n, max_tokens if fields.n_predict < 0 else fields.n_predict)
        super().__init__(service, [ChoiceState(request, fields.stops) for request in variants], fields.stream)
        self._variants = fields.n
        self._streams_usage = bool(fields.stream_options.include_usage)
        self._id = f"{self.id_prefix}-{secrets.token_hex(12)}"
        self._created = int(time.time())

    def closing_events(self, model: str) -> Iterable[Json]:
        return [self._envelope(self.event_kind, model, []) | self._totals()] if self._streams_usage else []

    def reply(self, model: str, choices: list[Json]) -> Json:
        return self._envelope(self.whole_kind, model, choices) | self._totals()

    def event(self, model: str, choice: Json) -> Json:
        return self._envelope(self.event_kind, model, [choice]) | ({"usage": None} if self._streams_usage else {})

    def choice(self, index: int, has_ended: bool, **content: object) -> Json:
        reason = None if not has_ended else "length" if self.choices[index].met_limit else "stop"
        stop_string = self.choices[index].stop_string if has_ended else None
        return {"index": index, **content, "logprobs": None, "finish_reason": reason, "stop_reason": stop_string}

    def _envelope(self, kind: str, model: str, choices: list[Json]) -> Json:
        return {"id": self._id, "object": kind, "created": self._created, "model": model, "choices": choices}

    def _totals(self) -> Json:
        ends = [choice.finished for choice in self.choices if choice.finished is not None]
        prompts = ends[:: self._variants]  # a prompt counts once, however many choices share it
        prompt_tokens, output_tokens = sum(end.prompt_tokens for end in prompts), sum(end.output_tokens for end in ends)
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": prompt_tokens + output_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(end.cached_tokens for end in prompts)},
        }
        return {"usage": usage, "timings": timings(ends[0])}
