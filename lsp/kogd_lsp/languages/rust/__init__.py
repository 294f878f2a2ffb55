"""Rust."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kogd_lsp.languages.import_rules import NAME, Import, ImportRules, importing
from kogd_lsp.languages.language import BLOCK_COMMENT, C_LIKE, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules
from kogd_lsp.languages.rust.libraries import installed, mapped
from kogd_lsp.languages.use_rules import UseRules, names

_MOST_USE_DEPTH = 8


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    if match.lastgroup == "mod":
        yield importing("above", [f"{match['mod']}.rs", f"{match['mod']}/mod.rs"], match["mod"])
        return
    for use in _flattened(match["use"]):
        first, *rest = NAME.findall(use.split(" as ")[0]) or ["std"]
        if first in ("std", "core", "alloc"):
            continue
        is_own = first in ("crate", "self", "super")
        crates = [""] if is_own else [f"{first}/", f"{first}/src/", f"{first.replace('_', '-')}/src/"]
        parts = [part for part in rest if part not in ("self", "super")]
        stems = ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
        paths = [f"{crate}{stem}{end}" for stem in stems for crate in crates for end in (".rs", "/mod.rs")]
        tops = ["mod.rs", "lib.rs", "main.rs"][first == "crate" :] if is_own else [f"{first}.rs", f"{first}/mod.rs"]
        paths += [*tops, *(f"{crate}lib.rs" for crate in crates[1:])]
        yield importing("above", paths, use, "" if is_own else first)


def _flattened(tree: str) -> Iterator[str]:
    """`a::{b, c::{d as e}}` gives `a::b` and `a::c::d as e`."""
    prefixes = [""]
    for text, mark in re.findall(r"([^{},]*)([{},]|\Z)", tree):
        path = prefixes[-1] + " ".join(text.split())
        if mark == "{":
            if len(prefixes) > _MOST_USE_DEPTH:
                return
            prefixes.append(path)
        elif text.strip():
            yield path
        if mark == "}" and len(prefixes) > 1:
            prefixes.pop()


_IMPORT_RULES = ImportRules(
    # It may be a trait, unless it is from one of the standard modules that have none.
    works_unnamed=re.compile(r"^(?!std::(?:cell|collections|fs|path|rc|sync|time)::).*::[A-Z]\w*$"),
    first_line=re.compile(r"(?:pub\S* )?(?:use\b|extern crate\b|mod \w+;)"),
    statement=re.compile(r"(?:pub(?:\(\w+\))? )?(?:use (?P<use>[\w\s:{},*]++)|mod (?P<mod>\w+);)"),
    read=_read_import,
    qualified_name=re.compile(r"(?<![\w:.])(?P<use>[a-z]\w*+(?:::\w++)++)"),
    mapped=mapped,
    installed=installed,
    redundant=re.compile(r"\bself\b"),
    passes_on=re.compile(r"/(?:mod|lib)\.rs$"),
    has_own_folder=True,
)

_COMMON_MEMBERS = names(
    """
    and_then as_bytes as_mut as_ref as_slice as_str borrow chars cmp collect eq expect extend fmt get_mut into into_iter
    is_err is_none is_ok is_some iter_mut map_err partial_cmp push_str take to_owned to_vec unwrap unwrap_or write_all
    """
)

RUST = replace(
    C_LIKE,
    name="rust",
    identifiers=("rust",),
    extensions=(".rs",),
    grammar="tree_sitter_rust:language",
    use_rules=UseRules(
        standard_packages=names("std core alloc"),
        manifest="Cargo.toml",
        package_name=re.compile(r'(?m)^name *= *"([^"]+)"'),
        has_separate_methods=True,
        extensions_only_override=True,
        common_members=_COMMON_MEMBERS,
    ),
    import_rules=_IMPORT_RULES,
    refactor_rules=RefactorRules(has_relative_imports=True, reexporting_file=re.compile(r"(?:^|/)(?:mod|lib)\.rs$")),
    quotes=(
        replace(BLOCK_COMMENT, nests=True),
        Quote(r'\b[bc]?r(?P<tag>#*)"', '"{tag}', multiline=True, escapes=False),
        Quote('"', '"', multiline=True),
        Quote(r"'(?=\\|.?'|$)", "'"),  # not a lifetime
    ),
    placeholder=re.compile(r"(?:todo|unimplemented)!\(\)"),
)
