"""Which answers are taken, and which are refused."""

import pytest

from kogd_comm.wire.messages import Failed
from kogd_lsp.refactor.errors import RefusalError
from tests.lsp.refactor.harness import PATIENCE_S, fenced, rewrite

OLD = "def f(a):\n    a += 1\n    return a\n"
NEW = "def f(a):\n    return a + 1\n"
FILE = f"def g():\n    return 0\n\n\n‸{OLD}"
KEY = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.mark.parametrize(
    "answer",
    [
        NEW,
        f"\n{NEW}\n\n",
        f"```python\n{NEW}```",
        f"Sure: ```python\n{NEW}```\nDone, with `code`.",
        f"~~~\n{NEW}~~~",
        f"````py\n{NEW}````\n".replace("\n", "\r\n"),
        "1. Like this:\n   ```python\n   def f(a):\n       return a + 1\n   ```",
        f"Before:\n```python\n{OLD}```\nAfter:\n```python\n{NEW}```",
        f"```python\n# Before\n{OLD}\n{NEW}```",
        f"Run\n```bash\npip install x\n```\nthen\n```python\n{NEW}```\nUse it:\n```python\nf(1",
        f"<think>\n```\ndef f(): 1\n```\n</think>\n{NEW}",
        f"def g():\n    return 0\n\n{NEW}\nif __name__ == '__main__':\n    print(f(1))",
        f"{NEW}\nresult = f(1)\nprint(result)",
        f"Here is the new function:\n\n{NEW}\nIt now adds one, and returns at once.",
    ],
)
def test_code_is_found_fenced_among_prose_or_bare(model, answer):
    model.says = answer
    assert rewrite(model, "a.py", FILE)[0] == FILE.replace(f"‸{OLD}", NEW)


def test_imports_may_come_in_a_block_of_their_own(model):
    new = NEW.replace("1", "os.R_OK")
    model.says = f"First\n```\nimport os\n```\nthen\n```\n{new}```"
    assert rewrite(model, "a.py", f"‸{OLD}")[0] == f"import os\n\n\n{new}"


def test_a_helper_in_a_block_of_its_own_is_not_taken_for_the_rewrite(model):
    helper, user = "def one():\n    return 1\n", "def f(a):\n    return a + one()\n"
    model.says = f"```\n{helper}```\nand then\n```\n{user}```"
    assert rewrite(model, "a.py", f"‸{OLD}")[0] == f"{helper}\n\n{user}"


def test_a_fence_in_a_docstring_does_not_end_the_code(model):
    text = 'def f():\n    """Use:\n\n```\nf()\n```\n    """\n    return 1\n'
    model.replaces("1", "2")
    assert rewrite(model, "a.py", f"‸{text}")[0] == text.replace("1", "2")


def test_the_generation_stops_at_the_closing_fence(model):
    model.says, model.reason = f"```python\n{NEW}```", None
    assert rewrite(model, "a.py", f"‸{OLD}")[0] == NEW
    assert model.was_cancelled.wait(PATIENCE_S)


@pytest.mark.parametrize(("answer", "reason"), [(NEW, "length"), (f"```\n{NEW}", "length"), (f"```\n{NEW}", "stop")])
def test_an_answer_that_is_cut_off_is_refused(model, answer, reason):
    model.says, model.reason = answer, reason
    with pytest.raises(RefusalError, match="cut off"):
        rewrite(model, "a.py", FILE)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("", "no code"),
        ("I cannot do that, sorry.", "does not parse"),
        ("def f(a):\n    return (a", "does not parse"),
        ("def f(a):\nreturn a", "does not parse"),
        ("def f(a):\n    if a:\n\treturn 1\n    return a", "does not parse"),
        ("def f(a):\n    a += 2\nreturn a", "outside the definition"),
        ("def f(a):\n    return '\0'", "does not parse"),
        ("a + 1", "no definition"),
        ("def g(a):\n    return a", "only g, which the file already has"),
        ("def one(a):\n    return 1\ndef two(a):\n    return 2", "none clearly"),
        ("def g():\n    return 5\ndef f(a):\n    return g()", "also defines g"),
        ("T = {}\nT.update(b=2)\ndef f(a):\n    return T", "outside the definition"),
        ("def f(a):\n    a += 2\n    # the other steps are the same as they were", "placeholder"),
        ("def f(a):\n    pass", "placeholder"),
        ("def f(a):\n    a += 2\n    ...", "placeholder"),
        ("def f(a):\n    return 'MASKED_7_SECRET'", "masked"),
        (Failed(error="too long", code="too_long"), "too long for the model's context"),
    ],
)
def test_a_bad_answer_is_refused(model, answer, words):
    model.says = answer
    with pytest.raises(RefusalError, match=words):
        rewrite(model, "a.py", FILE)


