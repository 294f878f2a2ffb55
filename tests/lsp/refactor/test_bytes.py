"""Nothing is lost: however a file is saved, only the rewrite changes it, and `git apply` does the same."""

import os
import random
import stat

import pytest

from kogd_lsp.documents.decoding import DecodedText, decode_source
from tests.lsp.refactor.harness import code_in, git

ENCODINGS = [("", "utf-8"), *(("\ufeff", codec) for codec in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))]
NAMES = ["plain", "two words", "größe 日本", 'quo"te', "tab\tin", "back\\slash"]
WORDS = ["plain", "café", "שלום", "😀", "\x0c", "\u2003", "\x85", "§¶†", 'encoding="cp1252"', "end  ", "\x1b[0m"]
# A comment's mark, an import, a new import, and the lines of a method with what stands round it.
SHAPES = {
    ".py": ("#", "import abc", "from os import *", ["class A:"], ["\tdef f(self):", "\t\treturn 111"], []),
    ".js": ("//", 'import "a";', 'import "b";', ["class A {"], ["\tf() {", "\t\treturn 111;", "\t}"], ["}"]),
    ".c": ("//", "#include <a.h>", "#include <b.h>", [], ["int f(void) {", "\treturn 111;", "}"], []),
}


def saved_file(chance, suffix):
    """Its bytes, and what they must be once 111 is 222 and the new import is in."""
    mark, old_import, new_import, above, method, below = SHAPES[suffix]
    step = chance.choice(["\t", "  ", "    "])

    def remarks(indent=""):
        return [
            f"{indent}{mark} {chance.choice(WORDS)} .{' ' * chance.randrange(2)}" for _ in range(chance.randrange(3))
        ]

    inside = [method[0], *remarks(method[1].partition("r")[0]), *[""] * chance.randrange(2), *method[1:]]
    lines = [*remarks(), old_import, "", *remarks(), chance.choice(["", " "]), *above, *inside, *below, *remarks()]
    ends = chance.choice([["\n"], ["\r\n"], ["\n", "\r\n"]])
    lines = [line.replace("\t", step) + chance.choice(ends) for line in lines]
    if chance.random() < 0.5:
        lines[-1] = lines[-1].rstrip("\r\n")
    row = next(row for row, line in enumerate(lines) if line.startswith(old_import))
    after = [*lines[: row + 1], lines[row].replace(old_import, new_import), *lines[row + 1 :]]
    bom, codec = chance.choice(ENCODINGS)
    return (bom + "".join(lines)).encode(codec), (bom + "".join(after).replace("111", "222")).encode(codec)


@pytest.mark.parametrize("suffix", SHAPES)
def test_every_other_byte_stays_and_git_applies_the_same(refactor, project, model, monkeypatch, suffix):
    chance = random.Random(suffix)
    git(project, "init", "-q")
    folder = project / "sub folder"
    folder.mkdir()
    monkeypatch.chdir(folder)
    files = {folder / f"{chance.choice(NAMES)}{number}{suffix}": saved_file(chance, suffix) for number in range(100)}
    modes = {path: chance.choice([0o644, 0o600, 0o755, 0o664]) for path in files}
    model.says = lambda code: f"{SHAPES[suffix][2]}\n{code.replace('111', '222')}"

    def lay_out():
        for path, (before, _) in files.items():
            path.write_bytes(before)
            path.chmod(modes[path])

    lay_out()
    preview = refactor(*files, "return 222")
    assert preview.status == 0, preview.said
    for place in (folder, project):
        git(place, "apply", data=preview.diff)
        assert {path: path.read_bytes() for path in files} == {path: after for path, (_, after) in files.items()}
        lay_out()
    assert refactor(*files, "return 222", "--write").status == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == {path: after for path, (_, after) in files.items()}
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in files} == modes
    assert refactor("--undo").status == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == {path: old for path, (old, _) in files.items()}
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in files} == modes


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"def f():\r    return 1\r", b"def f():\r    a = 2\r    return a\r"),
        (b"def f():\r\n    return 1", b"def f():\r\n    a = 2\r\n    return a"),
        (b"def f():\n    return 1\r\n\n", b"def f():\n    a = 2\n    return a\r\n\n"),
    ],
)
def test_new_lines_end_as_their_neighbours_do(refactor, project, model, before, after):
    (project / "a.py").write_bytes(before)
    model.says = "def f():\n    a = 2\n    return a\n"
    git(project, "apply", data=refactor("a.py", "x").diff)
    assert (project / "a.py").read_bytes() == after


def test_links_stay_links_and_the_owner_stays(refactor, project, model):
    real, soft, hard = (project / name for name in ("real.py", "soft.py", "hard.py"))
    real.write_text("def f():\n    return 1000\n")
    soft.symlink_to("real.py")
    if os.getuid() == 0:
        os.chown(real, 1234, 1234)
    owner = real.stat().st_uid
    model.replaces("1000", "2000")
    assert b"+++ b/real.py" in refactor("soft.py", "x", "--write").diff
    assert soft.is_symlink() and "2000" in real.read_text() and real.stat().st_uid == owner
    hard.hardlink_to(real)
    model.replaces("2000", "3")
    assert refactor("hard.py", "real.py", "x", "--write").status == 0
    assert hard.samefile(real) and real.read_text() == "def f():\n    return 3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_shortest_files_are_read(encoding):
    for length in range(7):
        assert decode_source("\né{abc"[:length].encode(encoding)).text == "\né{abc"[:length]


