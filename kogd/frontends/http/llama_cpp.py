"""llama.cpp's own routes: POST /infill, for llama.vim and llama.vscode, and POST /completion, for Continue."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from kogd.daemon.service import Service
from kogd.frontends.http.bodies import parse_fields
from kogd.frontends.http.completions import prompt_requests
from kogd.frontends.http.errors import ApiError, unsupported
from kogd.frontends.http.generation import ChoiceState, TextDelta
from kogd.frontends.http.infill_limits import LineLimits
from kogd.frontends.http.replies import Json, RouteHandler
from kogd.frontends.http.sampling import OPEN_ENDED_TOKENS, ChoiceCount, Sampling, infill_request, plain_text, timings
from kogd.prompts.requests import TextRequest
from kogd_comm.wire.messages import ContextFile


class _LlamaFields(Sampling, kw_only=True):
    n_predict: int | None = None
    max_completion_tokens: int | None = None  # this and the next are llama.cpp's other names for it
    max_tokens: int = -1
    n_indent: Annotated[int, Meta(ge=0)] = 0
    t_max_predict_ms: float = 0.0
    temperature: Annotated[float, Meta(le=100)] | None = None  # here it and `top_k` may have any negative value
    top_k: Annotated[int, Meta(lt=2**31)] | None = None
    response_fields: Annotated[list[str], Meta(max_length=256)] = msgspec.field(default_factory=list)
    n_cmpl: ChoiceCount | None = None
    n: ChoiceCount = 1  # its other name
    logprobs: int | bool = 0

    def __post_init__(self) -> None:
        """In llama.cpp, a seed of 32 ones is random."""
        if self.seed == 2**32 - 1:
            self.seed = -1


class _Extra(msgspec.Struct):
    text: str
    filename: str = ""


class InfillFields(_LlamaFields, kw_only=True):
    input_prefix: str
    input_suffix: str
    prompt: str = ""  # the cursor's line, up to the cursor
    input_extra: list[_Extra] = msgspec.field(default_factory=list)


class RawPromptFields(_LlamaFields, kw_only=True):
    prompt: str | list[Any]


class _LlamaHandler(RouteHandler):
    def __init__(self, service: Service, fields: _LlamaFields, requests: Sequence[TextRequest]) -> None:
        if fields.logprobs:
            raise unsupported("logprobs")
        limits = (fields.n_predict, fields.max_completion_tokens, fields.max_tokens)
        max_tokens = next(limit for limit in limits if limit is not None)
        max_tokens = OPEN_ENDED_TOKENS if max_tokens < 0 else max_tokens
        time_limit_s = max(0.0, fields.t_max_predict_ms / 1000)
        choices = [
            ChoiceState(request, fields.stops, LineLimits(fields.n_indent, time_limit_s))
            for request in fields.variants_of(requests, fields.n_cmpl or fields.n, max_tokens)
        ]
        super().__init__(service, choices, fields.stream)
        self._wanted_fields = fields.response_fields

    def whole(self, model: str, texts: list[str]) -> Json | list[Json]:
        """Several choices make a list, but a single one stands alone."""
        results = [self._result(model, index, text) for index, text in enumerate(texts)]
        return results if len(results) > 1 else results[0]

    def events(self, model: str, piece: TextDelta) -> Iterable[Json]:
        if piece.text:
            yield {"index": piece.index, "content": piece.text, "stop": False}
        if piece.is_last:
            yield self._result(model, piece.index, "")

    def _result(self, model: str, index: int, text: str) -> Json:
        choice = self.choices[index]
        finished = choice.finished
        assert finished is not None
        context_tokens = self.served_model().context_tokens
        total_tokens = finished.prompt_tokens + finished.output_tokens
        reply: Json = {
            "index": index,
            "content": text,
            "model": model,
            "stop": True,
            "stop_type": "limit" if choice.met_limit else "word" if choice.stop_string else "eos",
            "stopping_word": choice.stop_string or "",
            "truncated": context_tokens is not None and total_tokens >= context_tokens,
            "tokens_cached": total_tokens,  # what the cache holds now; `cache_n` is what it saved
            "tokens_evaluated": finished.prompt_tokens,
            "tokens_predicted": finished.output_tokens,
            "timings": timings(finished),
            "generation_settings": {"n_ctx": context_tokens},  # llama.vscode's status bar fails without it
        }
        if not self._wanted_fields:
            return reply
        reply |= {f"timings/{name}": figure for name, figure in reply["timings"].items()}
        return {name: reply[name] for name in self._wanted_fields if name in reply}


class InfillHandler(_LlamaHandler):
    def __init__(self, service: Service, body: bytes) -> None:
        fields = parse_fields(body, InfillFields)
        files = tuple(ContextFile(extra.filename, plain_text(extra.text)) for extra in fields.input_extra)
        request = infill_request(fields.input_prefix + fields.prompt, fields.input_suffix, files)
        super().__init__(service, fields, [request])

    def model_name(self) -> str:
        model = self.served_model()
        if model.infills is False:
            raise ApiError(501, f"{model.name} cannot infill; serve a model that can, or use /v1/completions")
        return model.name


class RawPromptHandler(_LlamaHandler):
    def __init__(self, service: Service, body: bytes) -> None:
        fields = parse_fields(body, RawPromptFields)
        super().__init__(service, fields, prompt_requests(service, fields.model, fields.prompt, suffix=None))
