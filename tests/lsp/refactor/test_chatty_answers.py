"""Answers that say more than was asked, or less: echoes of the file, several blocks, and parts that went missing."""

import pytest

from kogd_lsp.refactor.errors import RefusalError
from tests.lsp.refactor.harness import CURSOR, fenced, rewrite

KEY = "ghp_" + "a1B2c3D4e5F6" * 3
TWINS = "class A:\n    def ‸run(self):\n        return 1\n\n\nclass B:\n    def run(self):\n        return launch()\n"
MODULE = (
    '"""Doc."""\nimport logging\ntry:\n    import ujson\nexcept ImportError:\n    ujson = None\nlogging.disable()\n\n'
    'class A:\n    """Own."""\n\n    def ‸f(self):\n        return 1\n\n# ... and so on\n'
)
METHOD = "class A:\n    def g(self):\n        return 0\n\n    def ‸f(self):\n        return 1\n"


def blocks(*codes):
    return "\n".join(map(fenced, codes))


def unmarked(text):
    return text.replace(CURSOR, "")


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "instruction"),
    [
        ("a.py", MODULE, "return 1", "return 2", "return 2"),
        ("a.py", TWINS, "def run", "def go", "rename it to go"),
        ("a.py", TWINS, "def run", "def go", "give it a better name"),
        ("a.py", "def f():\n    def ‸g():\n        return 1\n    return g\n", "1", "2", "return 2"),
        ("a.cpp", "int ‸f(int a) { return 1; }\nint f(char a) { return 2; }\n", "f(int", "g(int", "rename it to g"),
    ],
)
def test_the_whole_file_may_come_back(model, name, text, old, new, instruction):
    model.says = fenced(wanted := unmarked(text).replace(old, new, 1))
    assert rewrite(model, name, text, instruction)[0] == wanted


def test_another_definition_never_takes_its_place(model):
    model.says = fenced(unmarked(TWINS).replace("launch()", "launch(2)"))
    assert rewrite(model, "a.py", TWINS)[0] == unmarked(TWINS)
    text = "class A:\n    def ‸run(self):\n        return 1\n\ndef caller(a):\n    return a.run()\n"
    model.says = fenced(unmarked(text).replace("run", "go"))
    assert rewrite(model, "a.py", text, "name it well")[0] == unmarked(text).replace("def run", "def go")


@pytest.mark.parametrize(
    "answer",
    [
        blocks("class A:\n    # ... other methods ...\n\n    def f(self):\n        return 2"),
        blocks("class A:\n    ...\n\n    def f(self):\n        return 2\n\n    # rest of the class unchanged"),
        blocks("def f(self):", "return 1", "def f(self):\n    return 2"),
        blocks("def f(self):\n    return 2\n\nfor each in range(3):\n    print(A().f())"),
        "Sure! Here's `f` (now simpler):\n\ndef f(self):\n    return 2\n\n**Changes:**\n- it returns 2",
        "```python\ndef f(self):\n    return 2```",
    ],
)
def test_what_stands_round_the_definition_is_passed_over(model, answer):
    model.says = answer
    assert rewrite(model, "a.py", METHOD)[0] == unmarked(METHOD).replace("1", "2")


def test_a_placeholder_just_outside_a_python_body_is_still_refused(model):
    model.says = fenced("class A:\n    def f(self):\n        a = 2\n    # rest unchanged")
    with pytest.raises(RefusalError, match="placeholder"):
        rewrite(model, "a.py", METHOD)


def test_an_example_after_unchanged_code_changes_nothing(model):
    model.says = lambda code: blocks(code, "print(A().f())")
    assert rewrite(model, "a.py", METHOD)[0] == unmarked(METHOD)


def test_bare_code_may_have_a_fence_in_its_docstring(model):
    model.says = 'def f():\n    """Use:\n\n    ```python\n    f()\n    ```\n    """\n    return 1\n'
    assert rewrite(model, "a.py", "‸def f():\n    return 1\n", "document it")[0] == model.says


ROOT, USER = "def root(a):\n    return math.sqrt(a)\n", "def f(a):\n    return root(a)\n"


@pytest.mark.parametrize(
    "answer",
    [
        blocks(USER, ROOT, "import math", ">>> f(4)\n2.0", "from a import f\nprint(f(4))"),
        blocks(USER, f"import math\n{ROOT}{USER}", USER),
    ],
)
def test_what_the_code_needs_may_come_in_later_blocks(model, answer):
    model.says = answer
    assert rewrite(model, "a.py", "‸def f(a):\n    return a**0.5\n")[0] == f"import math\n\n\n{ROOT}\n\n{USER}"


def test_a_helper_that_is_cut_off_refuses_the_rewrite(model):
    model.says, model.reason = fenced(USER) + "\n```\ndef root(a):\n    b = a", "length"
    with pytest.raises(RefusalError, match="cut off"):
        rewrite(model, "a.py", "‸def f(a):\n    return a**0.5\n")


