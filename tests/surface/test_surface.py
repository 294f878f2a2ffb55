"""The public surface is what surface.txt pins, and the manual names it."""

import functools
import re
from pathlib import Path

import pytest

from tests.surface import declared, observed

REFERENCE = declared.ROOT / "docs" / "reference"
_, *SECTIONS = re.split(r"^## ", Path(__file__).with_name("surface.txt").read_text(encoding="utf-8"), flags=re.M)
PINNED = {name: [*filter(None, lines)] for name, *lines in map(str.splitlines, SECTIONS)}

DECLARED = {
    "Commands": declared.commands,
    "Settings": declared.user_settings,
    "Variables": declared.variables,
    "Repository settings": declared.repository_keys,
    "HTTP routes": declared.routes,
    "HTTP requests": declared.request_fields,
    "HTTP errors": declared.http_errors,
    "Wire messages": declared.wire_messages,
    "VS Code": declared.vscode,
    "Python": declared.python_names,
}
OBSERVED = ("Exit statuses", "JSON output", "HTTP replies", "Metrics", "Language server")

SETTINGS = "|".join(line.split()[0] for line in PINNED["Settings"])
# For each part, what a user would type of a line. Fields deep inside a body are OpenAI's to describe.
TYPED = {
    "Commands": r"^kogd (?:keys )?([a-z]+)$|(--[\w-]+)",
    "Exit statuses": r"^(\d+)",
    "JSON output": r"^\w+ --json (?:timings\.)?(\w+)$",
    "Settings": r"^(\w+) =| takes (\w+)$",
    "Variables": rf"(?i)^(?!KOGD_(?:{SETTINGS})$)(\w+)",  # a setting's variable follows a rule
    "Repository settings": r"^(\w+)",
    "HTTP routes": r"^(.+)",
    "HTTP requests": r"^\S+ (\w+):",
    "HTTP replies": r"^/infill (?!index)(\w+)$",
    "HTTP errors": r"^\d+ (\w+)",
    "Metrics": r"^kogd_(\w+)| label (\w+)",
    "Wire messages": r"^(\w+)$|\.(\w+):| may be (\w+)",
    "Language server": r"^(?:method|command|option|kogd/\w+ \w+) (\S+)",
    "VS Code": r"^(?:command|setting) (\S+)",
    "Neovim": r"^command :Kogd .*?(\w+)$|^option (?:keys\.)?(\w+)|^(?:function|highlight|event|variable) (\w+)",
    "Python": r"^(\w+): (?:class|function)$|^\w+\.(\w+):|\((?!message)(\w+)",
}


def compare(part, lines):
    lines = list(dict.fromkeys(lines))
    gone = [line for line in PINNED[part] if line not in lines]
    new = [line for line in lines if line not in PINNED[part]]
    advice = []
    if gone:
        advice += ["These are gone or changed, which breaks programs that use them. Make them work again:", *gone]
    if new:
        advice += [
            f"These are new. If they are meant to last, add them under `## {part}` in tests/surface/surface.txt and "
            "describe them in the docs. What existing callers would have to give needs a default:",
            *new,
        ]
    if advice:
        pytest.fail("\n".join(advice), pytrace=False)


@pytest.fixture(scope="module")
def running():
    return observed.observe()


@pytest.mark.parametrize("part", DECLARED)
def test_the_code_declares_what_is_pinned(part):
    compare(part, DECLARED[part]())


@pytest.mark.parametrize("part", OBSERVED)
def test_a_running_kogd_shows_what_is_pinned(part, running):
    compare(part, running[part])


def test_the_neovim_plugin_has_what_is_pinned(require_program):
    compare("Neovim", declared.neovim(require_program("nvim")))


def test_every_pinned_part_is_compared():
    assert set(PINNED) == {*DECLARED, *OBSERVED, "Neovim"}


@functools.cache
def code_in(page):
    return " ".join(re.findall(r"```.*?```|`[^`]+`", (REFERENCE / page).read_text(encoding="utf-8"), re.S))


@pytest.mark.parametrize("part", PINNED)
def test_the_docs_name_what_a_user_would_type(part):
    """In the part's row of compatibility.md, or on a page that the row links to."""
    row = re.search(rf"^\| {part} \|.*", (REFERENCE / "compatibility.md").read_text(encoding="utf-8"), re.M)
    assert row, f"docs/reference/compatibility.md needs a row for {part}"
    code = " ".join([*re.findall(r"`[^`]+`", row[0]), *map(code_in, re.findall(r"\]\(([\w./]+\.md)", row[0]))])
    names = {match[match.lastindex] for line in PINNED[part] for match in re.finditer(TYPED[part], line)}
    missing = sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w/-])", code))
    assert names and not missing, f"name {missing} on a page that docs/reference/compatibility.md links to for {part}"
