"""What is offered with no model. In a text, «old|new» is an edit of the user's, and ⟦old|new⟧ one that must follow."""

import re

import pytest

TYPED, FOLLOWS = (re.compile(f"{opening}([^|]*)\\|([^{closing}]*){closing}") for opening, closing in ("«»", "⟦⟧"))

RENAMES = {
    "local": {
        "a.py": "def f(«a|size»):\n    b = ⟦a|size⟧.a + len('a')  # a\n    return ⟦a|size⟧\ndef g(a):\n    return a\n"
    },
    "shadowed": {"a.js": "function f(«n|count») {\n  [1].map((n) => n + 1);\n  return ⟦n|count⟧;\n}\n"},
    "shorthand": {"a.js": "function f(«n|count») {\n  return { ⟦n|n: count⟧ };\n}\n"},
    "field": {
        "a.py": "class A:\n    def __init__(self):\n        self.«x|y» = 0\n"
        "    def f(self, x):\n        return self.⟦x|y⟧ + x\n"
    },
    "keyword argument": {
        "a.py": "def area(«w|width»):\n    return ⟦w|width⟧\n",
        "b.py": "from a import area\narea(⟦w|width⟧=1)\ndict(w=1)\n",
    },
    "other files": {
        "shop/cart.py": "def «total|grand_total»(items):\n    return sum(items)\nprint(⟦total|grand_total⟧([]))\n",
        "shop/pay.py": "from shop.cart import ⟦total|grand_total⟧\ndue = ⟦total|grand_total⟧([1])\n",
        "main.py": "from shop import cart\nprint(cart.⟦total|grand_total⟧([2]))\n",
        "other.py": "def total():\n    return total\n",
    },
    "typescript": {
        "a.ts": "export function «load|fetchUser»(id: number) {\n  return id;\n}\n",
        "b.ts": 'import { ⟦load|fetchUser⟧ } from "./a";\n⟦load|fetchUser⟧(1);\n',
    },
    "go": {
        "a.go": "package p\n\nfunc «sum|add»(a int) int {\n\treturn a\n}\n",
        "b.go": "package p\n\nfunc g() int {\n\treturn ⟦sum|add⟧(1)\n}\n",
    },
    "rust": {"a.rs": "fn f() -> i32 {\n    let «x|y» = 1;\n    let x = ⟦x|y⟧ + 1;\n    x\n}\n"},
    "java": {"A.java": "class A {\n  int «n|size»;\n  int f(int n) {\n    return this.⟦n|size⟧ + n;\n  }\n}\n"},
    "c": {"a.c": "int f(int «n|size») {\n  return ⟦n|size⟧ * 2;\n}\n"},
    "php": {"a.php": "<?php\nfunction f($«n|size») {\n  return $⟦n|size⟧ * 2;\n}\n"},
    "alias": {"a.py": "import numpy as «np|npy»\nprint(⟦np|npy⟧.pi)\n"},
    "with a new annotation": {"a.py": "def f(«a|size: int»):\n    return ⟦a|size⟧\n"},
    "of a use": {"a.py": "def f(a, b):\n    print(«a|b»)\n    return a\n"},
    "to a name in use": {"a.py": "def f(«a|b»):\n    b = 1\n    return a + b\n"},
    "to a name in use in another file": {
        "a.py": "def «f|g»():\n    pass\n",
        "b.py": "from a import f\ndef h(g):\n    return f()\n",
        "c.py": "import a\ng = a.⟦f|g⟧()\n",
    },
    "before two other edits": {"a.py": "«a|b» = 0\nx = «1|2»\ny = «3|4»\nprint(⟦a|b⟧)\n"},
    "before three other edits": {"a.py": "«a|b» = 0\nx = «1|2»\ny = «3|4»\nz = «5|6»\nprint(a)\n"},
    "to a keyword": {"a.js": "function f() {\n  let «a|class» = 1;\n  return a;\n}\n"},
    "of an import": {"a.py": "from typing import «Any|Never»\nx: Any = 1\n"},
    "of an import above another": {"a.py": "from a import «b|c»\nfrom d import e\nb()\n"},
    "to a private name": {"a.py": "def «f|_f»():\n    pass\nf()\n"},
    "to a private name, and of one use": {"a.py": "def «f|_f»():\n    pass\n«f|_f»()\nx = ⟦f|_f⟧\n"},
    "with another value": {"a.py": "def f():\n    «a = g|b = h»()\n    return a\n"},
    "of a copied function": {"a.py": "def «f|g»(n):\n    return f(n)\ndef f(n):\n    return f(n)\nf(1)\n"},
    "of a copied line": {"a.py": "def f():\n    «x|y» = 0\n    x = 0\n    return x\n"},
    "of a copied field": {"a.py": "class A:\n    def f(self):\n        self.«x|y» = 0\n        self.x = 0\n"},
    "of a copied declaration": {"a.rs": "fn f() -> i32 {\n    let x = 0;\n    let «x|y» = 0;\n    x\n}\n"},
    "of a variable that is reset": {"a.py": "def f():\n    «x|y» = 0\n    g(⟦x|y⟧)\n    ⟦x|y⟧ = 0\n"},
    "in a comment": {"a.py": "def f(a):\n    # «a|b»\n    return a\n"},
    "whose old name returns": {"a.py": "def f(x):\n    «a|b» = 1\n    print(x)\n«|    a = 2\n»    return a\n"},
}
PARAMETERS = {
    "removed": {
        "a.py": "def f(a«, b|», c):\n    return a\nf(1, ⟦2, |⟧3)\nf(1, c=3⟦, b=2|⟧)\n",
        "b.py": "from a import f\nf(4, ⟦g(5, 6), |⟧7)\n",
    },
    "reordered": {"a.py": "def f(«a, b|b, a»):\n    return a - b\nf(⟦1, 2|2, 1⟧)\nf(a=1, b=2)\n"},
    "method": {
        "a.py": "class A:\n    def f(self, a«, b|»):\n        pass\n    def g(self):\n        self.f(1⟦, 2|⟧)\n"
    },
    "constructor": {"a.py": "class A:\n    def __init__(self, «a, |»b):\n        pass\nA(⟦1, |⟧2)\n"},
    "over several lines": {
        "a.py": "def f(\n    a,\n«    b,\n|»    c,\n):\n    pass\nf(\n    1,\n⟦    2,\n|⟧    3,\n)\n"
    },
    "typescript": {"a.ts": "function f(«a: number, b: string|b: string, a: number») {}\nf(⟦1, 'x'|'x', 1⟧);\n"},
    "java": {"A.java": "class A {\n  void f(int a«, int b|») {}\n  void g() {\n    f(1⟦, 2|⟧);\n  }\n}\n"},
    "c": {"a.c": "int f(«int a, |»int b) { return b; }\nint g(void) { return f(⟦1, |⟧2); }\n"},
    "rust": {"a.rs": "fn f(a: i32«, b: i32|») {}\nfn g() {\n    f(1⟦, 2|⟧);\n}\n"},
    "splat": {"a.py": "def f(a«, b|»):\n    pass\nf(*x, 2)\n"},
    "added": {"a.py": "def f(a«|, b»):\n    pass\nf(1)\n"},
    "a namesake": {"a.py": "def f(a«, b|»):\n    pass\n", "b.py": "def f(a, b):\n    pass\nf(1, 2)\n"},
}
REPEATS = {
    "call": {"a.py": "«print|log»('a')\n«print|log»('b')\nx = print\n⟦print|log⟧('c')\n# print('d')\n"},
    "argument": {
        "a.py": "get(a«|, timeout=5»)\nget(b«|, timeout=5»)\nput(c)\nget(d⟦|, timeout=5⟧)\nget(e, timeout=5)\n"
    },
    "wrapped": {"a.js": "«|await »db.get(1);\n«|await »db.get(2);\n⟦|await ⟧db.get(3);\nawait db.get(4);\n"},
    "removed line": {"a.py": "a = 1\n«debug()\n|»b = 2\n«debug()\n|»c = 3\n⟦debug()\n|⟧d = 4\n"},
    "no grammar": {"a.yaml": "a:\n  on: «yes|true»\nb:\n  on: «yes|true»\nc:\n  on: ⟦yes|true⟧\n  note: yes\n"},
    "begun in the middle": {"a.py": "⟦print|log⟧(1)\n«print|log»(2)\n«print|log»(3)\n⟦print|log⟧(4)\n"},
    "far from those left": {"a.py": "print(1)\n«print|log»(2)\n«print|log»(3)\n" + "x = 1\n" * 30 + "print(4)\n"},
    "at the new name's source": {"a.py": "f(«a|b», 1)\ng(«a|b», 2)\nb = h(a, 3)\n"},
    "of a type, twice": {"a.py": "def f(self)«| -> str»: ...\ndef g(self)«| -> str»: ...\ndef h(self): ...\n"},
    "of a type, three times": {"a.py": "def f(a«|: int»): ...\n" * 3 + "def f(a⟦|: int⟧): ...\n"},
    "before another edit": {"a.py": "«print|log»(1)\n«print|log»(2)\nx = «1|2»\nprint(3)\n"},
    "made once": {"a.py": "«print|log»('a')\nprint('b')\nprint('c')\n"},
    "that skips a place": {"a.py": "«print|log»('a')\nprint('b')\n«print|log»('c')\nprint('d')\n"},
    "with a counterexample": {"a.py": "«print|log»('a')\n«print|warn»('b')\n«print|log»('c')\nprint('d')\n"},
    "of a local name": {
        "a.py": "def f(o):\n    c = o.copy()\n    g(«o|c»)\n    g(«o|c»)\n    g(⟦o|c⟧)\ndef h(o):\n    g(o)\n"
    },
    "in a long string": {"a.py": '«print|log»(1)\n«print|log»(2)\n"""\nprint(3)\n"""\n⟦print|log⟧(4)\n'},
    "of await": {
        "a.js": "async function f() {\n  «|await »get(1);\n  «|await »get(2);\n  ⟦|await ⟧get(3);\n}\n"
        "function g() {\n  get(4);\n}\n"
    },
    "that renames": {
        "a.py": "def f(«n|size»):\n    pass\ndef g(«n|size»):\n    pass\ndef h(⟦n|size⟧):\n    return ⟦n|size⟧\n"
    },
    "of signs alone": {"a.py": "a = [1«|,»]\nb = [2«|,»]\nc = [3]\n"},
}
CASES = {
    f"{kind} {name}": files
    for kind, cases in (("rename", RENAMES), ("parameters", PARAMETERS), ("repeat", REPEATS))
    for name, files in cases.items()
}


