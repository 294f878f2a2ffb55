"""Changes that are no typing start no predictions, and excluded files and credentials stay out of them."""

import pytest

from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit import filters, tracker
from tests.lsp.next_edit.editing import ScriptedModel

FUNCTION = "def f(a):\n    print(a)\n    print(a + 1)\n    print(a + 2)\n    return a\n"
TOKEN = "ghp_" + "x7Kq2LmN9pR4sT6vW8yZ1bC3dF5gH0jA2eU4"
EXCLUSION = {".kogd.toml": 'exclude = ["private.py"]\n'}
BULK_CHANGES = {
    "paste": [("f(a)", "f(b)"), ("    return a\n", "    x = 1\n" * 12 + "    return a\n")],
    "long paste": [("f(a):", "f(b):  # " + "words " * 100)],
    "formatter": [("f(a)", "f(b)"), ("    return a", "    return (a)")],
    "branch switch": [(FUNCTION, FUNCTION.replace("f(a)", "f(b)") + "x = 1\n" * 12)],
    "several cursors": [("print(a)", "log(a)"), ("print(a + 1)", "log(a + 1)")],
}


@pytest.mark.parametrize("changes", BULK_CHANGES.values(), ids=BULK_CHANGES)
def test_a_bulk_change_is_followed_by_silence_until_the_user_types(user_of, changes):
    model = ScriptedModel()
    user = user_of({"a.py": FUNCTION + "def g(n):\n    return n\n"}, model)
    user.change(*changes)
    assert (user.offer(), user.reasons, model.queries) == (None, tracker.BULK_CHANGE, [])
    user.type("g(n)", "g(m)")
    assert user.accept_all() == 1
    assert "def g(m):\n    return m\n" in user.text()


@pytest.mark.parametrize("is_open", [False, True])
def test_an_excluded_file_gets_no_edit(user_of, is_open):
    use = "from a import f\nf(1)\n"
    user = user_of({"a.py": FUNCTION, "b.py": use, "private.py": use, **EXCLUSION})
    if is_open:
        user.session.open(user.root / "private.py")
    user.type("def f", "def g")
    user.accept_all()
    assert (user.text("b.py"), user.text("private.py")) == ("from a import g\ng(1)\n", use)
    user.go_to("private.py")
    assert user.offer() is None


def test_edits_in_an_excluded_file_are_not_kept(user_of):
    model = ScriptedModel()
    files = {"private.py": "print(1)\nprint(2)\n", "a.py": "x = 1\nprint(3)\n", **EXCLUSION}
    user = user_of(files, model)
    user.type("print(1)", "hidden(1)")
    user.type("print(2)", "hidden(2)")
    user.go_to("a.py")
    user.type("x = 1", "x = 2")
    assert user.offer() is None
    assert model.queries and all(query.source is user.source for query in model.queries)
    assert {edit.path for query in model.queries for edit in query.history} == {"a.py"}


@pytest.mark.parametrize(("old", "new"), [("None", f'"{TOKEN}"'), (f'"{TOKEN}"', "None")], ids=["added", "removed"])
def test_the_model_sees_no_credential_in_the_text_or_the_history(user_of, old, new):
    model = ScriptedModel()
    user = user_of({"a.py": f"client = make({old})\nsize = 1\n"}, model)
    user.change((old, new))
    user.offer()
    user.type("size = 1", "size = 2")
    user.offer()
    assert len(model.queries) > 1
    assert not [query for query in model.queries if TOKEN[8:20] in repr((query.lines, query.history))]


def test_a_credential_is_not_copied_to_a_third_place(user_of):
    user = user_of({"a.py": "get(1)\nget(2)\nget(3)\n"})
    for number in "12":
        user.change((f"get({number})", f'get({number}, "{TOKEN}")'))
    assert user.offer() is None
    assert filters.HOLDS_CREDENTIAL in user.reasons


def test_a_model_may_edit_beside_a_credential_but_not_copy_it(user_of):
    model = ScriptedModel(lambda text: text.replace("size = 1", "size = 3"))
    user = user_of({"a.py": f'a = 1\nclient = make("{TOKEN}")\nsize = 1\n'}, model)
    user.type("a = 1", "a = 2")
    assert user.offer().hunk == (Position(2, 7), "1", "3")
    model.edit = lambda text: text.replace("size = 1\n", text.splitlines(keepends=True)[1])
    user.type("a = 2", "a = 4")
    assert user.offer() is None
    assert filters.HOLDS_CREDENTIAL in user.reasons


def test_a_file_past_the_limit_says_so(user_of):
    user = user_of({"a.py": FUNCTION})
    user.change(("return a\n", "return a\n" + "x = 1\n" * 100_000))
    user.type("f(a)", "f(b)")
    assert (user.offer(), user.reasons) == (None, "the file has over 512 KiB")


@pytest.mark.parametrize(("name", "is_shown"), [("b.py", True), ("ignored.py", False), ("rows.csv", False)])
def test_the_model_sees_another_files_edits_only_where_completion_would(user_of, name, is_shown):
    model = ScriptedModel()
    user = user_of({name: "x = 1\n", "a.py": "y = 1\n", ".git/HEAD": "", ".gitignore": "ignored.py\n"}, model)
    user.change(("x = 1", "x = 2"))
    user.go_to("a.py")
    user.change(("y = 1", "y = 2"))
    user.offer()
    assert [edit.path for edit in model.queries[0].history] == [name] * is_shown + ["a.py"]
