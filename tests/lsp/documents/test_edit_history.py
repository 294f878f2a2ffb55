import pytest

from kogd_lsp.documents.document import Document, Position
from kogd_lsp.documents.edit_history import MAX_EDITS, EditHistory, RecentEdit

FAR = "x\n" * 1000


@pytest.mark.parametrize(
    ("before", "after", "hunks"),
    [
        ("a\nb\nc\nd\n", "a\nb\nnew\nc\nd\n", ["@@\n b\n+new\n c\n"]),
        ("a\r\nb\r\nc\r\n", "a\r\nc\r\n", ["@@\n a\n-b\n c\n"]),
        ("", "@@ a\n", ["@@\n+@@ a\n"]),
        (f"a\n{FAR}a\n", f"b\n{FAR}b\n", ["@@\n-a\n+b\n x\n", "@@\n x\n-a\n+b\n"]),
        ("a\n", FAR, []),
        ("a\n", "a \r\n", []),
    ],
    ids=["inserted", "deleted", "first text", "far apart", "pasted", "whitespace"],
)
def test_an_edit_reads_as_a_unified_diff(before, after, hunks):
    assert list(RecentEdit("a", tuple(Document(before).lines), tuple(Document(after).lines)).hunks()) == hunks


def test_only_the_last_edits_are_kept():
    history, document = EditHistory(), Document(FAR)
    for line in range(0, 1000, 50):
        history.record("a", document, line)
        document.replace(Position(line, 0), Position(line, 1), str(line))
    history.visit("b")
    added = [line for edit in history.edits for hunk in edit.hunks() for line in hunk.split() if line[0] == "+"]
    assert added == [f"+{line}" for line in range(0, 1000, 50)][-MAX_EDITS:]
