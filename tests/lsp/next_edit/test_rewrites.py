"""A scripted model's answers on their way through the filters, and what is asked of it when."""

import asyncio

import pytest

from kogd_lsp.next_edit import filters, predictor
from tests.lsp.next_edit.editing import ScriptedModel

TEXT = "def area(w):\n    x = w * w\n    y = w + w\n    return x, y\n"


def replacing(*pairs):
    def edit(text):
        for old, new in pairs:
            text = text.replace(old, new)
        return text

    return edit


@pytest.fixture
def after_typing(user_of):
    def start(*pairs, text=TEXT, window_lines=100):
        model = ScriptedModel(replacing(*pairs), window_lines)
        user = user_of({"a.py": text}, model)
        user.change(("area(w)", "area(w, h)"))
        return user, model

    return start


@pytest.mark.parametrize(
    ("pair", "objection"),
    [
        ((", h", ""), filters.UNDOES),
        (("def area(w, h):", "def area(w):\n    pass\ndef area(w, h):"), filters.UNDOES),
        (("w * w", "w*w"), filters.ONLY_BLANKS),
        (("    return", "\n    return"), filters.ONLY_BLANKS),
        (("w * w", "(w * h"), filters.BREAKS),
        (("    return", "    z = 0\n" * 30 + "    return"), filters.TOO_LARGE),
        (("absent", ""), filters.NO_CHANGE),
    ],
)
def test_a_harmful_or_idle_answer_is_dropped(after_typing, pair, objection):
    user, _ = after_typing(pair)
    assert user.offer() is None
    assert objection in user.reasons


def test_a_file_that_did_not_parse_may_stay_so(after_typing):
    user, _ = after_typing(("w * w", "w * h"), text=TEXT.replace("x, y", "(x, y"))
    assert user.offer().hunk.new == "h"


def test_a_rewrite_is_served_in_its_smallest_hunks_from_one_answer(after_typing):
    user, model = after_typing(("w * w", "w * h"), ("w + w", "w + h"), ("x, y", "x,  y"))
    first = user.offer()
    user.session.accept(first)
    second = user.offer()
    assert [each.hunk for each in (first, second)] == [((1, 12), "w", "h"), ((2, 12), "w", "h")]
    assert [query.is_speculative for query in model.queries].count(False) == 1


def test_hunks_that_only_parse_together_are_one(after_typing):
    user, _ = after_typing(("w * w", "abs(w * w)"))
    assert user.offer().hunk[1:] == ("w * w", "abs(w * w)")


def test_an_edit_stays_while_the_user_types_along(after_typing):
    user, model = after_typing(("x, y\n", "x, y, h * h\n"))
    assert user.offer().hunk.new == ", h * h"
    user.type("x, y\n", "x, y, h\n")
    assert user.offer().hunk == ((3, 18), "", " * h")
    assert [query.is_speculative for query in model.queries].count(False) == 1
    user.type("y, h\n", "y, h - 1\n")
    assert user.offer() is None


def test_what_follows_an_edit_is_fetched_while_it_shows(after_typing):
    user, model = after_typing(("h\n    y = w + w", "h\n    y = w + h"), ("w * w", "w * h"))
    first = user.offer()
    user.runner.run(asyncio.wait_for(model.has_speculated.wait(), 60))
    assert "    x = w * h\n" in next(query for query in model.queries if query.is_speculative).lines
    user.session.accept(first)
    assert user.offer().hunk == ((2, 12), "w", "h")
    assert [query.is_speculative for query in model.queries].count(False) == 1


def test_a_rejected_edit_does_not_return(after_typing):
    user, _ = after_typing(("w * w", "w * h"))
    user.predictor.rejected(user.offer().id)
    user.change(("def area", "import math\ndef area"))
    assert user.offer() is None
    assert predictor.REJECTED in user.reasons


def test_the_model_looks_once_at_the_likeliest_other_place(user_of):
    model = ScriptedModel(replacing(("check(limit)", "check(limit, 0)")), window_lines=3)
    filler = "x = 1\n" * 20
    user = user_of({"a.py": f"print(1)\n{filler}check(limit)\n{filler}show(limit)\n"}, model)
    user.change(("print(1)", "print(limit)"))
    assert user.offer().hunk == ((21, 11), "", ", 0")
    model.edit, model.queries = replacing(), []
    user.change(("print(limit)", "print(limit + 1)"))
    assert user.offer() is None
    assert [query.cursor.line for query in model.queries if not query.is_speculative] == [0, 21]


def test_an_answer_that_an_edit_overtakes_is_dropped(after_typing):
    user, model = after_typing()

    def edit(text):
        user.change(("def area", "import math\ndef area"))
        return text.replace("w * w", "w * h")

    model.edit = edit
    assert (user.offer(), user.reasons) == (None, predictor.OUTDATED)
