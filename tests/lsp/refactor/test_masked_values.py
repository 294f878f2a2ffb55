"""A refactor gives each masked value back as it was, or is refused."""

import pytest

from kogd_lsp.refactor.errors import RefusalError
from tests.lsp.refactor.harness import rewrite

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


def test_a_fill_gets_the_value_that_it_copies_from_its_surroundings(model):
    text = 'PASSWORD = "walnut"\nAPI_KEY = "harbour"\n\n\ndef f():\n    {}\n'
    model.replaces("pass", 'return connect("MASKED_2_SECRET")')
    assert rewrite(model, "a.py", text.format("‸pass"), None)[0] == text.format('return connect("harbour")')
    assert "harbour" not in repr(model.chats)


@pytest.mark.parametrize("second", ["def g():\n    ‸return 1\n", "def g():\n    ‸return 1‸\n"])
def test_a_made_up_placeholder_is_not_given_a_value_that_the_model_never_saw(model, second):
    model.replaces("1", '"MASKED_1_SECRET"')
    with pytest.raises(RefusalError, match="makes up"):
        rewrite(model, "a.py", f'def f():\n    log_in(password="walnut")\n\n\n{second}')


def test_a_copy_of_a_value_that_is_named_elsewhere_in_the_file_is_masked(model):
    text = 'def f():\n    password = "Rk4mZp8xQw"\n\n\ndef g():\n    return connect("Rk4mZp8xQw", 1000)\n'
    model.replaces("1000", "2000")
    assert rewrite(model, "a.py", text.replace("return", "‸return"))[0] == text.replace("1000", "2000")
    assert "Rk4mZp8xQw" not in repr(model.chats)
