"""POST /infill, as llama.cpp serves it to llama.vim and llama.vscode."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta

from kogd.daemon.service import Service
from kogd.frontends.http.bodies import parse_fields
from kogd.frontends.http.errors import ApiError, unsupported
from kogd.frontends.http.generation import ChoiceState, TextDelta
from kogd.frontends.http.infill_limits import LineLimits
from kogd.frontends.http.replies import Json, RouteHandler
from kogd.frontends.http.sampling import OPEN_ENDED_TOKENS, Sampling, infill_request, plain_text, timings
from kogd_comm.wire.messages import ContextFile


class _Extra(msgspec.Struct):
    text: str
    filename: str = ""


class InfillFields(Sampling, kw_only=True):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the cursor's line, up to the cursor
    input_extra: list[_Extra] = msgspec.field(default_factory=list)
    n_predict: int | None = None
    max_completion_tokens: int | None = None  # this and the next are llama.cpp's other names for it
    max_tokens: int = -1
    n_indent: Annotated[int, Meta(ge=0)] = 0
    t_max_predict_ms: float = 0.0
    temperature: Annotated[float, Meta(le=100)] = 0.0  # llama.vim names none, and wants the likeliest text
    top_k: Annotated[int, Meta(lt=2**31)] = 0
    response_fields: Annotated[list[str], Meta(max_length=256)] = msgspec.field(default_factory=list)
    n: int = 1
    logprobs: int | bool = 0

    def __post_init__(self) -> None:
        """In llama.cpp a negative temperature is greedy, and a seed of 32 ones is random."""
        self.temperature = max(0.0, self.temperature)
        if self.seed == 2**32 - 1:
            self.seed = -1


class InfillHandler(RouteHandler):
    def __init__(self, service: Service, body: bytes) -> None:
        fields = parse_fields(body, InfillFields)
        if fields.n != 1 or fields.logprobs:
            raise unsupported("logprobs" if fields.logprobs else "n")
        files = tuple(ContextFile(extra.filename, plain_text(extra.text)) for extra in fields.input_extra)
        request = infill_request(fields.input_prefix + fields.prompt, fields.input_suffix, files)
        limits = (fields.n_predict, fields.max_completion_tokens, fields.max_tokens)
        max_tokens = next(limit for limit in limits if limit is not None)
        request = fields.applied_to(request, OPEN_ENDED_TOKENS if max_tokens < 0 else max_tokens)
        lines = LineLimits(fields.n_indent, max(0.0, fields.t_max_predict_ms / 1000))
        super().__init__([ChoiceState(request, fields.stops, lines)], fields.stream)
        self._service = service
        self._wanted_fields = fields.response_fields

    def model_name(self) -> str:
        model = self._service.models()[0]
        if model.infills is False:
            raise ApiError(501, f"{model.name} cannot infill; serve a model that can, or use /v1/completions")
        return model.name

    def whole(self, model: str, texts: list[str]) -> Json:
        choice = self.choices[0]
        finished = choice.finished
        assert finished is not None
        context_tokens = self._service.models()[0].context_tokens
        total_tokens = finished.prompt_tokens + finished.output_tokens
        reply: Json = {
            "index": 0,
            "content": texts[0],
            "model": model,
            "stop": True,
            "stop_type": "limit" if choice.met_limit else "word" if choice.stop_string else "eos",
            "stopping_word": choice.stop_string or "",
            "truncated": context_tokens is not None and total_tokens >= context_tokens,
            "tokens_cached": total_tokens,  # what the cache holds now; `cache_n` is what it saved
            "tokens_evaluated": finished.prompt_tokens,
            "tokens_predicted": finished.output_tokens,
            "timings": timings(finished),
        }
        if not self._wanted_fields:
            return reply
        reply |= {f"timings/{name}": figure for name, figure in reply["timings"].items()}
        return {name: reply[name] for name in self._wanted_fields if name in reply}

    def events(self, model: str, piece: TextDelta) -> Iterable[Json]:
        if piece.text:
            yield {"index": 0, "content": piece.text, "stop": False}
        if piece.is_last:
            yield self.whole(model, [""])
