"""What a model without infill is shown of the code below the cursor. ‸ marks the cursor."""

import pytest

from kogd.prompts.hoisting import hoist_definitions


def shown(marked, room_characters=2000):
    before, suffix = marked.split("‸")
    *lines, typed = before.split("\n")
    return "".join(hoist_definitions([f"{line}\n" for line in lines], typed, suffix, room_characters)) + typed


def test_definitions_go_before_the_one_being_written_with_their_decorators():
    above, own = "import os\n\n\n", "# Main.\n@command\ndef main(\n    a,\n):\n    if a:\n        b = "
    helper = "@cache\ndef helper():\n    return 1\n\n\nLIMIT = 3\n\n\n"
    below = f"\n    return b\n\n\n{helper}if __name__ == '__main__':\n    main()\nresult = main()\nprint(result)\n"
    assert shown(f"{above}{own}‸{below}") == above + helper + own


def test_members_stay_inside_their_class():
    head, own = "class A:\n    size = 1\n\n", "    def first(self):\n        "
    member, other = "    def second(self):\n        return 2\n\n", "class B:\n    def third(self): ...\n\n\n"
    assert shown(f"{head}{own}‸\n\n{member}\n{other}") == other + head + member + own


@pytest.mark.parametrize(
    ("own", "rest", "helper"),
    [
        ("func A() int {\n\t", "}\n", "func (s *S) b() int {\n\treturn 1\n}\n"),
        ("pub fn a() {\n    ", "}\n", "#[inline]\npub(crate) fn b<T>(t: T) -> T {\n    t\n}\n"),
        ("int a(void)\n{\n    ", "}\n", "static char *b(int x)\n{\n    return 0;\n}\n"),
        ("/**\n * A.\n */\nfunction a() {\n  ", "}\n", "export const b = (x) => {\n  return x;\n};\n"),
        ("local function a()\n  ", "end\n", "local function b()\n  return 1\nend\n"),
    ],
)
def test_other_languages(own, rest, helper):
    assert shown(f"{own}‸\n{rest}\n{helper}") == f"{helper}\n\n{own}"


def test_a_java_method():
    own, helper = "    int a() {\n        ", "    private static int b(int x) {\n        return x;\n    }\n"
    assert shown(f"class A {{\n{own}‸\n    }}\n\n{helper}}}\n") == f"class A {{\n{helper}\n{own}"


def test_the_rest_of_the_body_is_never_shown():
    own = "def f(items):\n    total = "
    assert (
        shown(f"{own}‸\n    for item in items:\n        print(item)\n    log(a,\n        b)\n    return total\n") == own
    )


def test_a_long_or_cut_off_definition_leaves_nothing_open():
    docstring = '    """Long.\n\n' + "    Words.\n" * 30 + '    """\n'
    text = shown(f"def f():\n    ‸\n\ndef g():\n{docstring}    x = 1\n    y = 2\n\ndef h():\n    a = 1\n    b = [\n")
    assert text == f"def g():\n{docstring}\n\ndef h():\n    a = 1\n\n\ndef f():\n    "
    text = shown("void f() {\n  ‸\n}\nvoid g() {\n" + "  step();\n" * 50 + "}\n")
    assert text == "void g() {\n" + "  step();\n" * 11 + "}\n\n\nvoid f() {\n  "


def test_no_cut_or_insertion_splits_a_statement():
    own = "try:\n    import a\n\nexcept ImportError:\n    def f():\n        "
    guarded = "def g():\n    a = 1\n    try:\n        b()\n    finally:\n" + "        c()\n" * 30
    decorated = "class H:\n    a = 1\n    @property\n    def b(self):\n" + "        c()\n" * 30
    assert shown(f"{own}‸\n{guarded}{decorated}") == f"def g():\n    a = 1\n\n\nclass H:\n    a = 1\n\n\n{own}"


def test_the_nearest_definitions_get_the_room():
    below = "".join(f"def g{number}():\n    pass\n\n\n" for number in range(9))
    assert shown(f"def f():\n    ‸\n\n\n{below}", room_characters=50) == below[:42] + "def f():\n    "


def test_writing_a_function_only_ever_appends():
    above, below = "import os\n\n\n", "\n\n\ndef helper():\n    return 1\n"
    own = "def f(a):\n    for b in a:\n        if b:\n            print(b)\n\n    return helper()"
    for length in range(len(own) + 1):
        if not own[:length].endswith("\n"):  # an editor indents a new line at once
            assert shown(f"{above}{own[:length]}‸{below}") == f"{above}{below.lstrip()}\n\n{own[:length]}"
