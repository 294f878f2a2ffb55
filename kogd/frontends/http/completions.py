"""POST /v1/completions: a raw prompt, or with `suffix` a fill-in-the-middle (FIM) request."""

from collections.abc import Iterable
from typing import Any

from kogd.daemon.service import Service
from kogd.frontends.http.bodies import parse_fields
from kogd.frontends.http.errors import invalid, unsupported
from kogd.frontends.http.generation import TextDelta
from kogd.frontends.http.models import choose_model
from kogd.frontends.http.openai_shapes import OpenAiFields, OpenAiHandler, TokenCount
from kogd.frontends.http.replies import Json
from kogd.frontends.http.sampling import infill_request, is_fim
from kogd.prompts.requests import Continue, TextRequest
from kogd_comm.wire.messages import Purpose

_Prompt = str | tuple[int, ...]
_USUAL_TOKENS = 16  # OpenAI's default for `max_tokens`
_SUGGESTION_TOKENS = 512  # the default for FIM, which leaves room for a whole function


class CompletionFields(OpenAiFields, kw_only=True):
    prompt: str | list[Any]
    suffix: str | None = None
    max_tokens: TokenCount | None = None
    logprobs: Any = False
    add_special_tokens: bool = True


class CompletionHandler(OpenAiHandler):
    id_prefix = "cmpl"
    whole_kind = event_kind = "text_completion"

    def __init__(self, service: Service, body: bytes) -> None:
        fields = parse_fields(body, CompletionFields)
        if fields.logprobs is not False:  # on this route even 0 asks for the chosen token's log probability
            raise unsupported("logprobs")
        if not fields.add_special_tokens and isinstance(fields.prompt, str):
            raise unsupported("add_special_tokens", "leave it out, or send token ids")
        requests = prompt_requests(service, fields.model, fields.prompt, fields.suffix)
        default_tokens = _SUGGESTION_TOKENS if all(map(is_fim, requests)) else _USUAL_TOKENS
        super().__init__(service, fields, requests, fields.max_tokens or default_tokens)
        self._needs_infill = bool(fields.suffix)

    def model_name(self) -> str:
        model = self.served_model()
        if self._needs_infill and model.infills is False:
            raise invalid("suffix", f"needs a model that infills, and {model.name} does not; leave it out")
        return model.name

    def whole(self, model: str, texts: list[str]) -> Json:
        return self.reply(model, [self.choice(index, True, text=text) for index, text in enumerate(texts)])

    def events(self, model: str, piece: TextDelta) -> Iterable[Json]:
        if piece.text or piece.is_last:
            yield self.event(model, self.choice(piece.index, piece.is_last, text=piece.text))


def prompt_requests(service: Service, model: str, prompt: str | list[Any], suffix: str | None) -> list[TextRequest]:
    """One request for each prompt that the field `prompt` holds."""
    purpose = choose_model(service.models(), model, "complete").purpose
    return [_request(each, suffix, purpose) for each in _prompts(prompt)]


def _prompts(prompt: str | list[Any]) -> list[_Prompt]:
    prompts = [prompt] if isinstance(prompt, str) or not prompt or type(prompt[0]) is int else prompt
    if not all(isinstance(one, str) or _are_token_ids(one) for one in prompts):
        raise invalid("prompt", "is not a string, a list of token ids or a list of either; send one of those")
    return [one if isinstance(one, str) else tuple(one) for one in prompts]


def _are_token_ids(value: object) -> bool:
    return isinstance(value, list) and all(type(token) is int and 0 <= token < 2**31 for token in value)


def _request(prompt: _Prompt, suffix: str | None, purpose: Purpose) -> TextRequest:
    if suffix and not isinstance(prompt, str):
        raise invalid("suffix", "cannot go with token ids; send `prompt` as text")
    if suffix and purpose != "complete":
        raise invalid("suffix", "is served only by the first of /v1/models; name that one in `model`")
    if suffix is not None and isinstance(prompt, str) and purpose == "complete":
        return infill_request(prompt, suffix)
    if not prompt:
        raise invalid("prompt", "is empty; send some text to continue")
    return Continue(prompt=prompt, purpose=purpose)
