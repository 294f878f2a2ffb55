"""A refactor gives each masked value back as it was, or is refused."""

import pytest

from kogd_lsp.refactor.errors import RefusalError
from tests.refactor.harness import rewrite

BODIES = [
    'password = "it\'s $5 {each} \\\\ \\"one\\""',
    'password = (\n        "walnut"\n        "harbour"\n    )',
    'password = """\n        walnut\n          harbour\n    """',
    'password = f"Rk4mZp8xQw{user}"',
    "password = 48151623",
]


@pytest.mark.parametrize("body", BODIES)
def test_a_masked_value_comes_back_byte_for_byte(model, body):
    text = f"def f(user):\n    {body}\n    return log_in(user, password, 1000)\n"
    model.replaces("1000", "2000")
    assert rewrite(model, "a.py", "‸" + text)[0] == text.replace("1000", "2000")
    assert "MASKED_1_SECRET" in repr(model.chats)


def test_new_quotes_are_refused_only_where_they_would_change_the_value(model):
    text = 'def f():\n    password = "{}"\n    return password\n'
    model.replaces('"MASKED_1_SECRET"', "'MASKED_1_SECRET'")
    assert rewrite(model, "a.py", "‸" + text.format("walnut"))[0] == text.replace('"{}"', "'walnut'")
    with pytest.raises(RefusalError, match="credential"):
        rewrite(model, "a.py", "‸" + text.format("one'+'two"))
