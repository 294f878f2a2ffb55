"""How recorded answers are labelled and counted. The scenarios here are invented."""

import pytest

from bench.quality.edit_answers import MALFORMED, Recording, Scenario, outcome, score
from kogd_lsp.next_edit import filters

HEAD, BODY = "def area(w, h):\n", "    return w * w\n"
SCENARIO = f"""file: a.py
-- buffer.txt --
{HEAD}{BODY}-- history --
<|file|> a.py
<|old|>
def area(w):
<|new|>
{HEAD}-- expected --
{HEAD}    return w * h
"""
ZETA = f"<[fim-prefix]><filename>a.py\n<<<<<<< CURRENT\n{HEAD}<|user_cursor|>{BODY}=======\n<[fim-middle]>"
SWEEP = f"<|file_sep|>current/a.py:1:2\n{HEAD}<|cursor|>{BODY}<|file_sep|>updated/a.py:1:2\n{HEAD}"
CASES = [
    (ZETA, f"{HEAD}    return w * h<|user_cursor|>\n", ("right", "right", "")),
    (SWEEP, "    return w * h\n", ("right", "right", "")),
    (SWEEP, BODY, ("no edit", "no edit", filters.NO_CHANGE)),
    (SWEEP, "    return w + h\n", ("wrong", "wrong", "")),
    (SWEEP, "    return w * (h\n", ("wrong", "no edit", filters.BREAKS)),
    (SWEEP, "    return w*w\n", ("wrong", "no edit", filters.ONLY_BLANKS)),
    (ZETA, f"def area(w):\n{BODY}", ("wrong", "no edit", filters.UNDOES)),
    (ZETA, f"{HEAD}=======\n{BODY}", ("wrong", "no edit", MALFORMED)),
]


def outcome_of(prompt, text):
    return outcome(Scenario("area", SCENARIO, {"model": [Recording(prompt, text)]}), "model")


@pytest.mark.parametrize(("prompt", "text", "expected"), CASES)
def test_an_answer_is_labelled_as_written_and_as_shown(prompt, text, expected):
    result = outcome_of(prompt, text)
    assert (result.written, result.shown, result.reason) == expected


def test_the_counts():
    counts = score([outcome_of(prompt, text) for prompt, text, _ in CASES])
    assert [counts[name] for name in ("right", "right_kept", "wrong", "wrong_stopped")] == [2, 2, 5, 4]
