"""Scala."""

import re
from dataclasses import replace

from kogd_lsp.languages.import_rules import KEYWORD_DECLARATION, OWN_FOLDER, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, DOUBLE_QUOTE, LINE_ENDED, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules
from kogd_lsp.languages.use_rules import UseRules, names

SCALA = replace(
    LINE_ENDED,
    name="scala",
    identifiers=("scala",),
    extensions=(".scala", ".sbt"),
    grammar="tree_sitter_scala:language",
    use_rules=UseRules(
        standard_packages=names("java scala"),
        has_namespaces=True,
        sees_own_members=True,
        has_keywords=True,
        has_overloads=True,
    ),
    import_rules=ImportRules(
        first_line=re.compile(r"(?:import|package)\b"),
        redundant=re.compile(r"^import |\.(?:\{[^}]*\}|\w+(?: as \w+)?)$"),
        works_unnamed=re.compile(r"(?i:implicit|language|syntax|conver)|::[a-z]\w*$"),  # it may be an implicit
        implicit=(OWN_FOLDER,),
        package_file=re.compile(r".*\.scala"),
        declared_name=KEYWORD_DECLARATION,
        type_file="{}.scala".format,
    ),
    refactor_rules=RefactorRules(
        class_frame="class {name} {{\n{members}\n}}",
        has_free_functions=False,
        imports_extensions=True,
        has_relative_imports=True,
        file_header=re.compile(r"#!|package [\w.]+\s*$"),
        stub_statement=re.compile(r"(?s)\?\?\?|throw new (?:NotImplemented|UnsupportedOperation).*"),
    ),
    quotes=(
        replace(BLOCK_COMMENT, nests=True),
        Quote('"""', '"""', multiline=True, escapes=False),
        DOUBLE_QUOTE,
        Quote(r"'(?=\\|.')", "'"),  # not a symbol or a quoted expression
    ),
    branching=re.compile(r"\b(?:if|else|try|do|for)\b"),
    continuation=re.compile(r"(?:else|catch|finally|yield|extends|with|end)\b|[{.]"),
    placeholder=re.compile(r"\?\?\?"),
)
