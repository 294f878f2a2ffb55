import argparse
import ast
import random
import re
import sys
from pathlib import Path

import pytest

from kogd_lsp.context import excerpt, outline
from kogd_lsp.context.window import ContextWindow
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.languages import language_for, parsing
from kogd_lsp.privacy.masking.masker import mask_window

BUDGET_BYTES = 3000

# The top of a file, a member to repeat, the bottom, and how a far member should be shown.
FILES = {
    "py": (
        "import os\nfrom a import (\n    b,\n)\n\n\nclass Big(\n    Base,\n):\n",
        '    def f§(self, a):\n        text = """\nflush left\n"""\n        return a + §\n\n',
        "",
        "    def f§(self, a): ...\n",
    ),
    "js": (
        "import a from 'a';\n\n",
        "export const f§ = (a) => {\n  g(() => a);\n  return a + §;\n};\n\n",
        "",
        "export const f§ = (a) => { ... };\n",
    ),
    "ts": (
        "import a from 'a';\n\nexport class Big {\n",
        "  f§(a: number): number {\n    return a + §;\n  }\n\n",
        "}\n",
        "  f§(a: number): number { ... }\n",
    ),
    "tsx": (
        "import a from 'a';\n\n",
        "function F§() {\n  return <p>§</p>;\n}\n\n",
        "",
        "function F§() { ... }\n",
    ),
    "go": (
        'package a\n\nimport (\n\t"os"\n)\n\n',
        "func F§(a int) int {\n\treturn a + §\n}\n\n",
        "",
        "func F§(a int) int { ... }\n",
    ),
    "rs": (
        "use std::io;\n\nimpl Big {\n",
        "    fn f§(a: u8) -> u8 {\n        a + §\n    }\n\n",
        "}\n",
        "    fn f§(a: u8) -> u8 { ... }\n",
    ),
    "c": ("#include <a.h>\n\n", "int f§(int a)\n{\n    return a + §;\n}\n\n", "", "int f§(int a) { ... }\n"),
    "cpp": (
        "#include <a>\n\nclass Big\n{\n",
        "    int f§(int a) {\n        return a + §;\n    }\n\n",
        "};\n",
        "    int f§(int a) { ... }\n",
    ),
    "java": (
        "package a;\nimport b.C;\n\npublic class Big {\n",
        "    int f§(int a) {\n        return a + §;\n    }\n\n",
        "}\n",
        "    int f§(int a) { ... }\n",
    ),
    "lua": (
        'local a = require("a")\n\n',
        "function M.f§(a)\n  return a + §\nend\n\n",
        "",
        "function M.f§(a) ... end\n",
    ),
}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """What is found must not depend on the speed of the machine."""
    parse = parsing.parse
    monkeypatch.setattr(
        parsing, "parse", lambda language, source, deadline_s=1: parse(language, source, deadline_s * 10)
    )


class SourceFile:
    def __init__(self, path, text):
        self.document, self.window = Document(text), ContextWindow(language_for(path))


def long_file(extension, members):
    """The text, and the number of a line inside a member near its end."""
    top, member, bottom, _ = FILES[extension]
    above = top + "".join(member.replace("§", str(n)) for n in range(members))
    return above + member.replace("§", "0") * 40 + bottom, above.count("\n") + 1


def context_of(source, line, column=0, budget_bytes=BUDGET_BYTES):
    context = source.window.context(source.document, Position(line, column), budget_bytes)
    assert len(("".join(context.prefix) + context.typed + context.suffix).encode()) <= budget_bytes
    assert all(part.endswith("\n") for part in context.prefix)
    return context


def test_a_file_that_fits_is_sent_whole():
    text, line = long_file("py", 10)
    context = context_of(SourceFile("a.py", text), line, 8, budget_bytes=len(text))
    assert context.typed == " " * 8
    assert "".join(context.prefix) + context.typed + context.suffix == text


@pytest.mark.parametrize("members", [100, 4000])
@pytest.mark.parametrize("extension", FILES)
def test_a_long_file_keeps_imports_scopes_signatures_and_the_code_round_the_cursor(extension, members):
    top, member, _, signature = FILES[extension]
    text, line = long_file(extension, members)
    source = SourceFile(f"a.{extension}", text)
    context = context_of(source, line)
    shown, window = context.prefix[0], "".join(context.prefix[1:])
    assert "".join(source.document.lines[:line]).endswith(window)
    assert "".join(source.document.lines[line:]).startswith(context.suffix)
    assert min(len(window), len(context.suffix)) > 500

    first = next(n for n in range(members) if window.startswith(member.replace("§", str(n))))
    assert shown.startswith("".join(each for each in top.splitlines(keepends=True) if each.strip()))
    assert shown.endswith("".join(signature.replace("§", str(n)) for n in range(first - 3, first)))


