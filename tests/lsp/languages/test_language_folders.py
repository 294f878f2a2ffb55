"""A language is one folder of data and queries."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kogd_lsp
from kogd_lsp.context.workspace.summary import summarize
from kogd_lsp.languages import LANGUAGES, language_for
from kogd_lsp.languages.definitions import NodeKind
from tests.lsp.projects import write

PACKAGE = Path(kogd_lsp.__file__).parent

# Starlark, which Python's grammar can parse.
STARLARK = {
    "__init__.py": r"""
import re

from kogd_lsp.languages.import_rules import ImportRules, importing
from kogd_lsp.languages.language import ALWAYS, DOUBLE_QUOTE, Language

STARLARK = Language(
    name="starlark",
    identifiers=("starlark",),
    extensions=(".star",),
    grammar="tree_sitter_python:language",
    elided_body="...",
    import_rules=ImportRules(
        first_line=re.compile(r"load\("),
        statement=re.compile(r'load\("(?P<path>[^"]+)"(?P<names>[^)]*)'),
        read=lambda match: [importing("beside", [match["path"]], match["names"])],
    ),
    line_comment="#",
    quotes=(DOUBLE_QUOTE,),
    opens_block=re.compile(":$"),
    finished=re.compile("[^:]$"),
    final=ALWAYS,
)
""",
    "definitions.scm": "(function_definition) @function\n",
    "imports.scm": '((expression_statement (call function: (identifier) @_name)) @import (#eq? @_name "load"))\n',
    "comments.scm": "; inherits: python\n",
}

USE_STARLARK = r'''
import json, sys
from pathlib import Path

from kogd_lsp.context.window import ContextWindow
from kogd_lsp.refactor.source import Source
from kogd_lsp.completion.stopping.rule import StopRule
from tests.lsp.projects import Editing

editing = Editing(Path(sys.argv[1]), {"shapes.star": 'def area(box):\n    """In mm."""\n    return 1\n'})
steps = "".join(f"def step{number}(a):\n    return a + {number}\n\n" for number in range(200))
editing.open("main.star", f'load("shapes.star", "area")\n\n{steps}def last(box):\n    ')
rule = StopRule(editing.language, ("def last(box):\n",), "    ", "")
print(json.dumps({
    "targets": [each.name for each in Source(editing.language, b"# First.\ndef a(): pass\ndef b(): pass\n").units()],
    "files": editing.context(),
    "outline": ContextWindow(editing.language).context(editing.document, editing.cursor, 2000).prefix[0],
    "suggestion": rule.feed("a = 1\n    return a\nb = 2\n").text,
}))
'''


def test_a_language_made_of_one_new_folder_works(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "kogd_lsp")
    write(package / "languages/starlark", STARLARK)
    first_on_path = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
    command = [sys.executable, "-c", first_on_path + USE_STARLARK, tmp_path / "project"]
    result = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]))
    assert result["targets"] == ["a", "b"]
    assert result["files"] == {"shapes.star": 'def area(box):\n    """In mm."""\n'}
    assert re.fullmatch(r'load\("shapes.star", "area"\)\n(def step\d+\(a\): \.\.\.\n)+', result["outline"])
    assert result["suggestion"] == "a = 1\n    return a"


@pytest.mark.parametrize("language", LANGUAGES, ids=lambda language: language.name)
def test_a_kind_goes_by_the_type_of_a_node_alone(language):
    """The answer for one node is kept for all of its type, so a condition in the pattern would be ignored."""
    text = re.sub(
        r";.*", "", (PACKAGE / "languages" / (language.folder or language.name) / "definitions.scm").read_text()
    )
    kind = rf"@(?:{'|'.join(NodeKind.__args__)})\b"
    bare = rf"^(?:\(\w+\)|\[\s*(?:\(\w+\)\s*)+\])(?: {kind})+$"
    assert not re.search(kind, re.sub(bare, "", text, flags=re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.lua", 'local function kept() end\nlocal b = require("b").c\n'),
        ("a.js", 'let kept\nvar b = require("b").c\n'),
    ],
)
def test_a_definition_just_above_a_require_is_not_taken_for_an_import(name, text):
    summary = summarize(language_for(name), text, lambda: None)
    assert [each.names for each in summary.definitions] == [("kept",)]


def test_nothing_outside_the_languages_imports_a_language_folder():
    folders = "|".join(language.folder or language.name for language in LANGUAGES)
    imports_a_folder = re.compile(rf"kogd_lsp\.languages(?:\.| import .*\b)(?:{folders})\b")
    outside = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / "languages")]
    assert outside and [path for path in outside if imports_a_folder.search(path.read_text(encoding="utf-8"))] == []


def test_a_grammar_is_loaded_only_when_a_file_needs_it():
    program = (
        "import sys, kogd_lsp.server\n"
        "from kogd_lsp.languages import language_for, parsing\n"
        "parsing.parse(language_for('a.rb'), b'a')\n"
        "print(*{name.partition('.')[0] for name in sys.modules if name.startswith('tree_sitter_')})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["tree_sitter_ruby"]
