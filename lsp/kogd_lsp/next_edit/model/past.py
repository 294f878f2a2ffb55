"""The user's recent edits in the two forms that models take: as diffs, and undone."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from kogd_comm.wire.messages import DiffHunk
from kogd_lsp.documents.document import size_bytes
from kogd_lsp.next_edit.query import EditQuery, PastEdit

_MOST_HUNKS = 6
_MOST_HUNK_BYTES = 6 * 1024  # a larger one is a paste or a formatter's work, and says nothing of what comes next


def diff_hunks(history: Sequence[PastEdit], room_bytes: int) -> tuple[DiffHunk, ...]:
    """The latest that fit, oldest first."""
    hunks: list[DiffHunk] = []
    for edit in reversed(history):
        if size_bytes("".join((*edit.old, *edit.new))) > _MOST_HUNK_BYTES:
            continue
        hunk = _diff_hunk(edit)
        room_bytes -= size_bytes(hunk.path + hunk.text)
        if room_bytes < 0 or len(hunks) == _MOST_HUNKS:
            break
        hunks.append(hunk)
    return tuple(reversed(hunks))


def undone(query: EditQuery, window: range, count: int) -> tuple[list[str], range]:
    """The query's lines before the latest `count` edits of its file, and where the window was among them."""
    lines, first_line = list(query.lines), query.first_line
    for edit in [edit for edit in reversed(query.history) if edit.path == query.source.path][:count]:
        start, growth = edit.first_line - first_line, len(edit.old) - len(edit.new)
        stop = start + len(edit.new)
        if start < 0 and stop <= 0:
            first_line += growth
        elif start <= len(lines):
            if start < 0 or tuple(lines[start:stop]) != edit.new:  # it is partly out of sight, or masked otherwise
                break
            lines[start:stop] = edit.old
            window = _window_before(window, start, stop, growth)
    return lines, window


def _window_before(window: range, start: int, stop: int, growth: int) -> range:
    if start >= window.stop:
        return window
    if stop <= window.start and start < window.start:
        return range(window.start + growth, window.stop + growth)
    return range(min(window.start, start), max(window.stop, stop) + growth)


def _diff_hunk(edit: PastEdit) -> DiffHunk:
    marked = [(" ", line) for line in edit.above]
    for kind, first, stop, new_first, new_stop in SequenceMatcher(None, edit.old, edit.new).get_opcodes():
        marked += [(" " if kind == "equal" else "-", line) for line in edit.old[first:stop]]
        marked += [("+", line) for line in edit.new[new_first:new_stop] if kind != "equal"]
    marked += [(" ", line) for line in edit.below]
    text = "".join(mark + line.removesuffix("\n") + "\n" for mark, line in marked if line)
    number = edit.first_line - len(edit.above) + 1
    return DiffHunk(edit.path, number, number, text, edit.was_accepted)