def test_valid_utf_8_is_never_taken_for_a_code_page():
    chance = random.Random(0)
    for _ in range(500):
        noise = "".join(
            chr(chance.choice([chance.randrange(1, 0x250), chance.randrange(0x2000, 0xD000)])) for _ in range(9)
        )
        text = chance.choice(["", "# coding: latin-1\n", *WORDS]) + noise * chance.choice([1, 400])
        assert decode_source(text.encode()) == DecodedText(text, "utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[0m\n",
        'x = "\x1b$B0!\x1b(B é"',
        "GIF89a = 1\n",
        "MZé\x7f",
        "# coding: iso-2022-jp\n\x1b$B0!",
        "+/v8 a +AGE- ~{0!~}",
        "# encoding\x01\n\x1b[0m",
    ],
)
def test_valid_utf_8_is_never_taken_for_a_binary_or_an_escaped_encoding(text):
    assert decode_source(text.encode()) == DecodedText(text, "utf-8")


@pytest.mark.parametrize("lines_above", [0, 3000])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gbk", "计算购物车中所有商品的总价"),
        ("cp1251", "Считает общую стоимость товаров"),
        ("cp932", "合計金額を表示する"),
        ("big5", "計算購物車中所有商品的總價"),
        ("euc_kr", "장바구니의 총액을 계산합니다"),
        ("cp1250", "Oblicza łączną wartość"),
        ("cp1252", "Größe für das Café"),
    ],
)
def test_one_comment_in_a_legacy_encoding_reaches_the_model(refactor, project, model, encoding, words, lines_above):
    text = "# the total of the items\n" * lines_above + f'\ndef f():\n    return "\\n", 777  # {words}\n'
    (project / "a.py").write_bytes(text.encode(encoding))
    model.replaces("777", "888")
    assert refactor("a.py", "x", "--write").status == 0
    assert code_in(model.chats[0]).endswith(f'"\\n", 777  # {words}')
    assert (project / "a.py").read_bytes() == text.replace("777", "888").encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "word", "is_declared", "takes_new_letters"),
    [("latin-1", "café", True, True), ("cp1252", "“café”", False, False), ("cp1251", "привет", True, False)],
)
def test_a_legacy_file_keeps_its_bytes_and_takes_letters_only_if_they_are_certain(
    refactor, project, model, encoding, word, is_declared, takes_new_letters
):
    text = f"# coding: {encoding}\n" * is_declared + f'# {word}\n\ndef f():\n    return "{word}", 777\n'
    path = project / "a.py"
    path.write_bytes(text.encode(encoding))
    model.replaces("777", "888")
    git(project, "apply", data=refactor("a.py", "x").diff)
    assert path.read_bytes() == (saved := text.replace("777", "888").encode(encoding))
    model.replaces("888", '"日本"')
    assert "legacy encoding; save the file as UTF-8" in refactor("a.py", "y", "--write").error
    model.replaces("888", '"süß"')
    assert (refactor("a.py", "y", "--write").status == 0) == takes_new_letters
    assert path.read_bytes() == (saved.replace(b"888", b'"s\xfc\xdf"') if takes_new_letters else saved)


def test_a_plain_file_can_take_an_accent(refactor, project, model):
    (project / "a.py").write_text("def f():\n    return 1\n")
    model.replaces("1", '"é"')
    refactor("a.py", "x", "--write")
    assert (project / "a.py").read_bytes() == 'def f():\n    return "é"\n'.encode()


@pytest.mark.parametrize(("encoding", "word"), [("latin-1", "é"), ("cp1251", "да"), ("gbk", "总价"), ("cp866", "да")])
def test_a_plain_file_takes_the_letters_of_its_coding_line_and_no_others(refactor, project, model, encoding, word):
    (project / "a.py").write_text(text := f"# coding: {encoding}\ndef f():\n    return 7\n")
    model.replaces("7", '"😀"')
    assert "save the file as UTF-8" in refactor("a.py", "x", "--write").error
    model.replaces("7", repr(word))
    refactor("a.py", "x", "--write")
    assert (project / "a.py").read_bytes() == text.replace("7", repr(word)).encode(encoding)


@pytest.mark.parametrize(("encoding", "words"), [("cp1252", "5 °C ± µ"), ("cp1252", "ÿþ"), ("utf-8", "%PDF-é")])
def test_a_few_symbols_do_not_get_a_file_refused(refactor, project, model, encoding, words):
    text = f"# {words}\n\ndef f():\n    return 777\n"
    (project / "a.py").write_bytes(text.encode(encoding))
    model.replaces("777", "888")
    assert refactor("a.py", "x", "--write").status == 0
    assert (project / "a.py").read_bytes() == text.replace("777", "888").encode(encoding)


@pytest.mark.parametrize("start", ["GIF89a", "%PDF-1.7"])
def test_utf_8_that_begins_like_a_binary_format_is_text(start):
    text = f"{start} is how this encoding begins\ncafé\n"
    assert decode_source(text.encode()).text == text
