"""The formats of Sweep's models: Qwen's repository format, whose last "file" is the window rewritten."""

from collections.abc import Iterator
from typing import NamedTuple

from kogd.prompts.edits.markers import (
    MalformedAnswerError,
    ending_like,
    escape,
    escape_path,
    escape_window,
    lines_of,
)
from kogd_comm.wire.messages import DiffHunk, PredictEdit

_CURSOR = "<|cursor|>"
_MOST_HUNKS = 6


class _ShortHunk(NamedTuple):
    """A hunk with one line of context, escaped. The line numbers are those of `new`."""

    path: str
    first_line: int
    last_line: int
    old: str
    new: str


def server_prompt(request: PredictEdit) -> str:
    """As Sweep's own server builds it. Its numbers count from the cursor's line within the window."""
    first = request.window.count("\n", 0, request.cursor) + 1
    return _numbered_prompt(request, first, first + len(lines_of(_with_cursor(request))), request.original)


def v2_prompt(request: PredictEdit) -> str:
    """As on the v2 model's card. It begins the answer with the lines above the cursor's."""
    last = request.first_line + len(lines_of(request.window)) - 1
    return _numbered_prompt(request, request.first_line, last, request.window) + _lines_above_cursor(request)


def card_prompt(request: PredictEdit) -> str:
    """As on the 1.5B model's card, with no line numbers and no cursor."""
    path = escape_path(request.path)
    sections = [
        *((escape_path(file.path), escape(file.text)) for file in request.files),
        *([(path, escape(request.above))] if request.above else []),
        *((f"{change.path}.diff", _versions(change)) for change in _changes(request)),
        (f"original/{path}", escape(request.original)),
        (f"current/{path}", escape(request.window)),
    ]
    return "".join(_section(*section) for section in sections) + f"<|file_sep|>updated/{path}\n"


def read_window(request: PredictEdit, answer: str) -> str:
    """No marker closes the answer, so one that only copies the start of the window counts as cut off."""
    window = escape(request.window)
    rewrite = ending_like(answer.replace(_CURSOR, ""), window)
    if window.startswith(rewrite) and window[len(rewrite) :].strip():
        raise MalformedAnswerError
    return rewrite


def read_v2(request: PredictEdit, answer: str) -> str:
    return read_window(request, _lines_above_cursor(request) + answer)


def _numbered_prompt(request: PredictEdit, first: int, last: int, original: str) -> str:
    path = escape_path(request.path)
    place = f"{path}:{first}:{last}"
    files = "".join(f"<|file_sep|>{escape_path(file.path)}\n{escape(file.text)}\n" for file in request.files)
    history = "\n".join(
        f"<|file_sep|>{change.path}:{change.first_line}:{change.last_line}\n{_versions(change)}"
        for change in _changes(request)
    )
    return (
        f"{files}<|file_sep|>{path}\n{escape(request.earlier_file)}\n{history}\n"
        + _section(f"original/{place}", escape(original))
        + _section(f"current/{place}", _with_cursor(request))
        + f"<|file_sep|>updated/{place}\n"
    )


def _section(title: str, text: str) -> str:
    return f"<|file_sep|>{title}\n" + text.removesuffix("\n") + "\n"


def _versions(change: _ShortHunk) -> str:
    return f"original:\n{change.old}\nupdated:\n{change.new}"


def _with_cursor(request: PredictEdit) -> str:
    window, cursor = escape_window(request.window, request.cursor)
    return window[:cursor] + _CURSOR + window[cursor:]


def _lines_above_cursor(request: PredictEdit) -> str:
    return escape(request.window[: request.window.rfind("\n", 0, request.cursor) + 1])


def _changes(request: PredictEdit) -> list[_ShortHunk]:
    return [change for hunk in request.history for change in _change_in(hunk)][-_MOST_HUNKS:]


def _change_in(hunk: DiffHunk) -> Iterator[_ShortHunk]:
    """Nothing for a hunk that changes only white space."""
    lines = lines_of(hunk.text)
    changed = [number for number, line in enumerate(lines) if line.startswith(("+", "-"))]
    if not changed:
        return
    skipped = max(changed[0] - 1, 0)
    old, new = ([line[1:] for line in lines[skipped : changed[-1] + 2] if line[0] != other] for other in "+-")
    if "".join("".join(old).split()) != "".join("".join(new).split()):
        first = hunk.new_line + skipped
        texts = (escape("".join(each)).strip("\n") for each in (old, new))
        yield _ShortHunk(escape_path(hunk.path), first, first + len(new) - 1, *texts)
