"""The next-edit prompt formats. A new family of models needs one more entry in `EDIT_FORMATS`."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from kogd.errors import RequestError
from kogd.prompts.budget import CODE_BYTES_PER_TOKEN, OUTPUT_SHARE
from kogd.prompts.edits import sweep, zeta
from kogd.prompts.edits.markers import MalformedAnswerError, escape, unescape_rewrite
from kogd.prompts.requests import EditPrompt
from kogd_comm.wire.messages import EditLayout, PredictEdit

MAX_REQUEST_CHARACTERS = 2**17  # far more than any format takes
_MAX_ANSWER_TOKENS = 1024


@dataclass(frozen=True)
class EditFormat:
    title: str
    model_names: str  # a pattern, searched for in the model's name in lower case
    layout: EditLayout  # what a client must send
    prompt_tokens: int  # the most that its maker sends
    control_tokens: tuple[str, ...]  # the model's tokenizer must have these
    stops: tuple[str, ...]
    render: Callable[[PredictEdit], str]
    parse: Callable[[PredictEdit, str], str]  # from the answer to the rewritten window, still escaped

    def context_bytes(self, context_tokens: int) -> int:
        """How much text a request should carry, so that the answer fits too."""
        room_tokens = context_tokens - min(_MAX_ANSWER_TOKENS, context_tokens // OUTPUT_SHARE)
        return min(room_tokens, self.prompt_tokens) * CODE_BYTES_PER_TOKEN

    def require_tokens(self, model: str, control_tokens: Container[str]) -> None:
        """Raises `RequestError` if a model with these control tokens cannot take the format."""
        if missing := [each for each in self.control_tokens if each not in control_tokens]:
            raise RequestError(
                f"{model} has no token {missing[0]}, which the format of {self.title} needs; "
                "check edit_model and edit_format"
            )

    def prompt(self, request: PredictEdit) -> EditPrompt:
        """Decoding is greedy, whatever the request says. Raises `RequestError`."""
        _validate(request)
        return EditPrompt(
            id=request.id,
            prompt=self.render(request),
            stops=self.stops,
            max_tokens=min(request.max_tokens, _MAX_ANSWER_TOKENS),
        )

    def read(self, request: PredictEdit, answer: str) -> str:
        """The window as the model would have it. Raises `MalformedAnswerError`."""
        rewrite = unescape_rewrite(self.parse(request, answer), escape(request.window))
        if request.window.strip() and not rewrite.strip():
            raise MalformedAnswerError
        return rewrite


_ZETA = EditFormat(
    title="Zeta 2",
    model_names=r"zeta[-_]?2(?![._-]?\d(?![\d.]*b))",
    layout=EditLayout(region_bytes=350 * CODE_BYTES_PER_TOKEN, surrounding_bytes=150 * CODE_BYTES_PER_TOKEN),
    prompt_tokens=3686,  # 4,096 less a tenth
    control_tokens=("<[fim-suffix]>", "<[fim-prefix]>", "<[fim-middle]>"),
    stops=("<[end▁of▁sentence]>",),
    render=zeta.conflict_prompt,
    parse=zeta.read_conflict,
)
_SWEEP = EditFormat(
    title="Sweep's server",
    model_names=r"sweep.*next[-_]?edit",
    layout=EditLayout(lines_above=2, lines_below=5, undone_edits=6, earlier_file="opened"),
    prompt_tokens=7168,
    control_tokens=("<|file_sep|>",),
    stops=("<|file_sep|>", "<|endoftext|>"),
    render=sweep.server_prompt,
    parse=sweep.read_window,
)
# By the names that the setting `edit_format` takes. The first whose pattern matches a model's name is its format.
EDIT_FORMATS = {
    "zeta-2.1": replace(
        _ZETA,
        title="Zeta 2.1",
        model_names=r"zeta[-_]?2[._-]?1(?!\d)",
        render=zeta.numbered_prompt,
        parse=zeta.read_numbered,
    ),
    "zeta-2": _ZETA,
    "sweep-1.5b": replace(
        _SWEEP,
        title="Sweep's 1.5B",
        model_names=r"sweep.*next[-_]?edit.*1[._]5b",
        layout=EditLayout(lines_above=10, lines_below=10, surrounding_bytes=2048, undone_edits=1),
        render=sweep.card_prompt,
    ),
    "sweep-v2": replace(
        _SWEEP,
        title="Sweep v2",
        model_names=r"sweep.*next[-_]?edit[-_]v2",
        layout=EditLayout(lines_above=10, lines_below=10, earlier_file="recent"),
        render=sweep.v2_prompt,
        parse=sweep.read_v2,
    ),
    "sweep": _SWEEP,
}


def edit_format_of_name(name: str) -> EditFormat | None:
    """Of a model's id or path. The folders above a model may be named after anything, so the last part decides."""
    parts = re.split(r"[/\\]", name.lower())
    in_hub_cache = [part for part in parts if part.startswith("models--")]
    for part in (parts[-1], *in_hub_cache):
        for entry in EDIT_FORMATS.values():
            if re.search(entry.model_names, part):
                return entry
    return None


def _validate(request: PredictEdit) -> None:
    if request.cursor > len(request.window):
        raise RequestError("the cursor lies outside the window; count it in characters from the window's start")
    texts = [request.above, request.window, request.below, request.original, request.earlier_file]
    texts += [*(hunk.path + hunk.text for hunk in request.history), *(file.path + file.text for file in request.files)]
    if (size := sum(map(len, texts))) > MAX_REQUEST_CHARACTERS:
        limit = f"{MAX_REQUEST_CHARACTERS:,}"
        raise RequestError(f"the request has {size:,} characters, and the limit is {limit}; send less", "too_long")
