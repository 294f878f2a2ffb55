import os
import random
import threading
import time

import pytest

from kogd_lsp.context.workspace import index, listing
from kogd_lsp.context.workspace.selection import CHARACTERS_PER_CHANGE
from kogd_lsp.documents import disk
from tests.lsp.context.imported_names import PROJECTS
from tests.lsp.projects import Editing, write

HELPER = "def helper(a):\n    return a\n"
SHOWN = "def helper(a): ...\n"
USER = "from util import helper\n\nhelper(‸)\n"


@pytest.fixture
def editing(tmp_path, caplog):
    started = []

    def start(files, root=tmp_path, **preferences):
        started.append(Editing(root, files, **preferences))
        return started[-1]

    yield start
    for each in started:
        each.workspace.close()
    assert not caplog.get_records("call")  # the index logs a failure and carries on


@pytest.mark.parametrize("saved", ["LF", "CRLF and BOM", "UTF-16"])
@pytest.mark.parametrize("language", PROJECTS)
def test_the_names_in_use_are_shown_from_imported_files_without_bodies(editing, language, saved):
    name, text, files, shown = PROJECTS[language]
    if saved != "LF":
        text = "\ufeff" + text.replace("\n", "\r\n")
        encoding = "utf-16" if saved == "UTF-16" else "utf-8-sig"
        files = files | {path: files[path].replace("\n", "\r\n").encode(encoding) for path in files if path != "go.mod"}
    assert list(editing(files).open(name, text).context().items()) == list(shown.items())


def test_a_modules_names_are_shown_after_its_dot(editing):
    editor = editing({"util.py": HELPER + "def _own(): pass\n"})
    assert editor.open("a.py", "import util\n‸").context() == {}
    assert editor.open("a.py", "import util\nutil.‸").context() == {"util.py": SHOWN}


def test_a_package_is_found_wherever_its_source_folder_is_and_through_its_front_file(editing):
    files = {"libs/one/geo/__init__.py": "from .util import helper\n", "libs/one/geo/util.py": HELPER}
    assert editing(files).open("app/a.py", "from geo import helper\n").context() == {"libs/one/geo/util.py": SHOWN}


def test_a_module_inside_a_package_is_not_taken_for_a_library(editing):
    editor = editing({"geo/__init__.py": "", "geo/util.py": HELPER})
    assert editor.open("geo/a.py", USER).context() == {}


def test_open_files_serve_as_the_editor_has_them_and_edited_ones_after_they_are_closed(editing, tmp_path):
    editor = editing({"edited.py": HELPER, "viewed.py": "def viewed(): pass\n", "never.py": "def never(): pass\n"})
    editor.open("edited.py", "def helper(a, unsaved): pass\n").type("\n")
    editor.open("viewed.py", "def viewed(): pass\n")
    editor.open("other.js", "function never() {}\n")
    editor.open("a.py", "helper(viewed(never(‸")
    assert editor.context() == {"edited.py": "def helper(a, unsaved): ...\n", "viewed.py": "def viewed(): ...\n"}
    editor.workspace.closed(tmp_path / "edited.py")
    editor.workspace.closed(tmp_path / "viewed.py")
    assert editor.context() == {"edited.py": SHOWN}


def test_an_imported_name_wins_over_an_open_files_and_the_edited_files_own_over_both(editing):
    editor = editing({"util.py": HELPER})
    editor.open("open.py", "def helper(other): pass\ndef main(other): pass\n")
    assert editor.open("a.py", USER + "def main():\n    main()\n").context() == {"util.py": SHOWN}


def test_neither_the_edited_file_nor_a_copy_is_its_own_context(editing, tmp_path):
    start = "from a import *\nfrom copy_of_a import *\nfrom link import *\ndef first(value):\n    return later(value)\n"
    whole = start + "def later(value):\n    return value + 1\n"
    editor = editing({"a.py": whole, "copy_of_a.py": whole})
    (tmp_path / "link.py").symlink_to(tmp_path / "a.py")
    editor.open("backup/a.py", whole)
    assert editor.open("a.py", start).context() == {}
    assert list(editor.open("b.py", "from copy_of_a import later\n").context()) == ["copy_of_a.py"]


def test_a_new_file_that_shares_two_lines_with_its_base_class_is_no_copy(editing):
    members = "    def __init__(self, name):\n        self.name = name\n"
    editor = editing({"base.py": f"class Base(object):\n{members}"})
    assert list(editor.open("a.py", f"from base import Base\nclass Child(Base):\n{members}").context()) == ["base.py"]


