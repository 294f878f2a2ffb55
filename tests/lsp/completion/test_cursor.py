import random
from operator import attrgetter

import pytest

from kogd_lsp.completion.cursor import CursorSnapshot, cursor_after, end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.preferences import Preferences


def snapshot(marked):
    before, after = marked.split("‸")
    return CursorSnapshot.at(Document(before + after), end_of(Position(0, 0), before))


def accept(marked, suggestion):
    before, after = marked.split("‸")
    return before + suggestion.text + after[suggestion.replaces :]


@pytest.mark.parametrize(
    ("then", "suggestion", "now", "expected"),
    [
        ("a\nx = ‸\nb", Suggestion("f(1)"), "a\nx = f‸\nb", Suggestion("(1)")),
        ("x = ‸", Suggestion("f(1)"), "x = f(‸)", Suggestion("1")),
        ("x = ‸", Suggestion("f(1) + 2"), "x = f(‸)", Suggestion("1) + 2", 1)),
        ("x = ‸", Suggestion('f(["a"], 2)'), 'x = f(["‸"])', Suggestion('a"], 2', 2)),
        ("puts(‸)\n", Suggestion("a);", 1), "puts(a‸)\n", Suggestion(");", 1)),
        ("puts(‸)\n", Suggestion("a);", 1), "puts(a)‸\n", Suggestion(";")),
        ("‸\nb", Suggestion("if (a) {\n  c;\n}"), "if (a) {\n  ‸\n}\nb", Suggestion("c;")),
        ("x = ‸", Suggestion("1"), "x = 1‸", Suggestion("")),
        ("x = ‸", Suggestion("f(1)"), "x = g‸", None),
        ("x = ‸", Suggestion("f(1)"), "x =‸", None),
        ("x = ‸", Suggestion("f(1)"), "x = f‸]", None),
        ("x = ‸", Suggestion("f(a)"), "x = f‸a", None),  # the user's own text is never replaced
        ("a\nx = ‸\nb", Suggestion("f(1)"), "c\nx = f‸\nb", None),
        ("a\nx = ‸\nb", Suggestion("f(1)"), "a\nx = f‸\nc", None),
        ("x = ‸\nx = \n", Suggestion("1"), "x = \nx = ‸\n", None),
        ("‸\n", Suggestion("{\n  a;\n} else b;"), "{\n  ‸\n}\n", None),  # a range must stay on its line
    ],
)
def test_remainder(then, suggestion, now, expected):
    assert snapshot(now).remainder(snapshot(then), suggestion) == expected


def test_accepting_a_remainder_gives_the_document_that_accepting_the_whole_would_have():
    generator, remainders = random.Random(0), 0

    def text(most):
        return "".join(generator.choices(["a", "b", "(", ")", '"', " ", "\n", "é"], k=generator.randrange(most)))

    for _ in range(5000):
        before, after, whole = text(5), text(4), Suggestion(text(8))
        typed = whole.text[: generator.randrange(8)] if generator.random() < 0.9 else text(3)
        now = f"{before}{typed}‸{generator.choice(['', '', ')', chr(34), 'a'])}{after}"
        rest = snapshot(now).remainder(snapshot(f"{before}‸{after}"), whole)
        if rest and rest.text:
            remainders += 1
            assert accept(now, rest) == before + whole.text + after
            assert "\n" not in now.partition("‸")[2][: rest.replaces]
    assert remainders > 500


def source_of(folder, text):
    return SourceFile(folder / "edited.py", text, Workspace(None, Preferences()), Preferences())


def test_keys_in_one_line_do_not_copy_the_file(tmp_path):
    source = source_of(tmp_path, "a\nx = \nb\n")
    first = source.snapshot(Position(1, 4))
    source.edit(Position(1, 4), Position(1, 4), "f()")
    second = source.snapshot(Position(1, 6))
    assert second.above is first.above and second.below is first.below
    assert (first.before, second.typed_since(first)) == ("x = ", "f(")


def test_keys_in_one_line_compare_the_file_once_with_an_earlier_place():
    uses = []

    class CountedLines(list):
        def __eq__(self, other):
            uses.append("compared")
            return super().__eq__(other)

        def __getitem__(self, index):
            uses.append("copied")
            return super().__getitem__(index)

    earlier, first = (CursorSnapshot(CountedLines(["a\n"]), "x", "\n", CountedLines(["b\n"])) for _ in range(2))
    assert first.has_same_other_lines(earlier)
    second = CursorSnapshot.at(Document("a\nxy\nb\n"), Position(1, 2), first)
    assert second.has_same_other_lines(earlier) and second.has_same_other_lines(first)
    assert uses == ["compared", "compared"]  # the lines above, and those below


def test_after_any_edits_a_files_place_is_like_that_of_a_fresh_copy(tmp_path):
    generator, shared, unlike = random.Random(0), 0, 0
    parts = attrgetter("above", "before", "after", "below")

    def text(most):
        return "".join(generator.choices(["a", "é", "\n", "\r", "\r\n"], k=generator.randrange(most)))

    def position():
        return source.document.clamp(Position(generator.randrange(3), generator.randrange(3)))

    for _ in range(1000):
        source, history = source_of(tmp_path, text(7)), []
        for _ in range(6):
            now, fresh = (
                source.snapshot(cursor := position()),
                CursorSnapshot.at(Document(source.document.text), cursor),
            )
            assert parts(now) == parts(fresh)
            for earlier, earlier_fresh in history:
                if now.grown_from(earlier):
                    assert now.has_same_other_lines(earlier) == fresh.has_same_other_lines(earlier_fresh)
                    unlike += not now.has_same_other_lines(earlier)
                shared += now is not earlier and now.above is earlier.above
            history.append((now, fresh))
            for _ in range(generator.randrange(3)):
                source.edit(position(), position(), text(2))
    assert min(shared, unlike) > 300


@pytest.mark.parametrize(
    ("inserted", "expected"),
    [
        ("a", (3, 5)),
        ("", (3, 4)),
        ("()", (3, 5)),
        ('""""', (3, 5)),
        ("f()", (3, 7)),
        ("\r\n\t", (4, 1)),
        ("\n  \n", (4, 2)),
    ],
)
def test_the_cursor_after_an_edit(inserted, expected):
    assert cursor_after(Position(3, 4), inserted) == expected
