"""Chooses the lines that the model may rewrite, and those that it sees around them.

Line numbers here index the given lines, of which the last has no line end and may be empty.
"""

from collections.abc import Iterator, Sequence

from kogd_comm.wire.messages import EditLayout
from kogd_lsp.documents.document import size_bytes
from kogd_lsp.languages import Language
from kogd_lsp.languages.parsing import parse

_FIRST_SHARE = 3 / 4  # of a region's budget, filled before it grows to whole syntax nodes
_PARSE_DEADLINE_S = 0.02
_WHOLE_FILE_LINES, _EXCERPT_LINES = 800, 300


def editable_lines(lines: Sequence[str], cursor_line: int, layout: EditLayout, language: Language) -> range:
    if not layout.region_bytes:
        return range(max(cursor_line - layout.lines_above, 0), min(cursor_line + layout.lines_below + 1, len(lines)))
    region = grown(lines, range(cursor_line, cursor_line + 1), int(layout.region_bytes * _FIRST_SHARE))
    if len(region) < len(lines):
        for node in _enclosing_nodes(lines, region, language):
            region = node if bytes_in(lines, node) <= layout.region_bytes else region
    return grown(lines, region, layout.region_bytes)


def grown(lines: Sequence[str], span: range, limit_bytes: int) -> range:
    """Adds lines below and above in turn, while all fit."""
    first, stop, room_bytes = span.start, span.stop, limit_bytes - bytes_in(lines, span)
    while True:
        length = stop - first
        if stop < len(lines) and size_bytes(lines[stop]) <= room_bytes:
            stop, room_bytes = stop + 1, room_bytes - size_bytes(lines[stop])
        if first and size_bytes(lines[first - 1]) <= room_bytes:
            first, room_bytes = first - 1, room_bytes - size_bytes(lines[first - 1])
        if stop - first == length:
            return range(first, stop)


def file_excerpt(lines: Sequence[str], line: int, room_bytes: int, *, first_line: int, is_on_grid: bool) -> str:
    """As much around a line as fits. On a grid, it stays the same while the cursor moves a little."""
    if is_on_grid and len(lines) <= _WHOLE_FILE_LINES and bytes_in(lines, range(len(lines))) <= room_bytes:
        return "".join(lines)
    half = _EXCERPT_LINES // 2
    while half:
        middle = round((first_line + line) / half) * half - first_line if is_on_grid else line
        span = range(max(middle - half, 0), middle + half)
        if bytes_in(lines, span) <= room_bytes:
            return text_in(lines, span)
        half //= 2
    return ""


def text_in(lines: Sequence[str], span: range) -> str:
    return "".join(lines[span.start : span.stop])


def bytes_in(lines: Sequence[str], span: range) -> int:
    return size_bytes(text_in(lines, span))


def _enclosing_nodes(lines: Sequence[str], span: range, language: Language) -> Iterator[range]:
    """The lines of each syntax node around the span, the smallest first."""
    tree = parse(language, "".join(lines).encode(), _PARSE_DEADLINE_S)
    indent = len(lines[span.start]) - len(lines[span.start].lstrip())
    node = tree.root_node.descendant_for_point_range((span.start, indent), (span.stop - 1, 0)) if tree else None
    while node is not None:
        yield range(min(node.start_point.row, span.start), max(node.end_point.row + 1, span.stop))
        node = node.parent
