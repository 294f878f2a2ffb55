"""The README and the manual link only to pages and headings that exist, and name only files that exist."""

import functools
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = ("bench", "comm", "engine", "kernels", "kogd", "lsp", "tests")
TOP_FOLDERS = (*SOURCE_FOLDERS, ".ci", "deploy", "docs", "editors", "examples", "requirements")
LSP_METHODS = re.findall(r"^method (\S+)", Path(__file__).with_name("surface.txt").read_text(encoding="utf-8"), re.M)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


@functools.cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = [tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    links = [token.attrs.get("href") or token.attrs.get("src") for token in tokens(page)]
    html = " ".join(token.content for token in tokens(page) if token.type.startswith("html"))
    return [link for link in links + re.findall(r'src="(.*?)"', html) if link and "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@functools.cache
def source_paths():
    return [path.as_posix() for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]


def exists(name):
    """A path starts from the root or, where its page names the package, from a folder of the source."""
    return (ROOT / name).exists() or any(path.endswith(f"/{name.rstrip('/')}") for path in source_paths())


def named_paths(page):
    """Only the internals speak of our files alone. Elsewhere a path is ours if it starts with one of our folders."""
    kinds = ("code_inline",) if page.parent.name == "internals" else ("code_inline", "fence")
    code = " ".join(token.content for token in tokens(page) if token.type in kinds)
    words = [word for word in re.findall(r"[\w./~<>$-]+", code) if word not in LSP_METHODS]
    if page.parent.name == "internals":
        return [word for word in words if re.search(r"/|\.(py|cuh?|scm)$", word) and not word.startswith(".venv")]
    modules = [module.replace(".", "/") + ".py" for module in words if re.fullmatch(r"bench(\.\w+)+", module)]
    return [word for word in words if "/" in word and word.split("/")[0] in TOP_FOLDERS] + modules


@each_page
def test_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


@each_page
def test_named_files_exist(page):
    assert [name for name in named_paths(page) if not exists(name)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in relative_links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()
