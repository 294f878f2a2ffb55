"""Kotlin."""

import re
from dataclasses import replace

from kogd_lsp.languages.import_rules import KEYWORD_DECLARATION, OWN_FOLDER, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, LINE_ENDED, SINGLE_QUOTE, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules
from kogd_lsp.languages.use_rules import UseRules, names

KOTLIN = replace(
    LINE_ENDED,
    name="kotlin",
    identifiers=("kotlin",),
    extensions=(".kt", ".kts"),
    aliases=("kt",),
    grammar="tree_sitter_kotlin:language",
    use_rules=UseRules(
        standard_packages=names("java kotlin"),
        has_namespaces=True,
        imports_whole_paths=True,
        other_users=re.compile(r"\.(?:java|groovy)$"),
        sees_own_members=True,
        has_keywords=True,
        has_overloads=True,
        checks_arguments=False,
    ),
    import_rules=ImportRules(
        first_line=re.compile(r"(?:import|package)\b"),
        works_unnamed=re.compile(r"::(?:[gs]etValue|provideDelegate|[gs]et|invoke|plus|minus|times|div|contains)$"),
        implicit=(OWN_FOLDER,),
        package_file=re.compile(r".*\.kt"),
        declared_name=KEYWORD_DECLARATION,
        type_file="{}.kt".format,
    ),
    refactor_rules=RefactorRules(
        class_frame="class {name} {{\n{members}\n}}",
        has_free_functions=False,
        imports_extensions=True,
        declaration_types=re.compile("assignment|declaration$|type_alias"),
        file_header=re.compile(r"#!|@file:|package\b"),
        stub_statement=re.compile(r"(?s)(?:= *)?(?:TODO\(|throw (?:NotImplemented|UnsupportedOperation)).*"),
    ),
    quotes=(
        replace(BLOCK_COMMENT, nests=True),
        Quote('"""', '"""', multiline=True, escapes=False, interpolation="${"),
        Quote('"', '"', interpolation="${"),
        SINGLE_QUOTE,
        Quote("`", "`", escapes=False),
    ),
    placeholder=re.compile(r"TODO\(.*\)"),
)
