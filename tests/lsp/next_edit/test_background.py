import gc
import itertools
import threading
from types import SimpleNamespace

import pytest

from kogd_lsp.next_edit import background
from kogd_lsp.next_edit.background import COMPLETIONS, LongSearch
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


def test_a_search_stands_still_while_a_completion_is_served(monkeypatch):
    monkeypatch.setattr(background, "_LONGEST_HOLD_S", 600)
    monkeypatch.setattr(background, "_SLICE_S", -1)
    events, is_held = [], threading.Event()
    sleep = background.time.sleep
    monkeypatch.setattr(background, "time", SimpleNamespace(**vars(background.time)))
    background.time.sleep = lambda span_s: (span_s == background._AFTER_KEY_S and is_held.set(), sleep(span_s))

    with COMPLETIONS.holding():
        search = LongSearch(lambda pause: (pause(), events.append("searched")))
        assert is_held.wait(60)
        events.append("completed")
    search.result(lambda: None)
    assert events == ["completed", "searched"]


def test_full_garbage_collections_wait_for_the_end_of_a_search():
    assert LongSearch(lambda _: gc.get_threshold()[2]).result(lambda: None) > 10**6


def test_a_search_that_takes_too_long_is_given_up_and_why_says_so(user_of, monkeypatch):
    monkeypatch.setattr(background, "MOST_SEARCH_S", 0)
    monkeypatch.setattr(background, "_SLICE_S", -1)
    user = user_of({"a.py": "def f():\n    pass\n", "b.py": "from a import f\n"})
    user.type("def f", "def g")
    assert (user.offer(), user.reasons) == (None, SEARCH_TOO_LONG)