def version(text, typed, followed):
    """`typed` counts the user's edits that have been made."""
    text = TYPED.sub(r"\2", text, count=typed) if typed else text
    return FOLLOWS.sub(r"\2" if followed else r"\1", TYPED.sub(r"\1", text))


def assert_offers_give_marked_text(user_of, files, line_end):
    user = user_of({name: version(text, 0, False).replace("\n", line_end) for name, text in files.items()})
    marked = next(iter(files.values()))
    for number in range(len(TYPED.findall(marked))):
        user.type(version(marked, number, False), version(marked, number + 1, False))
    user.accept_all()
    texts = {name: user.text(name).replace("\r\n", "\n") for name in files}
    assert texts == {name: version(text, len(text), True) for name, text in files.items()}, user.reasons


@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("files", CASES.values(), ids=CASES)
def test_accepting_every_offer_gives_the_marked_text(user_of, files, line_end):
    assert_offers_give_marked_text(user_of, files, line_end)


def test_a_name_that_is_renamed_twice_ends_up_the_same_everywhere(user_of):
    user = user_of({"a.py": "def f(a):\n    print(a)\n    return a\n"})
    user.type("f(a)", "f(b)")
    user.session.accept(user.offer())
    user.type("f(b)", "f(c)")
    user.accept_all()
    assert user.text() == "def f(c):\n    print(c)\n    return c\n"


