"""What editors do to a text as they save it: they trim blanks at the ends of lines, and add or trim final newlines.

An automatic save can come at any moment, so a rewrite outlasts these changes. Any other change drops it.
"""

from kogd_lsp.documents.document import Document, plain
from kogd_lsp.refactor.edits import LineEdit, edited

_BLANKS = " \t\r\n"


def is_only_tidied(old: Document, new: Document) -> bool:
    """Blanks that were added are the user's own typing: a save adds nothing but one final newline."""
    if _content(old) != _content(new):
        return False
    was, now = plain(old.text).split("\n"), plain(new.text).split("\n")
    return all(map(str.startswith, [*was, ""], now)) and len(now) <= len(was) + bool(was[-1])


def carried_over(edits: list[LineEdit], old: Document, new: Document) -> list[LineEdit]:
    """Turns edits of `old` into edits of `new`, its tidied form. The file goes on ending as `new` does."""
    if _ending(old) != _ending(new):
        last = len(_content(old)) - 1
        if at_end := [edit for edit in edits if edit.stop > last]:
            first = min(at_end[0].first, last)
            shifted = [LineEdit(edit.first - first, edit.stop - first, edit.text) for edit in at_end]
            tail = plain(edited(Document("".join(old.lines[first:])), shifted)).rstrip(_BLANKS)
            edits = [*edits[: -len(at_end)], LineEdit(first, len(new.lines), tail + _ending(new))]
    if old.lines == new.lines:
        return edits
    return [edit._replace(text=plain(edit.text).replace("\n", new.line_end(edit.first))) for edit in edits]


def _content(document: Document) -> list[str]:
    lines = [line.rstrip(_BLANKS) for line in document.lines]
    while len(lines) > 1 and not lines[-1]:
        lines.pop()
    return lines


def _ending(document: Document) -> str:
    text = document.text
    return text[len(text.rstrip(_BLANKS)) :]
