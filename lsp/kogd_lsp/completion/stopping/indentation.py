"""Makes the model's indentation agree with the file's."""

from kogd_lsp.completion.stopping.surroundings import CursorSurroundings, leading_blanks
from kogd_lsp.documents.document import indent_width
from kogd_lsp.languages.scanner import State

_TAB_COLUMNS = indent_width("\t")


class Reindenter:
    """Infers the model's indentation style from its first indented line, and converts every line to the file's."""

    def __init__(self, cursor: CursorSurroundings, output: str) -> None:
        self.opening = _without_extra_indent(cursor, output)
        self._cursor = cursor
        self._extra = output.removesuffix(self.opening)  # it may be on the first line alone, or on all
        self._spaces_per_tab = _TAB_COLUMNS
        self._has_learnt = False

    def reindented(self, line: str, state: State) -> str:
        """The line in the file's indentation style. `state` is the scanner's state before it."""
        if not self._has_learnt and line[:1].isspace() and line.strip():
            self._has_learnt = True
            self._learn(line, state)
        line = self._converted(line)
        return line.removeprefix(self._extra) if line.startswith(self._cursor.typed + self._extra[:1]) else line

    def _learn(self, line: str, state: State) -> None:
        due, width = self._due_indent(line, state), indent_width(line)
        # Half the expected width could also be a dedent by whole levels, unless a block has just been opened.
        if due == 2 * width and line.startswith(" ") and (state.opens_block or width % _TAB_COLUMNS):
            self._spaces_per_tab = _TAB_COLUMNS // 2
        self._extra = self._converted(self._extra)
        if indent_width(self._converted(line)) - indent_width(self._extra) != due:
            self._extra = ""

    def _due_indent(self, line: str, state: State) -> int | None:
        """The expected indent of a line. None for a continuation line, which may have any."""
        cursor, language = self._cursor, self._cursor.language
        if state.opens_block:
            step = _TAB_COLUMNS if cursor.indent_character == "\t" else self._step()
            return state.indent + step
        is_new = language.finished.search(state.code) and not language.continuation.match(line.lstrip())
        return state.indent if is_new and language.grammar and len(state.frames) <= len(cursor.above.frames) else None

    def _step(self) -> int:
        step = self._cursor.indent_step or indent_width(self._cursor.typed) - self._cursor.above.indent
        return step if step > 0 else _TAB_COLUMNS

    def _converted(self, line: str) -> str:
        """The line with its indentation in tabs or spaces, whichever the file uses."""
        cursor, code = self._cursor, line.lstrip(" \t")
        blanks = line[: len(line) - len(code)]
        if blanks.startswith(" ") and cursor.indent_character == "\t":
            tabs, spaces = divmod(indent_width(blanks), self._spaces_per_tab)
            return "\t" * tabs + " " * spaces + code
        # Without a grammar a tab may be meant, as in a Makefile.
        if blanks.startswith("\t") and cursor.language.grammar and cursor.indent_character and not cursor.has_tabs:
            return blanks.expandtabs(self._step()) + code
        return line


def _without_extra_indent(cursor: CursorSurroundings, output: str) -> str:
    """Drops blanks that the model adds to a line that the editor has already indented."""
    extra, typed, above, language = leading_blanks(output), cursor.typed, cursor.above, cursor.language
    if not extra or "\n" in extra or not typed or typed.strip() or above.in_quote:
        return output
    deeper = indent_width(typed) - above.indent
    if above.opens_block:
        # If the file's indent step is unknown, a doubled indent or one stray space still shows the mistake.
        is_stray = extra == typed or (extra == " " and deeper % 2 == 0)
        is_indented = deeper > 0 and (deeper >= cursor.indent_step if cursor.indent_step else is_stray)
    else:
        in_block = bool(above.frames) and above.frames[-1].is_block
        has_ended = language.finished.search(above.code) and language.final.search(above.code)
        is_indented = deeper == 0 and in_block and bool(has_ended)
    return output.lstrip() if is_indented else output
