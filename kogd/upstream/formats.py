"""Infill formats as text. A new family of models needs one more entry in `FORMATS`."""

import re
from dataclasses import dataclass

from kogd.errors import KogdError
from kogd.text.formats import QWEN_REPOSITORY, Heading, Marker


@dataclass(frozen=True)
class TextFormat:
    model_names: str  # a pattern, searched for in the model's name in lower case
    one_file: str  # filled in with `prefix`, `suffix` and `path`
    stops: tuple[str, ...]  # the likeliest first, since a server is sent only a few
    repository: str = ""  # the same, and with `repository` and `files`
    context_file: str = ""  # one of those files, from `path` and `text`


def _spelled(heading: Heading) -> str:
    return "".join(item.name if isinstance(item, Marker) else item for item in heading)


_QWEN = "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>"
_QWEN_LIKELY_STOPS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|fim_prefix|>")
_BIGCODE_MARKERS = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad>")

PLAIN = TextFormat(model_names="", one_file="{prefix}", stops=("<|endoftext|>",))
FORMATS = {
    "qwen": TextFormat(
        model_names=r"qwen.*coder",
        one_file=_QWEN,
        stops=tuple(dict.fromkeys(_QWEN_LIKELY_STOPS + QWEN_REPOSITORY.stops)),
        repository=_spelled((*QWEN_REPOSITORY.repository, "{files}", *QWEN_REPOSITORY.edited_file, _QWEN)),
        context_file=_spelled(QWEN_REPOSITORY.context_file),
    ),
    "starcoder2": TextFormat(
        model_names=r"starcoder[-_]?2",
        one_file="<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>",
        stops=("<|endoftext|>", "<file_sep>", *_BIGCODE_MARKERS, "<repo_name>"),
        repository="<repo_name>{repository}{files}<file_sep><fim_prefix>{path}\n{prefix}<fim_suffix>{suffix}<fim_middle>",
        context_file="<file_sep>{path}\n{text}",
    ),
    "deepseek": TextFormat(
        model_names=r"deepseek[-_]?coder",
        one_file="<｜fim▁begin｜>{prefix}<｜fim▁hole｜>{suffix}<｜fim▁end｜>",
        stops=("<｜end▁of▁sentence｜>", "<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ),
    "codellama": TextFormat(
        model_names=r"code[-_]?llama(?!.*(?:34b|python))",  # those variants cannot infill
        one_file="<PRE> {prefix} <SUF>{suffix} <MID>",
        stops=(" <EOT>", "<EOT>", "<PRE>", "<SUF>", "<MID>"),  # its end token is spelled with the blank
    ),
    "codestral": TextFormat(
        model_names=r"codestral",
        one_file="[SUFFIX]{suffix}[PREFIX]{prefix}",
        stops=("[SUFFIX]", "[PREFIX]", "[MIDDLE]", "\n+++++ "),
        repository="[SUFFIX]{suffix}[PREFIX]{files}+++++ {path}\n{prefix}",
        context_file="+++++ {path}\n{text}\n",
    ),
    "mellum": TextFormat(
        model_names=r"mellum",
        one_file="<filename>{path}\n<fim_suffix>{suffix}<fim_prefix>{prefix}<fim_middle>",
        stops=("<|endoftext|>", "<filename>", *_BIGCODE_MARKERS),
    ),
    "seed-coder": TextFormat(
        model_names=r"seed[-_]?coder",
        one_file="<[fim-suffix]>{suffix}<[fim-prefix]>{prefix}<[fim-middle]>",
        stops=("<[end▁of▁sentence]>", "<[fim-suffix]>", "<[fim-prefix]>", "<[fim-middle]>"),
    ),
    "plain": PLAIN,
}


def named_format(setting: str) -> TextFormat | None:
    """None for "auto"."""
    if setting != "auto" and setting not in FORMATS:
        raise KogdError(f"upstream_format cannot be {setting!r}: use one of auto, {', '.join(FORMATS)}")
    return FORMATS.get(setting)


def format_of_model(*names: str) -> TextFormat:
    """The first of the model's names that reveals a family decides."""
    for name in names:
        for entry in FORMATS.values():
            if entry is not PLAIN and re.search(entry.model_names, name.lower()):
                return entry
    return PLAIN
