"""Rust."""

import re
from dataclasses import replace
from pathlib import Path

from kogd_lsp.languages.language import BLOCK_COMMENT, CLOSED, TERMINATED, Language, Quote

RUST = Language(
    name="rust",
    identifiers=("rust",),
    extensions=(".rs",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_rust:language",
    imports=("use_declaration", "extern_crate_declaration"),
    functions=("function_item",),
    containers=("impl_item", "trait_item", "mod_item"),
    line_comment="//",
    quotes=(
        replace(BLOCK_COMMENT, nests=True),
        Quote(r'\b[bc]?r(?P<tag>#*)"', '"{tag}', multiline=True, escapes=False),
        Quote('"', '"', multiline=True),
        Quote(r"'(?=\\|.?'|$)", "'"),  # not a lifetime
    ),
    placeholder=re.compile(r"(?:todo|unimplemented)!\(\)"),
    finished=TERMINATED,
    final=CLOSED,
)

LANGUAGES = (RUST,)
