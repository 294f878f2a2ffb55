import itertools

import pytest

from kogd_lsp.next_edit import background
from kogd_lsp.next_edit.background import LongSearch
from kogd_lsp.next_edit.rules.symbols import SEARCH_TOO_LONG


def test_an_interrupted_search_goes_on_where_it_was():
    starts, may_end = itertools.count(1), []

    def work(pause):
        number = next(starts)
        while not may_end:
            pause()
        return number

    def keystroke():
        raise InterruptedError

    search = LongSearch(work)
    for _ in range(3):
        with pytest.raises(InterruptedError):
            search.result(keystroke)
    may_end.append(True)
    assert search.result(lambda: None) == 1


def test_a_search_that_takes_too_long_is_given_up_and_why_says_so(user_of, monkeypatch):
    monkeypatch.setattr(background, "MOST_SEARCH_S", 0)
    monkeypatch.setattr(background, "_SLICE_S", -1)
    user = user_of({"a.py": "def f():\n    pass\n", "b.py": "from a import f\n"})
    user.type("def f", "def g")
    assert (user.offer(), user.reasons) == (None, SEARCH_TOO_LONG)
