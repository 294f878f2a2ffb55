"""Reads the model's text as it streams in, and says as early as it can where the suggestion ends."""

import re
from dataclasses import dataclass, field
from functools import reduce

from kogd_lsp.document import indent_width
from kogd_lsp.languages import Language
from kogd_lsp.stopping.scanner import Closing, State, scanner_for, state_after
from kogd_lsp.stopping.scope import Scope, closed_below, find_scope, starts_with_closer

_FIRST_TOKEN = re.compile(r"\w+\W|[^\w<]|<.", re.DOTALL)  # enough of a line to tell what it starts with


@dataclass(frozen=True)
class Suggestion:
    text: str  # with LF line ends; empty for nothing
    replaces: int = 0  # characters after the cursor, on its line, that the text takes the place of
    rule: str = field(default="the statement ended", compare=False)  # what ended or dropped it, for `kogd why`


class StopRule:
    """Call `feed` with each chunk until it returns a suggestion, or `finish` if the stream ends first.

    The result does not depend on how the text is cut into chunks: whatever is decided from the start of a line
    would also be decided from the whole line.
    """

    _scope: Scope
    _state: State

    def __init__(self, language: Language, prefix: tuple[str, ...], typed: str, after: str) -> None:
        self._language = language
        self._scanner = scanner_for(language)
        self._prefix, self._typed, self._after = prefix, typed, after
        self._rest = after.partition("\n")[0].rstrip()
        self._started = False
        self._pending = typed  # the line that is arriving
        self._line_goes_on = False  # its start has been judged, and does not end the suggestion
        self._text = ""  # the lines before it; the offsets below count in this text
        self._content_end = 0  # after the last line that belongs to the suggestion
        self._code_end = 0  # the same, but for comments that lead up to a statement still to come
        self._whole_end = 0  # after the last statement that is known to be whole
        self._first_closer: int | None = None  # where the model first closed what the rest of the line closes
        self._after_blank = False
        self._indent = self._depth = self._outer_depth = self._inherited = 0
        self._runs_on = False  # past the first statement
        self._uses_tabs = False
        self._skips_body = False  # the model began the next statement where a body was due

    def feed(self, chunk: str) -> Suggestion | None:
        self._pending += chunk.replace("\r", "")
        if not self._started and not self._start():
            return None
        if self._skips_body:
            return Suggestion("")
        if "\n" in self._pending:
            *lines, self._pending = self._pending.split("\n")
            for line in lines:
                if suggestion := self._before_line(line + "\n") or self._take_line(line, ended=True):
                    return suggestion
        return self._before_line(self._pending)

    def finish(self, *, cut_off: bool) -> Suggestion:
        """`cut_off` says that a limit ended the text, not the model."""
        if not self._started:
            return Suggestion("")
        if cut_off:
            return self._suggest(self._whole_end)
        decided = self._before_line(self._pending + "\n") or self._take_line(self._pending, ended=False)
        if decided:
            return decided
        if self._scope.reach == "line" or self._fills_line():
            return self._suggest(self._content_end)
        return self._suggest_whole()

    def ready(self) -> Suggestion:
        """The whole statements so far. The rule can be fed further."""
        return self._suggest(self._whole_end) if self._started else Suggestion("")

    def _fills_line(self) -> bool:
        """A model that sees the text below may rightly stop after one line of a longer statement."""
        if "\n" in self._text[: self._content_end]:
            return False
        if not self._has_open_brackets():
            return bool(self._typed.strip())
        frames, below = self._state.frames, self._after.partition("\n")[2]
        return closed_below(self._scanner, frames, below, self._indent, inline=range(0)) == len(frames) - 1

    def _start(self) -> bool:
        """Finds the scope once there is text, so that this work never delays the request."""
        typed, output = self._typed, self._pending[len(self._typed) :]
        if not output.strip():
            return False
        above = reduce(lambda state, part: state_after(self._scanner, state, part), self._prefix, State())
        above = self._scanner.recover(above, typed)
        if above.opens_block and indent_width(typed) > above.indent and _leading_blanks(output) == typed:
            self._pending = output  # the model repeated the indentation that the editor had made
        first_line = next(line for line in self._pending.split("\n") if line.strip())
        indent = indent_width(first_line if not typed or self._pending.startswith(first_line) else typed)
        self._indent = indent
        self._scope = scope = find_scope(self._scanner, above, typed, self._after, indent)
        self._state = self._scanner.dedent(above, indent) if not typed.strip() else above
        self._depth, self._outer_depth, self._inherited = scope.statement_depth, scope.outer_depth, len(scope.frames)
        self._runs_on = scope.reach in ("block", "function")
        self._uses_tabs = bool(scope.frames or typed.startswith("\t")) and self._last_indentation() == "\t"
        self._skips_body = (
            len(self._state.frames) < len(above.frames)
            and above.opens_block
            and not self._language.finished.search(above.code)
        )
        self._started = True
        return True

    def _last_indentation(self) -> str:
        """The first character of the nearest indented line, at or above the cursor."""
        lines = "".join((*self._prefix[-2:], self._typed)).split("\n")
        return next((line[0] for line in reversed(lines) if line.startswith((" ", "\t"))), "")

    def _before_line(self, line: str) -> Suggestion | None:
        """Decides from a line's start, which may be all that has arrived, whether the suggestion ended above it."""
        head = line.lstrip()
        if self._line_goes_on or not self._text or not head or self._state.in_quote:
            return None
        scanner, state = self._scanner, self._state
        if head[0] in "/-" and len(head) < 2:  # may be the start of a comment
            return None
        is_comment = scanner.comment.match(head) is not None
        indent = indent_width(line)
        depth = len((state if state.code.endswith("\\") else scanner.dedent(state, indent)).frames)
        if depth < self._outer_depth and (self._after_blank or not is_comment):
            return self._suggest_whole()
        if depth and depth - 1 == self._scope.closed_below and starts_with_closer(state.frames[-1], line):
            return self._suggest(self._content_end)
        if not _FIRST_TOKEN.match(head):
            return None
        if depth <= self._depth and self._is_finished() and not self._carries_on(line, is_comment):
            self._whole_end = self._code_end
            if self._whole_end and not self._runs_on:
                return self._suggest(self._whole_end)
        self._line_goes_on = True
        return None

    def _take_line(self, line: str, *, ended: bool) -> Suggestion | None:
        scanner, scope, offset = self._scanner, self._scope, len(self._text)
        if offset and self._strays(line):
            return self._suggest_whole()
        if self._content_end and f"{line}\n" == scope.next_line and not self._has_open_brackets():
            return self._suggest(self._content_end)  # the model has caught up with the text below
        if self._uses_tabs and line.startswith(" ") and not self._state.in_quote:
            tabs, spaces = divmod(indent_width(line), 4)
            line = "\t" * tabs + " " * spaces + line.lstrip(" \t")
        self._text += line + "\n"
        self._line_goes_on, self._after_blank = False, not line.strip()

        start = scanner.begin_line(self._state, line)
        if offset:
            self._inherited = min(self._inherited, len(start.frames))
            self._depth = min(self._depth, len(start.frames))
        scanned = scanner.scan(start, line)
        for closing in scanned.closings:
            closes_old = closing.depth < self._inherited and offset + closing.end > len(self._typed)
            if closes_old and (suggestion := self._close(closing, offset)):
                return suggestion
        self._state = state = scanner.end_line(scanned, line)
        self._inherited = min(self._inherited, len(state.frames))
        self._leave_to(len(state.frames))
        outdented_comment = not scanned.has_code and indent_width(line) < self._indent and not start.in_quote
        if line[0 if offset else len(self._typed) :].strip() and not outdented_comment:
            self._content_end = offset + len(line)
            if scanned.has_code or (start.in_quote and self._in_list()):
                self._code_end = self._content_end
        if not ended:
            return None

        if scope.reach == "line":
            if not scope.body_below and self._has_open_brackets():
                return None
            runs_into_rest = re.match(r"\s*\w", self._rest) and not line.rstrip().endswith(self._rest)
            return self._suggest(0 if runs_into_rest else self._content_end)
        if len(state.frames) <= self._depth and (self._in_list() or (scanned.has_code and self._is_final())):
            self._whole_end = self._code_end
            if self._whole_end and not self._runs_on:
                return self._suggest(self._whole_end)
        return None

    def _close(self, closing: Closing, offset: int) -> Suggestion | None:
        """The model has closed something that was open at the cursor."""
        scope, at = self._scope, offset + closing.start
        left_open = closing.depth_before > self._inherited
        if closing.depth <= scope.closed_below:
            return self._suggest(self._whole_end if left_open else at)
        if closing.depth >= scope.depth_after_line and self._first_closer is None:
            self._first_closer = at
            if not scope.rest_is_closers:
                return self._suggest(at)
        self._inherited = closing.depth
        self._leave_to(closing.depth)
        return None

    def _leave_to(self, depth: int) -> None:
        """Once the block is closed, only the statement that it belongs to is left to finish."""
        self._depth = min(self._depth, depth)
        if depth < self._outer_depth:
            self._outer_depth, self._runs_on = depth, False

    def _strays(self, line: str) -> bool:
        """Whether the model has left an indented block without closing it, to start the next definition."""
        frames, head = self._state.frames, line.lstrip()
        if not head or not 0 < len(frames) == self._outer_depth:
            return False
        frame = frames[-1]
        if not frame.is_block or not indent_width(line) <= frame.indent < self._state.indent:
            return False
        stays = starts_with_closer(frame, line + "\n") or self._language.outdented.match(head)
        return not stays and not self._scanner.comment.match(head) and not self._state.code.endswith("\\")

    def _carries_on(self, line: str, is_comment: bool) -> bool:
        if is_comment:  # a comment inside an `if` or a chain says nothing about what follows it
            return not self._after_blank and self._language.branching.search(self._state.code) is not None
        return self._scanner.continues(self._state, line) or bool(self._language.continuation.match(line.lstrip()))

    def _has_open_brackets(self) -> bool:
        """Whether a bracket or quote that the model opened is still open."""
        return any(frame.closer for frame in self._state.frames[self._inherited :])

    def _in_list(self) -> bool:
        """Whether the lines offered are items or prose between brackets or quotes, not statements."""
        return self._depth > 0 and not self._scope.frames[self._depth - 1].is_block

    def _is_finished(self) -> bool:
        return self._in_list() or self._language.finished.search(self._state.code) is not None

    def _is_final(self) -> bool:
        language, code = self._language, self._state.code
        return self._is_finished() and bool(language.final.search(code)) and not language.branching.search(code)

    def _suggest_whole(self) -> Suggestion:
        """Everything so far if its last statement is complete, or else the statements before that one."""
        own = self._state.frames[self._depth :]
        complete = not self._has_open_brackets() and (
            self._is_finished() or (not own and self._state.code[-1:] not in tuple("=+-*&|.\\"))
        )
        return self._suggest(self._content_end if complete else self._whole_end)

    def _suggest(self, end: int) -> Suggestion:
        """Cuts the text, and reconciles it with what already follows the cursor."""
        start, rest, closer = len(self._typed), self._rest, self._first_closer
        text = self._text[start:end].rstrip()
        if closer is not None and closer <= end:
            tail = self._text[closer:end].rstrip()
            if tail != rest.lstrip() and _contains_in_order(tail, "".join(rest.split())):
                return Suggestion(text, replaces=len(rest))
            text = self._text[start:closer]
        elif self._repeats_rest(text):
            text = text[: -len(rest.lstrip())]
        elif "\n" in text and self._depth > self._scope.depth_after_line:
            text += "\n" + _leading_blanks(self._typed)  # the closer gets its own line
        if rest[:1].isspace():
            text = text.rstrip(" \t")
        return Suggestion(text if text.strip() else "")

    def _repeats_rest(self, text: str) -> bool:
        """A closer at the end of the text is its own, since the model has closed nothing older."""
        closes_frames = self._scope.depth_after_line < len(self._scope.frames)
        return bool(self._rest) and not closes_frames and text.endswith(self._rest.lstrip())


def _leading_blanks(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _contains_in_order(text: str, characters: str) -> bool:
    remaining = iter(text)
    return all(character in remaining for character in characters)
