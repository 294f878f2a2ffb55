"""Builds the request for a query. During a burst of typing only the window changes, so the prefix cache holds."""

import math
from dataclasses import dataclass

import msgspec

from kogd_comm.wire.messages import ContextFile, EditLayout, PredictEdit
from kogd_lsp.documents.document import size_bytes
from kogd_lsp.next_edit.model.past import diff_hunks, undone
from kogd_lsp.next_edit.model.window import bytes_in, editable_lines, file_excerpt, grown, text_in
from kogd_lsp.next_edit.query import EditQuery, NoAnswerError, PastEdit

BURST_PAUSE_S = 1.0  # a longer pause ends a burst of typing
_MOST_WINDOW_BYTES = 3 * 1024  # the model must write all of it again
_LEAST_HISTORY_SHARE = 1 / 4  # of the budget, even where a slow daemon's is taken up by the window
_MOST_FILES_BYTES = 4 * 1024
_FILES_STEP_BYTES = 1024  # other files come early in a prompt, so their budget should seldom change


@dataclass(frozen=True)
class EditRequest:
    message: PredictEdit
    window: range  # of the query's lines
    files_bytes: int  # the budget for other files
    is_history_stale: bool = False  # it shows the edit under way as that was earlier in the burst


@dataclass
class _Burst:
    surroundings: object  # all that the request depends on, apart from the line that is being typed in
    first: EditRequest
    history: tuple[PastEdit, ...]  # as `first` shows it
    asked_at_s: float


class RequestBuilder:
    def __init__(self) -> None:
        self._burst: _Burst | None = None

    def build(self, query: EditQuery, layout: EditLayout, budget_bytes: int, now_s: float) -> EditRequest:
        """Raises `NoAnswerError` if the window is too large."""
        if not _is_typing(query):  # a look ahead or elsewhere leaves the burst alone
            return fresh_request(query, layout, budget_bytes)
        row, burst = query.cursor.line - query.first_line, self._burst
        others = query.first_line, query.lines[:row], query.lines[row + 1 :]
        surroundings = query.source, others, query.history[:-1], layout, budget_bytes
        if burst is None or burst.surroundings != surroundings:
            first, history = fresh_request(query, layout, budget_bytes), query.history
        elif now_s - burst.asked_at_s >= BURST_PAUSE_S:
            first, history = fresh_request(query, layout, budget_bytes, burst.first.window), query.history
        else:
            first, history = burst.first, burst.history
        self._burst = _Burst(surroundings, first, history, now_s)
        text, cursor = _window_text(query, first.window)
        files = _other_files(query, first.files_bytes)  # these change seldom, but a new exclusion must not wait
        message = msgspec.structs.replace(first.message, window=text, cursor=cursor, files=files)
        return EditRequest(message, first.window, first.files_bytes, is_history_stale=history != query.history)

    def end_burst(self) -> None:
        if self._burst is not None:
            self._burst.asked_at_s = -math.inf


def fresh_request(query: EditQuery, layout: EditLayout, budget_bytes: int, window: range | None = None) -> EditRequest:
    """The budget goes to the window, the lines around it, the history, the earlier file and other files, in order."""
    lines, source, row = query.lines, query.source, query.cursor.line - query.first_line
    window = window or editable_lines(lines, row, layout, source.language)
    text, cursor = _window_text(query, window)
    original = text_in(*undone(query, window, layout.undone_edits)) if layout.undone_edits else ""
    if size_bytes(original) > _MOST_WINDOW_BYTES:
        original = text
    room_bytes = budget_bytes - size_bytes(text) - (0 if layout.region_bytes else size_bytes(original or text))
    shown = grown(lines, window, size_bytes(text) + min(layout.surrounding_bytes, max(room_bytes // 2, 0)))
    room_bytes -= bytes_in(lines, shown) - size_bytes(text)
    history = diff_hunks(query.history, max(room_bytes, int(budget_bytes * _LEAST_HISTORY_SHARE)))
    room_bytes -= sum(size_bytes(hunk.path + hunk.text) for hunk in history)
    earlier_file = _earlier_file(query, layout, window, room_bytes)
    files_bytes = min(room_bytes - size_bytes(earlier_file), _MOST_FILES_BYTES) // _FILES_STEP_BYTES * _FILES_STEP_BYTES
    message = PredictEdit(
        path=source.path,
        window=text,
        cursor=cursor,
        first_line=query.first_line + window.start + 1,
        above=text_in(lines, range(shown.start, window.start)),
        below=text_in(lines, range(window.stop, shown.stop)) or _next_line_end(query, window, layout),
        original=original,
        earlier_file=earlier_file,
        history=history,
        files=_other_files(query, files_bytes),
    )
    return EditRequest(message, window, files_bytes)


def _other_files(query: EditQuery, budget_bytes: int) -> tuple[ContextFile, ...]:
    source = query.source
    return source.context_files(source.document.clamp(query.cursor), budget_bytes) if budget_bytes > 0 else ()


def _is_typing(query: EditQuery) -> bool:
    if query.is_speculative or not query.history:
        return False
    last = query.history[-1]
    is_at_cursor = last.first_line <= query.cursor.line <= last.first_line + len(last.new)
    return last.is_under_way and last.path == query.source.path and is_at_cursor


def _window_text(query: EditQuery, window: range) -> tuple[str, int]:
    """With the cursor's offset in it."""
    text, row = text_in(query.lines, window), query.cursor.line - query.first_line
    if size_bytes(text) > _MOST_WINDOW_BYTES:
        raise NoAnswerError(f"the lines at the cursor hold over {_MOST_WINDOW_BYTES:,} bytes")
    column = min(query.cursor.column, len(query.lines[row].removesuffix("\n")))
    return text, len(text_in(query.lines, range(window.start, row))) + column


def _next_line_end(query: EditQuery, window: range, layout: EditLayout) -> str:
    """Where no line below fits, a blank one still shows that the file goes on."""
    return "\n" if layout.surrounding_bytes and any(query.lines[window.stop : window.stop + 1]) else ""


def _earlier_file(query: EditQuery, layout: EditLayout, window: range, room_bytes: int) -> str:
    if not layout.earlier_file:
        return ""
    is_as_opened = layout.earlier_file == "opened"
    lines, _ = undone(query, window, len(query.history) if is_as_opened else 0)
    row = query.cursor.line - query.first_line
    return file_excerpt(lines, row, room_bytes, first_line=query.first_line, is_on_grid=is_as_opened)