def test_a_far_class_is_shown_closed_round_its_signatures():
    text = "class A {\n  f() {\n    return 1;\n  }\n}\n" + "g(1);\n" * 900
    assert context_of(SourceFile("a.js", text), 900).prefix[0] == "class A {\n  f() { ... }\n}\n"


def test_a_long_function_keeps_the_headers_round_the_cursor():
    headers = "def f(a):\n    if a:\n"
    text = headers + "        g(a)\n" * 900
    assert context_of(SourceFile("a.py", text), 900).prefix[0] == headers


@pytest.mark.parametrize(
    ("extension", "opening", "closing"),
    [("py", 'def f():\n    """One.\n', '    """\n'), ("c", "/* One.\n", "*/\n"), ("go", "var a = `\n", "`\n")],
)
def test_a_window_inside_a_long_string_or_comment_keeps_its_opener(extension, opening, closing):
    text = opening + "    More:\n        words.\n" * 400 + closing
    assert context_of(SourceFile(f"a.{extension}", text), text.count("\n")).prefix[0] == opening


@pytest.mark.parametrize("extension", ["py", "txt"])
def test_typing_rarely_moves_the_cut(extension):
    text, line = long_file("py", 300)
    source = SourceFile(f"a.{extension}", text)
    cursor, previous, moves = Position(line, 0), None, 0
    for character in "        total = total + 1\n" * 100:
        source.document.replace(cursor, cursor, character)
        cursor = Position(cursor.line + 1, 0) if character == "\n" else Position(cursor.line, cursor.column + 1)
        context = context_of(source, *cursor)
        if previous and character != "\n":
            assert context.suffix == previous.suffix
        moves += bool(previous) and not "".join(context.prefix).startswith("".join(previous.prefix))
        previous = context
    assert 1 <= moves <= 5


def test_an_edit_above_the_window_reaches_the_outline():
    text, line = long_file("py", 300)
    source = SourceFile("a.py", text)
    context_of(source, line)
    source.document.replace(Position(0, 7), Position(0, 9), "re")
    assert context_of(source, line).prefix[0].startswith("import re\n")


def test_line_ends_and_a_byte_order_mark_change_nothing():
    text, line = long_file("py", 300)
    saved = [text, "\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", "\r")]
    assert len({context_of(SourceFile("a.py", each), line, 4) for each in saved}) == 1


def test_the_suffix_of_a_long_file_starts_at_the_cursor():
    text, line = long_file("go", 300)
    context = context_of(SourceFile("a.go", text), line)
    assert context.suffix.startswith("\treturn a + 0\n}\n")


def test_a_large_budget_goes_to_the_text_above_the_cursor():
    source = SourceFile("a.py", "".join(f"value_{number} = {number}\n" for number in range(5000)))
    context = context_of(source, 3500, budget_bytes=96 * 1024)
    assert "".join(context.prefix) == "".join(source.document.lines[:3500]) and 4000 < len(context.suffix) <= 4096


def test_any_text_and_cursor_stay_within_the_budget():
    generator = random.Random(0)
    pieces = [
        "def f():",
        "class A {",
        "}",
        "\n",
        "\n",
        "\r\n",
        "    ",
        "日本語" * 30,
        "x" * 900,
        '"""',
        "import a",
        "(",
    ]
    for _ in range(150):
        text = "".join(generator.choices(pieces, k=generator.randrange(150)))
        source = SourceFile(f"a.{generator.choice([*FILES, 'txt'])}", text)
        for _ in range(4):
            line = generator.randrange(len(source.document.lines))
            column = generator.randint(0, len(source.document.line(line)))
            context = context_of(source, line, column, budget_bytes=generator.choice([16, 300, 3000]))
            assert source.document.line(line)[:column].endswith(context.typed)


def test_parsing_stops_at_its_deadline():
    python, source = language_for("a.py"), b"def f(): pass\n" * 1000
    assert parsing.parse(python, source, deadline_s=600).root_node.child_count == 1000
    assert parsing.parse(python, source, deadline_s=-1) is None