@pytest.mark.parametrize(
    ("files", "preferences"),
    [
        ({".gitignore": "util.py"}, {}),
        ({".kogd.toml": 'exclude = ["util.py"]'}, {}),
        ({".kogd.toml": "other_files = false"}, {}),
        ({".kogd.toml": "exclude = ["}, {}),
        ({".kogd.toml": "other_files = true"}, {"other_files": False}),
        ({}, {"exclude": ("util.py",)}),
        ({}, {"exclude": ("a.py",)}),
    ],
)
def test_what_is_ignored_or_excluded_is_not_context_though_it_is_imported_and_open(editing, files, preferences):
    editor = editing({"util.py": HELPER, **files}, **preferences)
    editor.open("util.py", HELPER).type("\n")
    assert editor.open("a.py", USER).context() == {}


def test_a_file_that_the_editor_calls_an_excluded_language_is_not_context(editing, tmp_path):
    editor = editing({"util.py": HELPER}, exclude_languages=("starlark",))
    assert editor.workspace.refusal(tmp_path / "util.py", "starlark")
    assert editor.open("a.py", USER).context() == {}


def test_a_new_exclusion_does_not_wait_for_the_index(editing, tmp_path):
    editor = editing({"util.py": HELPER}).open("a.py", USER)
    assert editor.context() == {"util.py": SHOWN}
    editor.workspace.close()
    write(tmp_path, {".kogd.toml": 'exclude = ["util.py"]'})
    assert editor.context_now() == {}


@pytest.mark.parametrize(
    ("target", "is_shown"),
    [("root/real.py", True), ("outside.py", False), ("root/.env", False), ("root/ignored.py", False)],
)
def test_a_link_serves_only_if_its_target_would(editing, tmp_path, target, is_shown):
    write(tmp_path, {target: HELPER})
    editor = editing({".gitignore": "ignored.py"}, tmp_path / "root")
    (tmp_path / "root/util.py").symlink_to(tmp_path / target)
    assert bool(editor.open("a.py", USER + "from ..outside import helper\n").context()) == is_shown


@pytest.mark.parametrize(
    "content",
    [
        HELPER + "# padding\n" * 60_000,
        HELPER + "\0\1\2",
        HELPER + "a = 1;" * 9000,
        "# Generated by a compiler. DO NOT EDIT!\n" + HELPER,
        HELPER + "".join(" " * depth + "if a:\n" for depth in range(520)) + " " * 520 + "'text'\n",
        None,
    ],
    ids=["huge", "binary", "minified", "generated", "deep", "pipe"],
)
def test_an_odd_file_is_passed_over_and_the_others_still_serve(editing, tmp_path, content):
    os.mkfifo(tmp_path / "odd.py") if content is None else write(tmp_path, {"odd.py": content})
    editor = editing({"util.py": HELPER}).open("a.py", "from odd import helper\n" + USER)
    assert editor.context() == {"util.py": SHOWN}


def test_credentials_in_other_files_are_masked(editing):
    editor = editing({"util.py": 'API_KEY = "fake"\ndef helper(password="fake"):\n    pass\n'})
    shown = 'API_KEY = "MASKED_SECRET"\ndef helper(password="MASKED_SECRET"): ...\n'
    assert editor.open("a.py", "from util import API_KEY, helper\n").context() == {"util.py": shown}


def test_a_long_value_is_abridged_by_whole_lines(editing):
    editor = editing({"util.py": "helper = [\n" + f"    {'1' * 100},\n" * 50 + "]\n"})
    assert editor.open("a.py", USER).context() == {
        "util.py": "helper = [\n" + f"    {'1' * 100},\n" * 2 + "    ...\n]\n"
    }


@pytest.mark.parametrize("are_times_trusted", [False, True])
def test_files_created_changed_ignored_and_deleted_on_disk_are_noticed(
    editing, tmp_path, monkeypatch, are_times_trusted
):
    def change(files):
        write(tmp_path, files)
        for path in (tmp_path, *tmp_path.rglob("*")):  # as if some time had passed between the changes
            os.utime(path, ns=(0, time.time_ns() + 10**9))

    if are_times_trusted:
        monkeypatch.setattr(disk, "_CLOCK_STEP_NS", 0)
    editor = editing({}).open("app/a.py", USER)
    assert editor.context() == {}
    change({"far/away/util.py": HELPER})
    assert editor.context() == {"far/away/util.py": SHOWN}
    change({"far/away/util.py": HELPER.replace("a)", "b)")})
    assert editor.context() == {"far/away/util.py": "def helper(b): ...\n"}
    change({"far/.gitignore": "away/"})
    assert editor.context() == {}
    change({"far/.gitignore": ""})
    assert editor.context()
    (tmp_path / "far/away/util.py").unlink()
    assert editor.context() == {}