def test_parameters_that_go_one_after_another_leave_the_right_arguments(user_of):
    user = user_of({"a.py": "def f(a, b, c):\n    pass\nf(1, 2, 3)\nf(4, 5, 6)\n"})
    user.type("a, b, c", "b, c")
    user.session.accept(user.offer())
    user.type("b, c", "b")
    user.accept_all()
    assert user.text() == "def f(b):\n    pass\nf(2)\nf(5)\n"


def test_a_call_beside_one_that_has_followed_is_still_in_the_first_order(user_of):
    user = user_of({"a.py": "def f(a, b, c):\n    pass\nf(1, 2, 3), f(4, 5, 6)\n"})
    user.type("a, b, c", "b, a, c")
    user.session.accept(user.offer())
    user.type("b, a, c", "b, c, a")
    user.accept_all()
    assert user.text() == "def f(b, c, a):\n    pass\nf(2, 3, 1), f(5, 6, 4)\n"


@pytest.mark.parametrize("count", [2, 10])
def test_undoing_a_new_order_and_its_calls_leaves_nothing_to_offer(user_of, count):
    user = user_of({"a.py": "def f(a, b):\n    pass\n" + "".join(f"f({each}, x)\n" for each in range(count))})
    user.type("a, b", "b, a")
    assert user.accept_all() == count
    for each in reversed(range(count)):
        user.change((f"f(x, {each})", f"f({each}, x)"))
    user.change(("b, a", "a, b"))
    assert user.offer() is None


