"""The formats of Zed's Zeta 2 and 2.1: a Seed-Coder FIM prompt, in which a region of the file is marked."""

import itertools
import re

from kogd.prompts.edits.markers import (
    MalformedAnswerError,
    ending_a_line,
    ending_like,
    escape,
    escape_path,
    escape_window,
    lines_of,
)
from kogd_comm.wire.messages import DiffHunk, PredictEdit

_CURSOR = "<|user_cursor|>"
_NUMBERED_MARKER = re.compile(r"<\|marker_(\d{1,4})\|>")
_END_OF_UPDATE = re.compile(r"^>>>>>>> UPDATED\s*\Z", re.MULTILINE)
_NO_EDITS = "NO_EDITS"
_MOST_EVENTS = 6
_MIN_BLOCK_LINES, _MAX_BLOCK_LINES = 6, 16
_NUDGE_LINES = 5
_BLOCK_TAIL = re.compile(r"\s*(?:[)\]}].*|(?:break|continue|return|throw|end);?)?\s*")


def conflict_prompt(request: PredictEdit) -> str:
    """Zeta 2, which sees the region as the first half of a merge conflict."""
    region, cursor = _region(request)
    marked = ending_a_line(region[:cursor] + _CURSOR + region[cursor:])
    return _framed(request, f"<<<<<<< CURRENT\n{marked}=======\n")


def read_conflict(request: PredictEdit, answer: str) -> str:
    region, _ = _region(request)
    text, is_ended = _END_OF_UPDATE.subn("", answer.replace(_CURSOR, ""))
    if text.strip() == _NO_EDITS:
        return _as_window(request, region)
    if not is_ended:
        raise MalformedAnswerError
    return _as_window(request, ending_like(text, region))


def numbered_prompt(request: PredictEdit) -> str:
    """Zeta 2.1, which sees the region cut into blocks by numbered markers, and rewrites only some."""
    region, cursor = _region(request)
    offsets = marker_offsets(region)
    marked = ""
    for number, (start, end) in enumerate(itertools.pairwise(offsets), 1):
        has_cursor = start <= cursor < end or cursor == end == len(region)
        marked += f"<|marker_{number}|>"
        marked += region[start:cursor] + _CURSOR + region[cursor:end] if has_cursor else region[start:end]
    return _framed(request, f"{marked}<|marker_{len(offsets)}|>\n")


def read_numbered(request: PredictEdit, answer: str) -> str:
    """The first and last markers name the span that the text between them replaces. One marker twice is no edit."""
    region, _ = _region(request)
    offsets = marker_offsets(region)
    parts = _NUMBERED_MARKER.split(answer.replace(_CURSOR, ""))
    texts, numbers = parts[::2], [int(number) for number in parts[1::2]]
    if len(numbers) < 2 or (texts[0] + texts[-1]).strip() or not all(1 <= each <= len(offsets) for each in numbers):
        raise MalformedAnswerError
    if len(numbers) == 2 and numbers[0] == numbers[1]:
        return _as_window(request, region)
    if numbers != sorted(set(numbers)):
        raise MalformedAnswerError
    start, end = offsets[numbers[0] - 1], offsets[numbers[-1] - 1]
    return _as_window(request, region[:start] + ending_like("".join(texts[1:-1]), region[start:end]) + region[end:])


def marker_offsets(region: str) -> list[int]:
    """The region's two ends, and between them the starts of lines where a block of code is likely to begin."""
    lines = lines_of(region)
    splits, number = [0], _MIN_BLOCK_LINES
    while number < len(lines):
        follows_gap = bool(lines[number].strip()) and not lines[number - 1].strip()
        if (follows_gap and len(lines) - number >= _MIN_BLOCK_LINES) or number - splits[-1] >= _MAX_BLOCK_LINES:
            nearby = range(number, min(number + _NUDGE_LINES, len(lines)))
            splits.append(next((each for each in nearby if not _BLOCK_TAIL.fullmatch(lines[each])), number))
            number = splits[-1] + _MIN_BLOCK_LINES
        else:
            number += 1
    starts = list(itertools.accumulate(map(len, lines), initial=0))
    return [*(starts[split] for split in splits), len(region)]


def _region(request: PredictEdit) -> tuple[str, int]:
    """Escaped, with the cursor's offset. In mid-file, the window's last line end belongs to the suffix."""
    window, cursor = escape_window(request.window, request.cursor)
    region = window.removesuffix(_line_end_below(request))
    return region, min(cursor, len(region))


def _as_window(request: PredictEdit, region: str) -> str:
    return region + _line_end_below(request)


def _line_end_below(request: PredictEdit) -> str:
    return "\n" if request.below and request.window.endswith("\n") else ""


def _framed(request: PredictEdit, marked_region: str) -> str:
    suffix = ending_a_line(_line_end_below(request) + escape(request.below))
    # Other files come as excerpts, and the dots say that a file goes on.
    files = "".join(
        f"<filename>{escape_path(file.path)}\n{ending_a_line(escape(file.text))}...\n" for file in request.files
    )
    events = "".join(map(_event, request.history[-_MOST_EVENTS:]))
    edited = f"<filename>{escape_path(request.path)}\n{escape(request.above)}{marked_region}"
    sections = filter(None, (files, events and f"<filename>edit_history\n{events}", edited))
    return f"<[fim-suffix]>{suffix}<[fim-prefix]>" + "\n".join(sections) + "<[fim-middle]>"


def _event(hunk: DiffHunk) -> str:
    lines, path = lines_of(hunk.text), escape_path(hunk.path)
    old_count, new_count = (sum(not line.startswith(other) for line in lines) for other in "+-")
    return (
        "// User accepted prediction:\n" * hunk.was_predicted
        + f"--- a/{path}\n+++ b/{path}\n@@ -{hunk.old_line},{old_count} +{hunk.new_line},{new_count} @@\n"
        + ending_a_line(escape(hunk.text))
    )