def test_typing_alone_wakes_the_index(editing):
    editor = editing({"util.py": HELPER}).open("a.py", "")
    assert editor.context() == {}
    editor.type("from util import helper\n")
    deadline_s = time.monotonic() + 30
    while not editor.context_now() and time.monotonic() < deadline_s:
        time.sleep(0.02)
    assert editor.context_now() == {"util.py": SHOWN}


def test_a_home_folder_is_not_listed_but_imports_beside_the_file_work(editing, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    editor = editing({"notes/util.py": HELPER})
    assert editor.open("other/a.py", USER).context() == {}
    assert editor.open("notes/a.py", USER).context() == {"notes/util.py": SHOWN}


def test_the_listing_and_the_summaries_are_bounded(editing, monkeypatch):
    monkeypatch.setattr(listing, "MAX_FILES", 10)
    monkeypatch.setattr(index, "MAX_CACHED_WEIGHT", 200)
    editor = editing({f"far/m{n:02}.py": f"def f{n}(): pass\n" for n in range(20)})
    editor.open("app/a.py", "".join(f"from m{n:02} import f{n}\n" for n in range(20)))
    assert len(editor.context()) == 10
    assert len(editor.workspace._index._summaries) == 3


def test_closing_ends_the_thread(editing):
    before = set(threading.enumerate())
    editor = editing({"util.py": HELPER}).open("a.py", USER)
    (thread,) = set(threading.enumerate()) - before
    editor.workspace.close()
    editor.context()
    thread.join(30)
    assert not thread.is_alive()


MANY = "".join(f"def function_{n}(first, second):\n    return {n}\n" for n in range(200))


@pytest.mark.parametrize(
    ("meant", "text", "definition"),
    [
        ("src/util/__init__.py", "from util import area\narea(", "def area(): pass\n"),
        ("src/util/mod.rs", "use crate::util::area;\nfn f() { area(", "pub fn area() {}\n"),
        ("src/util/init.lua", 'local util = require("util")\nutil.area(', "function M.area()\n  f()\nend\n"),
    ],
)
def test_a_package_nearby_wins_over_a_file_of_its_name_elsewhere(editing, meant, text, definition):
    extension = meant.rpartition(".")[2]
    editor = editing({meant: definition, f"tests/util.{extension}": definition}).open(f"src/a.{extension}", text)
    assert list(editor.context()) == [meant]


def test_the_nearest_names_win_and_the_choice_follows_a_jump(editing):
    text = "from util import *\n" + "".join(f"function_{n}()\n" for n in range(200))
    editor = editing({"util.py": MANY}).open("a.py", text)
    assert editor.context(130) == {
        "util.py": "".join(f"def function_{n}(first, second): ...\n" for n in (197, 198, 199))
    }
    editor.cursor = editor.cursor._replace(line=101)
    assert "function_100(" in editor.context(130)["util.py"]


def test_a_new_name_is_shown_at_once_but_the_choice_changes_rarely(editing):
    editor = editing({"util.py": MANY}).open("a.py", "from util import *\n")
    choices = [editor.context(400)]
    editor.type("function_7(")
    assert "function_7(" in editor.context_now(400)["util.py"]
    text = "".join(f"total += function_{n}(total, 1)\n" for n in range(140, 200))
    for count, character in enumerate(text):
        editor.type(character)
        if (choice := editor.context(400) if count % 100 == 0 else editor.context_now(400)) != choices[-1]:
            choices.append(choice)
    assert len(text) // CHARACTERS_PER_CHANGE // 2 <= len(choices) <= len(text) // CHARACTERS_PER_CHANGE + 3


def test_half_typed_and_odd_text_never_fails_the_index_or_the_budget(editing, tmp_path):
    generator = random.Random(0)
    for language, (name, text, files, _) in PROJECTS.items():
        editor = editing(files, tmp_path / language)
        for _ in range(5):
            for path, content in [*files.items(), (name, text)]:
                cut = generator.randrange(len(content) + 1)
                odd = generator.choice(["", "(" * 300, "{" * 300, '"', "\0", "\ud800", "x" * 5000, "../" * 40, "\n"])
                editor.open(path, content[:cut] + odd + content[cut:] * generator.randrange(2))
            editor.context(generator.choice([0, 60, 2000]))
