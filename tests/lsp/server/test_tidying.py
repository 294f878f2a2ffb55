"""A rewrite's edits after a save has tidied the text."""

import pytest

from kogd_lsp.documents.document import Document
from kogd_lsp.refactor.edits import LineEdit, edited
from kogd_lsp.server.tidying import carried_over, is_only_tidied

IMPORT = LineEdit(0, 0, "import x\n")


@pytest.mark.parametrize(
    ("asked", "edits", "saved", "expected"),
    [
        ("a\nb", [LineEdit(1, 2, "B\nC")], "a\nb\n", "a\nB\nC\n"),
        ("a\r\nb", [LineEdit(1, 2, "B\r\nC")], "a\r\nb\r\n", "a\r\nB\r\nC\r\n"),
        ("a\nb", [IMPORT, LineEdit(1, 2, "B")], "a\nb\n", "import x\na\nB\n"),
        ("a\nb", [LineEdit(0, 1, "A\n")], "a\nb\n", "A\nb\n"),
        ("a \nb\t\nc \n", [LineEdit(1, 2, "B\n")], "a\nb\nc\n", "a\nB\nc\n"),
        ("a:\n  \n\n\n", [LineEdit(1, 2, "  b\n")], "a:\n", "a:\n  b\n"),
        ("a:\n  ", [LineEdit(1, 2, "  b")], "a:\n", "a:\n  b\n"),
        ("a\nb\n", [LineEdit(0, 1, "A\n")], "a\r\nb\r\n", "A\r\nb\r\n"),
        ("\ufeffa", [LineEdit(0, 1, "A")], "\ufeffa\n", "\ufeffA\n"),
    ],
)
def test_edits_carry_over_to_the_tidied_text(asked, edits, saved, expected):
    old, new = Document(asked), Document(saved)
    assert is_only_tidied(old, new)
    assert edited(new, carried_over(edits, old, new)) == expected


@pytest.mark.parametrize("changed", ["a\n\n  b\n", "\na\n  b\n", "a\n    b\n", "a\n  b\nc", "a\n", ""])
def test_any_other_change_is_more_than_tidying(changed):
    assert not is_only_tidied(Document("a\n  b\n"), Document(changed))


@pytest.mark.parametrize(
    ("asked", "typed"),
    [("a\nb\n", "a  \nb\n"), ("a \n", "a\t\n"), ("a\n", "a\n\n"), ("a", "a\n    "), ("a", "a\n\n"), ("a", "a ")],
)
def test_blanks_that_the_user_typed_are_more_than_tidying(asked, typed):
    assert not is_only_tidied(Document(asked), Document(typed))