# The file, the answer, and the replacements that must be all that happens.
ADDITIONS = {
    "a named import that the file has": (
        "a.tsx",
        'import React, { a } from "react";\n\nconst ‸f = () => 1;\n',
        'import { a, b } from "react";\nconst f = () => b(a);',
        {"=> 1": "=> b(a)", '"react";': '"react";\nimport { b } from "react";'},
    ),
    "a default import that the file has": (
        "a.js",
        'import fs from "node:fs";\n\nconst ‸f = () => 1;\n',
        'import fs, { b } from "fs";\nconst f = () => b;',
        {"=> 1": "=> b", 'fs";': 'fs";\nimport { b } from "fs";'},
    ),
    "only the default import is new": (
        "a.js",
        'import { a } from "x";\n\nconst ‸f = () => 1;\n',
        'import X, { a } from "x";\nconst f = () => X;',
        {"=> 1": "=> X", '"x";': '"x";\nimport X from "x";'},
    ),
    "a nested use": (
        "a.rs",
        "use std::{collections::{A, B}, io::{self}};\n\nfn ‸f() { 1 }\n",
        "use std::collections::A;\nuse std::io;\nfn f() { A }",
        {"1": "A"},
    ),
    "an import for the example alone": (
        "a.go",
        "package a\n\nfunc ‸F() int { return 1 }\n",
        'package main\n\nimport "fmt"\n\nfunc F() int { return 2 }\n\nfunc main() { fmt.Println(F()) }',
        {"1": "2"},
    ),
    "a prototype": (
        "a.c",
        "int g(void) { return 3; }\nint ‸f(void) { return 1; }\n",
        "int g(void);\nint f(void) { return g(); }",
        {"1": "g()"},
    ),
    "a constant that was shown masked": (
        "a.py",
        f'TOKEN = "{KEY}"\n\ndef ‸f():\n    return None\n',
        'TOKEN = "MASKED_1_SECRET"\n\ndef f():\n    return TOKEN',
        {"None": "TOKEN"},
    ),
    "a constant made from a later one": (
        "a.py",
        "def ‸f():\n    return 1\n\nBASE = 2\n",
        "LOW = BASE\nHIGH = LOW * 3\ndef f():\n    return HIGH",
        {"1": "HIGH", "= 2": "= 2\nLOW = BASE\nHIGH = LOW * 3"},
    ),
}


@pytest.mark.parametrize(("name", "text", "answer", "replacements"), ADDITIONS.values(), ids=ADDITIONS)
def test_additions_do_not_break_the_file(model, name, text, answer, replacements):
    model.says, wanted = fenced(answer), unmarked(text)
    for old, new in replacements.items():
        wanted = wanted.replace(old, new)
    assert rewrite(model, name, text)[0] == wanted


def test_an_import_may_not_take_a_name_from_the_rest_of_the_file(model):
    model.says = "import datetime\ndef f():\n    return datetime.date.today()"
    with pytest.raises(RefusalError, match="imports datetime"):
        rewrite(model, "a.py", "from datetime import datetime\n\n‸def f():\n    return 1\n")


@pytest.mark.parametrize(
    ("name", "text", "answer", "instruction"),
    [
        (
            "a.py",
            'class A:\n    def ‸f(self):\n        return 1, """\n        a\n        """\n',
            'def f(self):\n    return 2, """\n    a\n    """',
            "return 2",
        ),
        (
            "a.js",
            "class A {\n  ‸f() {\n    return 1 + `\na`;\n  }\n}\n",
            "class A {\n  f() {\n    return 2 + `\n  a`;\n  }\n}",
            "return 2",
        ),
        ("a.py", '@on("a")\n@on("b")\ndef ‸f():\n    return 1\n', '@on("b")\ndef f():\n    return 2', "return 2"),
        ("a.py", '@app.get("/")\ndef ‸f():\n    return 1\n', "def f():\n    return 2", "get rid of the old number"),
        ("a.ts", "/** In cents. */\nfunction ‸f() { return 1; }\n", "// Updated\nfunction f() { return 2; }", "use 2"),
        (
            "a.py",
            'def ‸f():\n    """Total.\n\n    In cents, with tax.\n    """\n    return 1\n',
            'def f():\n    """Total."""\n    return 2',
            "return 2",
        ),
    ],
)
def test_strings_decorators_and_doc_comments_are_put_back(model, name, text, answer, instruction):
    model.says = fenced(answer)
    assert rewrite(model, name, text, instruction)[0] == unmarked(text).replace("1", "2")


def test_a_new_decorator_does_not_push_out_an_unrelated_one(model):
    model.says = "@cache\ndef f():\n    return 1\n"
    assert rewrite(model, "a.py", "@staticmethod\ndef ‸f():\n    return 1\n")[0] == f"@staticmethod\n{model.says}"


def test_a_method_is_never_lost_in_silence(model):
    text = "‸class A:\n    def f(self):\n        return 1\n    def g(self):\n        send(self.all)\n"
    model.says = "class A:\n    def f(self):\n        return self.h()\n    def h(self):\n        return 1"
    with pytest.raises(RefusalError, match="leaves out g"):
        rewrite(model, "a.py", text, "replace the number with a helper")
    with pytest.raises(RefusalError, match="leaves out g"):
        rewrite(model, "a.py", text, "remove the magic number")
    assert rewrite(model, "a.py", text, "remove what is unused")[1].notes == ["no longer has g"]
    model.replaces("def g", "def publish")
    assert "def publish" in rewrite(model, "a.py", text, "use clearer names")[0]


@pytest.mark.parametrize(
    "line",
    [
        "# Skip the header and read the rest of the file",
        "# The rest of the line is a comment",
        "# Sort, so that the order of lines is unchanged",
        "# Other cases",
        "# Add the rest",
        "a = b  # unchanged",
    ],
)
def test_comments_that_only_sound_like_placeholders(model, line):
    model.says = f"def f():\n    {line}\n    return 2\n"
    assert rewrite(model, "a.py", "‸def f():\n    return 1\n")[0] == model.says
