"""What a completion's prompt holds of other files: types, libraries, tests, similar text, recent edits and cells."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from kogd_comm.wire.messages import Welcome
from kogd_lsp.completion.anchor import Anchor
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.context.workspace import Workspace, selection
from kogd_lsp.documents.document import Document
from kogd_lsp.preferences import Preferences
from tests.lsp.projects import write

# The expected values are model-labelled.
CASES = [
    json.loads(line)
    for name in ("context.jsonl", "more_context.jsonl")
    for line in Path(__file__).with_name(name).read_text("utf-8").splitlines()
]
SECRET = "Tq7vLm2xWp9z"  # invented
PHRASE = "Blue7-horse2-staple"  # invented; only a name shows it to be a credential
PACKAGES = ".venv/lib/python3.11/site-packages"
SIGNER = "class Signer:\n    def unsign_within(self, token): ...\n"
SIGNING = "from signer import Signer\n\ndef f(signer: Signer):\n    signer."


class Session:
    def __init__(self, root, files, preferences):
        write(root, files)
        self.root, self.preferences = root, Preferences(**preferences)
        self.workspace = Workspace(root, self.preferences)
        self.workspace.start()

    def open(self, name, text=None, identifier="", cell=""):
        text = (self.root / name).read_text() if text is None else text
        source = SourceFile(self.root / name, text, self.workspace, self.preferences, identifier, cell)
        source.open()
        return source

    def files_now(self, source, budget_bytes=16_384):
        welcome = Welcome(id=0, model="", context_bytes=budget_bytes)
        request = Anchor(source).prompt(source.snapshot(source.document.end), welcome, manual=True).request
        texts = [*request.prefix, request.typed, request.suffix, *(file.path + file.text for file in request.files)]
        assert len("".join(texts).encode()) <= budget_bytes
        return [(file.path, file.text) for file in request.files]

    def files(self, source, budget_bytes=16_384):
        self.files_now(source, budget_bytes)  # as the warm-up does, it marks the file as the one in use
        asyncio.run(self.workspace.settled())
        return self.files_now(source, budget_bytes)

    def shown(self, name, text):
        return "\n".join(f"{path}\n{text}" for path, text in self.files(self.open(name, text)))


def replace(source, old, new):
    before = source.document.text[: source.document.text.index(old)]
    source.edit(Document(before).end, Document(before + old).end, new)


@pytest.fixture
def session(tmp_path, caplog, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    started = []

    def start(files, **preferences):
        started.append(Session(tmp_path / "project", files, preferences))
        return started[-1]

    yield start
    for each in started:
        each.workspace.close()
    assert not caplog.get_records("call")  # the index logs a failure and carries on


@pytest.mark.parametrize("case", CASES, ids=[f"{case['kind']}-{case['file']}" for case in CASES])
def test_the_prompt_holds_what_the_next_words_need(session, case):
    editor = session(case["files"])
    for name in case.get("open", ()):
        editor.open(name)
    for name, (old, new) in case.get("edit", {}).items():
        replace(editor.open(name), old, new)
    shown = editor.shown(case["file"], case["before"])
    assert [word for word in case["wants"] if word not in shown] == []


@pytest.mark.parametrize(
    ("name", "text", "files"),
    [
        (
            "a.py",
            "from shop import Shop\ndef f(shop: Shop):\n    shop.owner.",
            {
                "shop.py": "from people import Person\nclass Shop:\n    def __init__(self, owner: Person):\n"
                "        self.owner = owner\n",
                "people.py": "class Person:\n    def __init__(self):\n        self.Wanted = 1\n",
            },
        ),
        (
            "a.ts",
            "import { load } from './load';\nconst user = await load();\nuser.",
            {
                "load.ts": "import { User } from './user';\nexport async function load(): Promise<User> {}\n",
                "user.ts": "import { Row } from './row';\nexport class User extends Row {}\n",
                "row.ts": "export class Row {\n  Wanted() {}\n}\n",
            },
        ),
        (
            "main.go",
            'package main\nimport "m.io/m/store"\nfunc f() {\n\tuser, err := store.Load()\n\tuser.',
            {
                "go.mod": "module m.io/m\n",
                "store/a.go": 'package store\nimport "m.io/m/model"\nfunc Load() (*model.User, error) {}\n',
                "model/a.go": "package model\ntype User struct {\n\tWanted int\n}\n",
            },
        ),
        (
            "A.java",
            "package p;\nclass A {\n  void f() {\n    User user = null;\n    user.",
            {"User.java": "package p;\nclass User extends Row {}\n", "Row.java": "class Row {\n  int Wanted;\n}\n"},
        ),
    ],
)
def test_types_are_followed_into_files_that_the_edited_one_does_not_import(session, name, text, files):
    assert "Wanted" in session(files).shown(name, text)


VUE_SETUP = '<template><p/></template>\n<script setup lang="ts">\nconst inner = 1\n{}\n</script>\n'


@pytest.mark.parametrize(
    ("name", "text", "files"),
    [
        (
            "App.vue",
            "<script setup>\nimport Card from './user-card.vue'\n</script>\n<template>\n  <Card ",
            {"user-card.vue": VUE_SETUP.format("const { a = 1 } = defineProps<{ wanted: string }>()")},
        ),
        (
            "src/views/Home.vue",
            "<script>\nimport UserCard from '@/parts/UserCard'\n</script>\n<template>\n  <user-card ",
            {"src/parts/UserCard.vue": "<script>\nexport default {\n  props: ['wanted'],\n}\n</script>\n"},
        ),
        (
            "main.ts",
            "import { Card } from '#parts'\nmount(Card, { ",
            {
                "tsconfig.json": '{"compilerOptions": {"paths": {"#parts": ["ui"]}}}',
                "ui/index.ts": "export { default as Card } from './Card.vue'\n",
                "ui/Card.vue": VUE_SETUP.format("interface Props { wanted: 1 }\ndefineProps<Props>()"),
            },
        ),
        (
            "src/routes/+page.svelte",
            "<script>\n\timport Nav from '$lib/Nav.svelte';\n</script>\n<Nav ",
            {"src/lib/Nav.svelte": "<script>\n\tconst inner = 1;\n\tconst { wanted } = $props();\n</script>\n"},
        ),
        (
            "App.svelte",
            "<script>\n\timport Nav from './Nav.svelte';\n</script>\n<Nav ",
            {"Nav.svelte": "<script>\n\texport let first;\n\texport let wanted = 1;\n</script>\n"},
        ),
        (
            "App.svelte",
            "<script>\n\timport { wanted } from './state.svelte';\n\t",
            {"state.svelte.ts": "export function wanted() {}\n"},
        ),
        ("a.html", '<script defer src="js/a.js"></script>\n<script>\n  wanted(', {"js/a.js": "function wanted() {}\n"}),
    ],
)
def test_components_show_their_props_and_pages_their_scripts(session, name, text, files):
    shown = session(files).shown(name, text)
    assert "wanted" in shown and "<template>" not in shown


@pytest.mark.parametrize(
    ("name", "text", "files", "shown"),
    [
        (
            "themes/a/a.sh",
            "draw() {\n  git-prompt ",
            {"lib/git.sh": "unused() { :; }\n\ngit-prompt() {\n  echo body\n}\n"},
            "git-prompt()",
        ),
        (
            "queries/a.sql",
            "select * from order_lines where ",
            {"db/1.sql": "CREATE UNLOGGED TABLE IF NOT EXISTS @schema@.order_lines (\r\n  cents numeric(9, 2)\r\n);"},
            "cents numeric(9, 2)",
        ),
        (
            "parts/card.css",
            ":where(html) {\n  gap: var(--size-2) ",
            {"tokens/sizes.css": ":where(html) {\n  --size-1: 1px;\n  --size-2: 2px;\n}\n"},
            "--size-2: 2px",
        ),
        (
            "index.html",
            '<link rel="stylesheet" href="css/a.css">\n<div class="user-card ',
            {"css/a.css": ".user-card {\n  color: red;\n}\n"},
            ".user-card",
        ),
    ],
)
def test_names_that_need_no_import_are_found_in_other_folders(session, name, text, files, shown):
    assert shown in session(files).shown(name, text)
    assert session({}, exclude=tuple(files)).shown(name, text) == ""


def test_angle_brackets_lead_only_to_the_projects_include_folder(session):
    files = {"include/uv.h": "int uv_run(int wanted);\n", "compat/string.h": "int strlen(int stray);\n"}
    shown = session(files).shown("examples/a.c", "#include <string.h>\n#include <uv.h>\nuv_run(strlen(")
    assert "wanted" in shown and "stray" not in shown


def test_a_global_name_means_its_nearest_definition_and_none_if_the_file_has_its_own(session):
    editor = session({"a/b/near.sql": "create table users (near int);", "c/far.sql": "create table users (far int);"})
    assert editor.shown("a/q.sql", "select * from users") == "a/b/near.sql\ncreate table users (near int);\n"
    assert editor.shown("a/q.sql", "create table users (own int);\nselect * from users") == ""


def test_a_long_file_that_repeats_the_edited_ones_lines_still_gives_its_definitions(session):
    checks = "def check(value):\n    assert value is not None\n    assert value.is_valid()\n"
    others = "".join(f"def helper_{number}(value): ...\n" for number in range(20))
    assert "def helper_7(" in session({"b.py": checks + others}).shown(
        "a.py", f"from b import *\n{checks}    helper_7("
    )


@pytest.mark.parametrize(
    ("manifest", "text"),
    [
        ("app/Cargo.toml", '[dependencies]\ngrep-matcher = { version = "1", path = "../crates/m" }\nlog = "1"\n'),
        ("Cargo.toml", '\ufeff[workspace.dependencies.grep-matcher]\r\npath = "crates/m"\r\n'),
    ],
)
def test_nested_uses_lead_to_crates_in_folders_of_any_name(session, manifest, text):
    files = {
        "Cargo.toml": "workspace = 1",
        "app/Cargo.toml": "[",
        manifest: text,
        "crates/m/src/lines.rs": "pub struct Ending;\n",
        "app/src/deep/tools.rs": "pub fn first() {}\npub fn second() {}\n",
    }
    uses = (
        "use {\n    std::io,\n    crate::{deep::tools::{self, second as two}},\n    grep_matcher::lines::Ending,\n};\n"
    )
    shown = session(files).shown("app/src/main.rs", uses + "fn main() {\n    two(")
    assert "struct Ending" in shown and "fn second" in shown


def test_the_receivers_members_come_before_nearer_names(session):
    functions = "".join(f"def function_{n}(first, second): ...\n" for n in range(60))
    editor = session({"util.py": f"{functions}class User:\n    is_admin: bool\ndef current() -> User: ...\n"})
    calls = "".join(f"function_{n}()\n" for n in range(60))
    files = editor.files(editor.open("a.py", f"from util import *\nu = current()\n{calls}u."), 2000)
    assert "is_admin" in files[0][1] and "function_59" in files[0][1] and "function_1(" not in files[0][1]


def test_the_inherited_members_come_first_after_self(session):
    functions = "".join(f"def function_{n}(first, second): ...\n" for n in range(60))
    members = "".join(f"    def member_{n}(self): ...\n" for n in range(14))
    editor = session({"util.py": f"{functions}class Base:\n{members}"})
    calls = "".join(f"        function_{n}()\n" for n in range(60))
    source = editor.open("a.py", f"from util import *\nclass A(Base):\n    def f(self):\n{calls}        self.")
    assert "member_13" in editor.files(source, 4000)[0][1]


def test_in_a_large_library_the_modules_whose_names_are_in_use_come_first(session):
    modules = {f"{PACKAGES}/big/parts/m{n}.py": f"def f{n}(wanted_{n}): ...\n" for n in range(80)}
    exports = "".join(f"from .m{n} import f{n}\n" for n in range(80))
    packages = {f"{PACKAGES}/big/__init__.py": "from .parts import *\n", f"{PACKAGES}/big/parts/__init__.py": exports}
    assert "wanted_79" in session({".venv/pyvenv.cfg": ""} | modules | packages).shown("a.py", "import big\nbig.f79(")


def test_a_packages_own_dependencies_are_found_where_pnpm_links_them(session):
    store = "node_modules/.pnpm"
    editor = session(
        {
            f"{store}/v@1/node_modules/v/index.d.ts": "export * from 'core';\n",
            f"{store}/core@1/node_modules/core/index.d.ts": "export declare function ref(wanted: 1): void;\n",
        }
    )
    (editor.root / "node_modules/v").symlink_to(".pnpm/v@1/node_modules/v")
    (editor.root / store / "v@1/node_modules/core").symlink_to("../../core@1/node_modules/core")
    assert "wanted" in editor.shown("a.ts", "import { ref } from 'v';\nref(")


def test_names_are_guessed_from_the_neighbours_and_from_the_words_at_the_cursor(session):
    util = "def usual(): ...\ndef parse_http_date(): ...\ndef unrelated(): ...\n"
    editor = session({"util.py": util, "b.py": "import util\nutil.usual()\n"})
    shown = editor.shown("a.py", "import util\ndef read_date():\n    ")
    assert shown == "util.py\ndef usual(): ...\ndef parse_http_date(): ...\n"


def test_cycles_of_imports_and_base_classes_end(session):
    files = {
        "p/__init__.py": "from .b import *\nfrom p import *\n",
        "p/b.py": "from p.c import C\nclass B(C):\n    def of_b(self) -> B: ...\n",
        "p/c.py": "from p import B\nclass C(B, C):\n    def of_c(self) -> C: ...\n",
    }
    shown = session(files).shown("a.py", "from p import B\nb = B()\nb.")
    assert "of_b" in shown and "of_c" in shown


def test_types_that_all_mention_each_other_are_each_followed_once(session, monkeypatch):
    names = [f"T{number}" for number in range(20)]
    editor = session({"b.py": "".join(f"class {name}({', '.join(names)}): ...\n" for name in names)})
    source, added = editor.open("a.py", "from b import T0\nT0."), []
    add = selection._SnippetSet._add
    monkeypatch.setattr(selection._SnippetSet, "_add", lambda *arguments: added.append(1) or add(*arguments))
    assert "class T19(" in str(editor.files(source))
    assert len(added) < 1000  # three steps in every direction would be 8,000


@pytest.mark.parametrize(
    ("name", "broken", "text"),
    [
        ("b.py", "x = (1,\n\nclass B:\n    def wanted(self): ...\n", "from b import B\nB()."),
        ("b.ts", "export class B {\n  a( {\n    `\n  }\n  wanted() {\n  }\n}\n", "import { B } from './b';\nB."),
    ],
)
def test_a_syntax_error_hides_only_its_own_block(session, name, broken, text):
    assert "wanted(" in session({name: broken}).shown("a" + name[1:], text)


def test_lone_words_in_errors_and_conditions_are_no_definitions(session):
    editor = session({"b.ts": "export class Lone { f( {\n" * 3, "b.py": "if Lone:\n    pass\n"})
    assert "\nLone\n" not in editor.shown("a.ts", "import { Lone } from './b';\nLone")
    assert editor.shown("a.py", "from b import Lone\nLone") == ""


LIBRARIES = {
    "package types": (
        "src/a.ts",
        "import { sign } from 'signer';\nsign(",
        {
            "project/node_modules/signer/package.json": '{"exports": {".": {"import": {"types": "./out/main.d.ts"}}}}',
            "project/node_modules/signer/out/main.d.ts": "export * from './sign.js';\n",
            "project/node_modules/signer/out/sign.d.ts": "export declare function sign(wanted: string): void;\n",
        },
        "node_modules/signer/out/sign.d.ts",
    ),
    "@types": (
        "a.js",
        "const { sign } = require('@acme/signer');\nsign(",
        {"project/node_modules/@types/acme__signer/index.d.ts": "export function sign(wanted: string): void;\n"},
        "node_modules/@types/acme__signer/index.d.ts",
    ),
    "tsconfig": (
        "app/a.ts",
        "import { sign } from 'tools/sign';\nsign(",
        {
            "project/app/tsconfig.json": '\ufeff{\n  // shared\n  "extends": "../base",\n}',
            "project/base.json": '{"extends": "./base", "compilerOptions": {"paths": {"tools/*": ["./x/*"], /**/}}}',
            "project/x/sign.ts": "export function sign(wanted) {}\n",
        },
        "x/sign.ts",
    ),
    "go": (
        "main.go",
        'package main\nimport "acme.io/Signer/keys"\nfunc f() {\n\tkeys.',
        {
            "project/go.mod": "module m\nrequire (\n\tacme.io/Signer v1.2.0 // indirect\n)\n",
            "go/acme.io/!signer@v1.1.0/keys/a.go": "package keys\nfunc Sign(old int) {}\n",
            "go/acme.io/!signer@v1.2.0/keys/a.go": "package keys\nfunc Sign(wanted int) {}\n",
        },
        "go/acme.io/!signer@v1.2.0/keys/a.go",
    ),
    "large go package with a version in its path": (
        "main.go",
        'package main\nimport "acme.io/go-keys/v2"\nfunc f() {\n\tkeys.Sign(',
        {
            "project/go.mod": "module m\nrequire acme.io/go-keys/v2 v2.0.0\n",
            **{f"go/acme.io/go-keys/v2@v2.0.0/a{number}.go": "package keys\n" for number in range(40)},
            "go/acme.io/go-keys/v2@v2.0.0/z.go": "package keys\nfunc Sign(wanted int) {}\n",
        },
        "go/acme.io/go-keys/v2@v2.0.0/z.go",
    ),
    "crate with no use": (
        "src/main.rs",
        "fn f() {\n    my_signer::sign(",
        {
            "project/Cargo.lock": '[[package]]\nname = "my-signer"\nversion = "0.3.1"\n',
            "cargo/registry/src/index/my-signer-0.3.1/src/lib.rs": "pub fn sign(wanted: u8) {}\n",
        },
        "index/my-signer-0.3.1/src/lib.rs",
    ),
    "cargo": (
        "src/main.rs",
        "use my_signer::sign;\nfn f() {\n    sign(",
        {
            "project/Cargo.lock": '[[package]]\r\nname = "my-signer"\r\nversion = "0.3.1"\r\n',
            "cargo/registry/src/index/my-signer-0.3.1/src/lib.rs": "mod keys;\npub use crate::keys::sign;\n",
            "cargo/registry/src/index/my-signer-0.3.1/src/keys.rs": "pub fn sign(wanted: u8) {}\n",
        },
        "index/my-signer-0.3.1/src/keys.rs",
    ),
    "active environment": (
        "a.py",
        "from signer import sign\nsign(",
        {"active/pyvenv.cfg": "", "active/Lib/site-packages/signer.py": "raise SystemExit\ndef sign(wanted): ...\n"},
        "site-packages/signer.py",
    ),
}


@pytest.mark.parametrize("kind", LIBRARIES)
def test_installed_and_mapped_modules_are_found_unless_they_are_excluded(session, tmp_path, monkeypatch, kind):
    name, text, files, path = LIBRARIES[kind]
    write(tmp_path, files)
    for variable, folder in {"GOMODCACHE": "go", "CARGO_HOME": "cargo", "VIRTUAL_ENV": "active"}.items():
        monkeypatch.setenv(variable, str(tmp_path / folder))
    editor = session({".gitignore": "node_modules\n"})
    assert [(shown, "wanted" in text) for shown, text in editor.files(editor.open(name, text))] == [(path, True)]
    assert session({}, exclude=("/".join(path.split("/")[-2:]), Path(path).name)).shown(name, text) == ""


@pytest.mark.parametrize(
    "damaged",
    [
        "",
        "[",
        '{"types": "\\ud800", "compilerOptions": {"baseUrl": "\\ud800"}}',
        "[" * 100_000,
        "[1]",
        '{"types": 3, "exports": [[]], "main": "\\u0000", "extends": "\\u0000"}',
    ],
)
def test_a_damaged_manifest_costs_only_its_own_context(session, damaged):
    files = {"tsconfig.json": damaged, "node_modules/x/package.json": damaged, "b.ts": "export function kept() {}\n"}
    assert "kept" in session(files).shown("a.ts", "import { y } from 'x';\nimport { kept } from './b';\n")


@pytest.mark.parametrize(
    "content",
    [SIGNER + "# padding\n" * 60_000, SIGNER + "a = 1;" * 9000, SIGNER + "\0", None, "no packages"],
    ids=["huge", "minified", "binary", "pipe", "no packages"],
)
def test_an_odd_library_or_environment_costs_only_its_own_context(session, content):
    editor = session({".venv/pyvenv.cfg": "", "util.py": "def kept(): ...\n"})
    if content is None:
        (editor.root / PACKAGES).mkdir(parents=True)
        os.mkfifo(editor.root / PACKAGES / "signer.py")
    else:
        write(editor.root, {".venv/lib" if content == "no packages" else f"{PACKAGES}/signer.py": content})
    assert editor.shown("a.py", "from util import kept\n" + SIGNING) == "util.py\ndef kept(): ...\n"


@pytest.mark.parametrize("linked", [PACKAGES, f"{PACKAGES}/signer.py"])
def test_no_link_leads_out_of_a_library(session, tmp_path, linked):
    write(tmp_path, {"outside/signer.py": SIGNER})
    editor = session({".venv/pyvenv.cfg": ""})
    (editor.root / linked).parent.mkdir(parents=True)
    (editor.root / linked).symlink_to(tmp_path / "outside" / ("" if linked == PACKAGES else "signer.py"))
    assert editor.shown("a.py", SIGNING) == ""


def test_no_manifest_leads_out_of_a_library_or_the_project(session, tmp_path):
    write(tmp_path, {"outside.d.ts": "export function sign(): void;\n"})
    files = {
        "node_modules/x/package.json": '{"types": "../../../outside.d.ts"}',
        "tsconfig.json": '{"compilerOptions": {"paths": {"y": ["../outside"]}}}',
    }
    assert session(files).shown("a.ts", "import { sign } from 'x';\nimport { sign } from 'y';\nsign(") == ""


def every_source(editor, folder):
    """A prompt that draws on a library, an edit, an open text and a sibling test, each with a word of its own."""
    files = {
        f"{folder}.venv/pyvenv.cfg": "",
        f"{folder}{PACKAGES}/signer.py": SIGNER,
        f"{folder}edited.sql": "select deleted_word;\n",
        f"{folder}notes.md": "The signer has a similar_word.\n",
        f"{folder}test_b.py": "sibling_word()\n",
    }
    write(editor.root, files)
    replace(editor.open(f"{folder}edited.sql"), "deleted_word", "1")
    editor.open(f"{folder}notes.md")
    return editor.open(f"{folder}test_a.py", SIGNING)


WORDS = {"unsign_within", "deleted_word", "similar_word", "sibling_word"}
EXCLUDED = ("signer.py", "*.sql", "notes.md", "test_b.py")


@pytest.mark.parametrize(
    ("files", "preferences", "words"),
    [
        ({}, {}, WORDS),
        ({}, {"other_files": False}, set()),
        ({}, {"exclude": EXCLUDED}, set()),
        ({}, {"exclude": (".venv/",), "exclude_languages": ("markdown", "sql")}, {"sibling_word"}),
        ({".gitignore": "\n".join(EXCLUDED)}, {}, {"unsign_within"}),
        ({".kogd.toml": "other_files = false"}, {}, set()),
        ({"app/.venv/.kogd.toml": "other_files = false"}, {}, WORDS - {"unsign_within"}),
    ],
)
def test_every_source_obeys_the_exclusions(session, files, preferences, words):
    editor = session(files, **preferences)
    shown = str(editor.files(every_source(editor, "app/")))
    assert {word for word in WORDS if word in shown} == words


@pytest.mark.parametrize("setting", [f"exclude = {list(EXCLUDED)}", "other_files = false"])
def test_a_new_setting_holds_for_every_source_without_waiting_for_the_index(session, setting):
    editor = session({})
    source = every_source(editor, "")
    order = [path for path, _ in editor.files(source)]
    assert order == ["site-packages/signer.py", "notes.md", "test_b.py", "edited.sql.diff"]
    editor.workspace.close()
    write(editor.root, {".kogd.toml": setting})
    assert editor.files_now(source) == []


@pytest.mark.parametrize(
    ("name", "identifier"),
    [(".env", ""), ("id_rsa", ""), ("a.cfg", "dotenv"), ("link.txt", ""), ("own/a.txt", ""), ("Untitled-1", "")],
)
def test_neither_the_text_nor_the_edits_of_a_secret_private_or_unsaved_file_are_sent(session, name, identifier):
    text = "signer one\n"
    editor = session(
        {"own/.kogd.toml": "other_files = false"} | dict.fromkeys([".env", "id_rsa", "a.cfg", "own/a.txt"], text)
    )
    (editor.root / "link.txt").symlink_to(editor.root / ".env")
    replace(editor.open(name, text, identifier), "one", "two")
    assert editor.shown("a.py", SIGNING) == ""


def test_passages_and_libraries_are_masked_as_parts_of_their_whole_files(session):
    far = "filler: 1\n\n" * 40
    files = {
        "app.yaml": f"password: {SECRET}\n{far}signer: {SECRET}\n",
        ".venv/pyvenv.cfg": "",
        f"{PACKAGES}/signer.py": f'password = "{SECRET}"\n{far}class Signer:\n    def f(self, a="{SECRET}"): ...\n',
    }
    editor = session(files)
    editor.open("app.yaml")
    shown = editor.shown("a.py", SIGNING)
    assert "signer: MASKED_SECRET" in shown and 'a="MASKED_SECRET"' in shown and SECRET not in shown


FAR = "\n" * 30


@pytest.mark.parametrize(
    ("text", "edits"),
    [
        (f"password: {SECRET}\n", [(SECRET, "${PASSWORD}")]),
        (f"password: {SECRET}{FAR}copy: {SECRET}\n", [(f"copy: {SECRET}", "")]),
        (f"password: {SECRET}\nuser: ada\n", [("ada", "bob")]),
        (f"value: {SECRET}\n", [("value", "password")]),
        (f"value: none{FAR}end\n", [("none", SECRET), ("end", "last"), ("value", "password")]),
    ],
    ids=["deleted", "deleted copy", "beside", "named", "named later"],
)
def test_an_edit_never_shows_a_credential(session, text, edits):
    editor = session({"app.yaml": f"{text}{FAR}harmless\n"})
    source = editor.open("app.yaml")
    for old, new in [*edits, ("harmless", "changed")]:
        replace(source, old, new)
    shown = editor.shown("a.py", "value = password = copy = ")
    assert "-harmless\n+changed\n" in shown and SECRET not in shown


def test_a_files_own_edit_is_withdrawn_when_the_latest_keys_reveal_a_credential(session):
    editor = session({"a.py": f"first = 1{FAR}"})
    source = editor.open("a.py")
    replace(source, "1", f'"{PHRASE}"')
    source.edit(source.document.end, source.document.end, "second = ")
    editor.files(source, 8000)  # its own edits are taken up when the prompt changes anyway
    assert PHRASE in str(editor.files(source))
    source.edit(source.document.end, source.document.end, f'password = "{PHRASE}"\n')
    assert editor.files(source) == []


def test_a_passage_is_withdrawn_when_the_edited_file_names_its_value_as_a_credential(session):
    editor = session({"notes.md": f"For the signer, try {PHRASE}\n"})
    editor.open("notes.md")
    assert "For the signer" in editor.shown("a.py", "signer = ")
    assert editor.shown("a.py", f'password = "{PHRASE}"\nsigner = ') == ""


@pytest.mark.parametrize("later_edits", [0, 7])
@pytest.mark.parametrize("steps", [[], [""], [PHRASE[:-2], ""]], ids=["kept", "deleted", "shortened and deleted"])
def test_a_credential_stays_withheld_once_its_name_has_gone(session, steps, later_edits):
    editor = session({"b.py": f'password = "{PHRASE}"\nharmless = 1\n', "c.txt": "0\n"})
    source, other, main = (
        editor.open("b.py"),
        editor.open("c.txt"),
        editor.open("a.py", "from b import *\nvalue(harmless"),
    )
    for old, new in [("password", "value"), *zip([PHRASE, *steps], steps, strict=False)]:
        replace(source, old, new)
        assert "horse2" not in str(editor.files(main))
    for number in range(later_edits):
        replace(other, str(number), str(number + 1))
        editor.files(main)
    shown = str(editor.files(main))
    assert "harmless = 1" in shown and "horse2" not in shown


def test_a_password_with_no_name_is_left_out_of_passages_and_edits(session):
    editor = session({"notes.md": f"The signer:\nbob / {SECRET}\n", "b.py": f'connect("bob", "{SECRET}")\n'})
    editor.open("notes.md")
    replace(editor.open("b.py"), f'"{SECRET}"', "ask()")
    assert editor.shown("a.py", "signer = ") == "notes.md\nThe signer:\n"


@pytest.mark.parametrize("name", ["people.CSV", "app.log.1", "rows.jsonl"])
def test_records_are_no_context(session, name):
    editor = session({name: "signer,ada\n"})
    replace(editor.open(name), "ada", "bob")
    assert editor.shown("a.py", "signer = ") == ""


def test_lifting_an_exclusion_does_not_release_what_was_deleted_under_it(session):
    editor = session({"b.txt": "confidential\n"})
    source, main = editor.open("b.txt"), editor.open("a.py", "x = ")
    write(editor.root, {".kogd.toml": 'exclude = ["b.txt"]'})
    replace(source, "confidential", "public")
    editor.files(main)
    (editor.root / ".kogd.toml").unlink()
    assert editor.files(main) == []


def test_closing_a_file_forgets_its_edits(session):
    editor = session({"b.txt": f"one{FAR}two\n"})
    source = editor.open("b.txt")
    replace(source, "one", "discarded")
    replace(source, "two", "discarded")
    source.close()
    assert editor.shown("a.py", "x = ") == ""


def test_keys_merge_into_edits_and_the_latest_edit_is_last(session):
    editor = session({"b.py": f"one = 1{FAR}two = 2\n", "c.txt": "old\n"})
    source = editor.open("b.py")
    for old, new in [("one", "u"), ("u", "un"), ("un", "uno"), ("2", "3"), ("3", "2")]:
        replace(source, old, new)
    replace(editor.open("c.txt"), "old", "new")
    assert editor.files(editor.open("a.py", "x = ")) == [
        ("b.py.diff", "@@\n-one = 1\n+uno = 1\n \n"),
        ("c.txt.diff", "@@\n-old\n+new\n"),
    ]


def test_a_long_edit_is_shown_by_its_start_unless_any_of_it_is_a_credential(session):
    editor = session({"b.txt": f"old\n{'long ' * 200}\n", "c.yaml": "old\n"})
    pasted = "".join(f"line {number} of the pasted text\n" for number in range(60))
    replace(editor.open("b.txt"), "old\n", pasted)
    replace(editor.open("c.yaml"), "old", f"first: {PHRASE}\n{pasted}password: {PHRASE}")
    ((path, text),) = editor.files(editor.open("a.py", "x = "))
    assert (
        path == "b.txt.diff" and text.startswith("@@\n-old\n+line 0 of") and text.endswith("text\n") and len(text) < 800
    )


def test_a_project_inside_a_folder_named_test_holds_no_tests_for_that(tmp_path):
    editor = Session(tmp_path / "test", {"b.py": "print(1)\n"}, {})
    assert editor.shown("a.py", "x = ") == ""
    editor.workspace.close()


def test_typing_and_its_own_edits_leave_the_other_files_as_they_are(session):
    editor = session({"test_a.py": ""})
    source = every_source(editor, "")
    files = editor.files(source)
    for line in range(12):
        replace(source, "import", "import ")
        source.edit(source.document.end, source.document.end, f"\n    total = {line}")
        assert editor.files(source) == files


def test_a_prompt_that_was_frozen_ahead_of_the_index_gains_its_findings_at_the_next_key(session):
    editor = session({"app.py": "def finish_request(app): ...\n"})
    caller, callee = editor.open("ctx.py", "app."), editor.open("app.py")
    replace(callee, "finish_request", "run_teardown")
    anchor, welcome = Anchor(caller), Welcome(id=0, model="", context_bytes=16_384)

    def files_after(key):
        caller.edit(caller.document.end, caller.document.end, key)
        return anchor.prompt(caller.snapshot(caller.document.end), welcome).request.files

    with editor.workspace._index._lock:  # holds the index back
        assert "app.py.diff" not in [file.path for file in files_after("r")]
    asyncio.run(editor.workspace.settled())
    assert "+def run_teardown" in files_after("u")[-1].text


def test_a_cell_sees_the_cells_above_it_and_what_they_import(session):
    editor = session({"util.py": "def helper(wanted): ...\n"})
    editor.open("n.ipynb", f'from util import helper\nrows = load("{SECRET}")', "python", "z")
    editor.open("n.ipynb", "Some prose.", "markdown", "y")
    editor.open("other.ipynb", "elsewhere = 1", "python", "y")
    cell = editor.open("n.ipynb", "helper(", "python", "x")
    editor.open("n.ipynb", f'password = "{SECRET}"', "python", "w")
    assert editor.files(cell) == [
        ("util.py", "def helper(wanted): ...\n"),
        ("n.ipynb", 'from util import helper\nrows = load("MASKED_SECRET")\n'),
    ]
    write(editor.root, {".kogd.toml": "other_files = false"})
    assert editor.files_now(cell) == []


def test_the_nearest_cells_fit_a_small_budget(session):
    editor = session({})
    for number in range(100):
        editor.open("n.ipynb", f"größe_{number} = {number}", "python", f"cell{number}")
    ((_, text),) = editor.files(editor.open("n.ipynb", "x = ", "python", "last"), 1000)
    assert text.lstrip().startswith("größe_") and text.endswith("größe_99 = 99\n") and "größe_0" not in text
