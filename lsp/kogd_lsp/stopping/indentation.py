"""Makes the model's indentation agree with the file's."""

from kogd_lsp.document import indent_width
from kogd_lsp.stopping.place import Place, leading_blanks

_TAB_COLUMNS = indent_width("\t")


def without_extra_indent(place: Place, output: str) -> str:
    """Drops blanks that the model adds to a line that the editor has already indented."""
    extra, typed, above, language = leading_blanks(output), place.typed, place.above, place.language
    if not extra or "\n" in extra or not typed or typed.strip() or above.in_quote:
        return output
    deeper = indent_width(typed) - above.indent
    if above.opens_block:
        # Where the file does not show its step, a doubled indent or one stray space still gives the model away.
        is_stray = extra == typed or (extra == " " and deeper % 2 == 0)
        is_indented = deeper > 0 and (deeper >= place.indent_step if place.indent_step else is_stray)
    else:
        in_block = bool(above.frames) and above.frames[-1].is_block
        has_ended = language.finished.search(above.code) and language.final.search(above.code)
        is_indented = deeper == 0 and in_block and bool(has_ended)
    return output.lstrip() if is_indented else output


def restyled(place: Place, line: str) -> str:
    """The line, indented with the file's own character."""
    code = line.lstrip(" \t")
    blanks = line[: len(line) - len(code)]
    if blanks.startswith(" ") and place.indent_character == "\t":
        tabs, spaces = divmod(indent_width(blanks), _TAB_COLUMNS)
        return "\t" * tabs + " " * spaces + code
    # Without a grammar a tab may be meant, as in a Makefile.
    if blanks.startswith("\t") and place.language.grammar and place.indent_character and not place.has_tabs:
        step = place.indent_step or indent_width(place.typed) - place.above.indent
        return blanks.expandtabs(step if step > 0 else _TAB_COLUMNS) + code
    return line