@pytest.mark.parametrize(
    ("extension", "above", "expected"),
    [
        (
            "py",
            'def f(\n    a=(1, 2),\n) -> int:\n    """\ndef no(): pass\n"""\n',
            "def f(\n    a=(1, 2),\n) -> int: ...\n",
        ),
        ("py", 'a = \'"""\'  # """\ndef f():\n    def inner(): pass\n', "def f(): ...\n"),
        ("py", "def f():\n    g(1,\n\ndef h():\n    pass\n", "def f(): ...\ndef h(): ...\n"),
        ("js", "const a = `\nfunction no() {\n`\nif (a) {\n}\nfunction f({ b }) {\n}\n", "function f({ b }) { ... }\n"),
        (
            "js",
            "const { a } = require('a');\nfunction f() {\n  g(\n\nfunction h() {\n}\n",
            "const { a } = require('a');\nfunction f() { ... }\nfunction h() { ... }\n",
        ),
        ("c", "/*\nint no(void) {\n*/\nstruct a *f(void) {\n#if A\nout:\n  g();\n}\n", "struct a *f(void) { ... }\n"),
        (
            "rs",
            "const A: &str = r#\"\nfn no() {\n\"#;\npub(crate) fn f<'a>(a: &'a u8) {\n}\n",
            "pub(crate) fn f<'a>(a: &'a u8) { ... }\n",
        ),
        (
            "go",
            "func (b *Box) F(\n\ta int,\n) (int, error) {\n}\n",
            "func (b *Box) F(\n\ta int,\n) (int, error) { ... }\n",
        ),
        ("lua", "function M.f(a) end\n", "function M.f(a) ... end\n"),
        ("lua", "--[[\nfunction no()\n]]\nM.f = function(a)\n  return a\nend\n", "M.f = function(a) ... end\n"),
    ],
)
def test_signatures_come_from_code_even_half_typed_and_never_from_strings_or_comments(extension, above, expected):
    text = above + "g(1);\n" * 600
    assert context_of(SourceFile(f"a.{extension}", text), text.count("\n")).prefix[0] == expected


def test_past_the_deadline_the_outline_still_has_the_enclosing_headers(monkeypatch):
    monkeypatch.setattr(outline, "NEAR_DEADLINE_S", -1)
    text, line = long_file("java", 300)
    assert context_of(SourceFile("a.java", text), line).prefix[0] == "package a;\nimport b.C;\npublic class Big {\n"


def test_only_the_imports_at_the_head_are_parsed_and_only_once(monkeypatch):
    text, line = long_file("go", 3000)
    parsed, parse = [], parsing.parse
    monkeypatch.setattr(parsing, "parse", lambda *given: parsed.append(given[1]) or parse(*given))
    for cursor in (line, line - 4000):
        assert '"once"' in context_of(SourceFile("a.go", text.replace('"os"', '"once"')), cursor).prefix[0]
    assert [b"func" in source for source in parsed if b"import" in source] == [False]
    assert max(map(len, parsed)) < outline.LEAST_NEAR_BYTES + BUDGET_BYTES


def test_the_signatures_of_a_real_module_are_those_that_its_parser_finds():
    text = Path(argparse.__file__).read_text(encoding="utf-8")
    lines, nodes = Document(text).lines, ast.parse(text).body
    for node in nodes:
        nodes += node.body if isinstance(node, ast.ClassDef) else []
    entries = excerpt.Excerpt(language_for("a.py"), lines, list(range(len(lines))), 60).signatures(len(lines))
    assert {max(entry) + 1 for entry in entries} == {node.lineno for node in nodes if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize("extension", [*FILES, "txt"])
def test_odd_text_costs_no_more_in_a_huge_file_than_in_a_long_one(extension, monkeypatch):
    """Work is counted as bytes given to the parser and as calls made, of which scanning a line takes at least one."""
    monkeypatch.setattr(outline, "SCOPE_LINES", 1000)  # so that both files are longer than the search for scopes

    def work(unit, characters):
        source = SourceFile(f"a.{extension}", unit * (characters // len(unit)) + "\n  a")
        parsed, calls = [], []
        monkeypatch.setattr(parsing, "parse", lambda language, text, deadline_s: parsed.append(text))
        sys.setprofile(lambda frame, event, argument: calls.append(event))
        try:
            source.window.context(source.document, source.document.end, 20_000)
        finally:
            sys.setprofile(None)
        return sum(map(len, parsed)), len(calls)

    for unit in [
        "a=[1,2];",
        "f(\n",
        "{[(\n",
        "import (\n",
        "class A {\n",
        " def f():\n",
        '"\\\n',
        "/*\n",
        "a " * 900 + "\n",
    ]:
        long_bytes, long_calls = work(unit, 50_000)
        huge_bytes, huge_calls = work(unit, 200_000)
        assert huge_bytes <= 1.1 * long_bytes and huge_calls <= 1.1 * long_calls, unit


def test_a_cut_in_a_long_line_never_leaves_a_piece_of_a_credential():
    line = 'a=1;password="fake" ;'.replace("fake", "fake" * 9) * 400
    for column in range(9000, 9060):
        context = context_of(SourceFile("a.js", line), 0, column, budget_bytes=1500 + 32 * (column % 60))
        hidden = mask_window(context.prefix, context.typed, context.suffix)
        assert not re.search("[fk]", hidden.typed + hidden.suffix)
