"""Seeded random edits: hunks rebuild a text, and steps lead back to what it was."""

import random

from kogd_lsp.documents.document import Document, Position
from kogd_lsp.next_edit.hunks import applied, joined, smallest_hunks
from kogd_lsp.next_edit.tracker import EditTracker, edit_lines
from tests.lsp.next_edit.model_queries import source_file

PIECES = ["a", "bc", " ", "\n", "\n", "(", "é", "😀", ", "]


def text_from(seeded, most):
    return "".join(seeded.choices(PIECES, k=seeded.randrange(most)))


def test_the_smallest_hunks_rebuild_the_text():
    seeded = random.Random(0)
    for _ in range(500):
        old, new = (Document(text_from(seeded, 20)).lines for _ in range(2))
        hunks = smallest_hunks(0, *([line for line in each if line] for each in (old, new)))
        assert applied(old, hunks) == new
        assert not hunks or applied(old, [joined(old, hunks)]) == new


def test_the_steps_lead_back_to_the_first_text():
    seeded = random.Random(0)
    for _ in range(300):
        source, tracker = source_file(first := text_from(seeded, 30)), EditTracker()
        for _ in range(8):
            line = seeded.randrange(len(source.document.lines))
            places = (Position(line + seeded.randrange(2), seeded.randrange(5)) for _ in range(2))
            start, end = sorted(map(source.document.clamp, places))
            tracker.changed(source, [edit_lines(source, start, end, text_from(seeded, 3))])
        assert "".join(tracker.file(source).lines_before(0)) == first