def test_a_use_that_the_user_has_changed_is_left_alone(user_of):
    user = user_of({"a.py": "def f(a):\n    print(a)\n    return a\n"})
    user.type("f(a)", "f(b)")
    user.type("print(a)", "print(0)")
    assert user.accept_all() == 1
    assert user.text() == "def f(b):\n    print(0)\n    return b\n"


def test_undoing_an_accepted_edit_does_not_bring_it_back(user_of):
    user = user_of({"a.py": "def f(a):\n    print(a)\n    return a\n"})
    user.type("f(a)", "f(b)")
    user.session.accept(user.offer())
    user.change(("print(b)", "print(a)"))
    user.accept_all()
    assert user.text() == "def f(b):\n    print(a)\n    return b\n"


def test_undoing_a_repeated_change_is_no_change_to_repeat(user_of):
    user = user_of({"a.py": "log(0)\nprint(1)\nprint(2)\nprint(3)\nprint(4)\n"})
    user.type("print(1)", "log(1)")
    user.type("print(2)", "log(2)")
    assert user.accept_all() == 2
    for number in (4, 3, 2, 1):
        user.change((f"log({number})", f"print({number})"))
        assert user.offer() is None


def test_a_change_made_twice_in_one_file_is_offered_in_the_next_that_is_visited(user_of):
    user = user_of({"a.py": "print(1)\nprint(2)\n", "b.py": "x = 1\nprint(3)\n"})
    user.type("print(1)", "log(1)")
    user.type("print(2)", "log(2)")
    assert user.offer() is None
    user.go_to("b.py")
    user.accept_all()
    assert user.text() == "x = 1\nlog(3)\n"


def test_a_change_made_upwards_goes_on_upwards(user_of):
    user = user_of({"a.py": "print(1)\nprint(2)\nprint(3)\nprint(4)\n"})
    user.type("print(4)", "log(4)")
    user.type("print(3)", "log(3)")
    assert user.offer().hunk.start.line == 1