@pytest.mark.parametrize(
    "remark",
    [
        *("rest unchanged", "... rest of the code ...", "The rest of the function remains the same", "…"),
        *("keep the existing implementation", "(unchanged below)", "existing code continues..."),
        *("(existing code)", "existing logic here", "your code goes here", "same as before", "unchanged"),
        *("other methods remain unchanged", "omitted for brevity", "TODO: implement the rest", "rest as is"),
    ],
)
def test_placeholders_are_refused_unless_the_original_says_them(model, remark):
    model.says = fenced(f"function f() {{\n  a();\n  // {remark}\n}}")
    with pytest.raises(RefusalError, match="placeholder"):
        rewrite(model, "a.js", "‸function f() {\n  b();\n}\n")
    assert "a();" in rewrite(model, "a.js", f"‸function f() {{\n  b();\n  // {remark}\n}}\n")[0]


@pytest.mark.parametrize(
    "line", ["# skip the rest of the items", "# the input is left unchanged", "print('rest unchanged')", "a[...] = 1"]
)
def test_ordinary_words_are_no_placeholder(model, line):
    model.replaces("a += 1", f"{line}\n    a += 2")
    assert line in rewrite(model, "a.py", FILE)[0]


def test_a_class_may_lose_a_method_only_if_asked(model):
    text = "‸class A:\n    def f(self):\n        return 1\n\n    def g(self):\n        return 2\n\nA().g()\n"
    model.says = "class A:\n    def f(self):\n        return 1"
    with pytest.raises(RefusalError, match="leaves out g"):
        rewrite(model, "a.py", text)
    assert "def g" not in rewrite(model, "a.py", text, "remove what is unused")[0]


@pytest.mark.parametrize(("name", "text", "answer", "words"), [
    ("a.go", "package a\n‸func f() {\n}\n", "func f() {\n\tif {", "does not parse"),
    ("a.js", "const ‸f = () => 1, limit = 5;\n", "const f = () => 2;", "leaves out limit"),
    ("a.cpp", "‸int S::f() { return 1; }\n", "int f() { return 2; }", "f in place of S.f"),
    ("a.js", "‸function f() { return (; }\n", "function f() {}", "as it stands"),
])  # fmt: skip
def test_other_languages_are_checked_too(model, name, text, answer, words):
    model.says = answer
    with pytest.raises(RefusalError, match=words):
        rewrite(model, name, text)


def test_a_credential_is_never_sent_and_comes_back_as_it_was(model):
    text = f'TOKEN = "{KEY}"\n\n\ndef f():\n    password = "hunter2-Zq9!x"\n    return get("{KEY}", password, 1000)\n'
    marked = text.replace("def", "‸def")
    model.replaces("1000", "2000")
    assert rewrite(model, "a.py", marked, f"keep {KEY}")[0] == text.replace("1000", "2000")
    assert "TOKEN" in repr(model.chats) and KEY not in repr(model.chats) and "hunter2" not in repr(model.chats)
    for mangled in ("os.environ", "MASKED_SECRET", "masked_1_secret", "MASKED_2_SECRET", "MASKED_1_SECRET2"):
        model.replaces("MASKED_1_SECRET", mangled)
        with pytest.raises(RefusalError, match="credential"):
            rewrite(model, "a.py", marked)


def test_the_context_is_shared_by_a_files_requests_and_comes_first(model):
    model.says = fenced
    rewrite(model, "a.py", f"import os\nLIMIT = 5\n\n‸def g():\n    return 0\n\n{OLD}‸")
    first, second = (repr(chat.turns) for chat in model.chats)
    shared = first[: next(index for index, pair in enumerate(zip(first, second, strict=False)) if len(set(pair)) > 1)]
    assert all(part in shared for part in ("import os", "LIMIT = 5", "def f(a)"))


def test_a_definition_too_long_for_the_context_is_not_sent(model):
    model.context_bytes = 4000
    with pytest.raises(RefusalError, match="too long for the model's context"):
        rewrite(model, "a.py", "‸def f():\n" + "    print(1)\n" * 200)
    assert not model.chats
