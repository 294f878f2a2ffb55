"""Swift."""

import re
from dataclasses import replace

from kogd_lsp.languages.import_rules import KEYWORD_DECLARATION, OWN_FOLDER, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, DOUBLE_QUOTE, LINE_ENDED, TRIPLE_QUOTE, Quote
from kogd_lsp.languages.refactor_rules import CONDITION_LINE, RefactorRules
from kogd_lsp.languages.use_rules import UseRules

SWIFT = replace(
    LINE_ENDED,
    name="swift",
    identifiers=("swift",),
    extensions=(".swift",),
    grammar="tree_sitter_swift:language",
    use_rules=UseRules(sees_own_members=True, has_keywords=True, has_overloads=True, checks_arguments=False),
    # The files of a module see each other without imports.
    import_rules=ImportRules(
        first_line=re.compile(r"(?:@\w+ )?import\b"),
        implicit=(OWN_FOLDER,),
        package_file=re.compile(r".*\.swift"),
        declared_name=KEYWORD_DECLARATION,
        type_file="{}.swift".format,
    ),
    refactor_rules=RefactorRules(
        condition_line=CONDITION_LINE,
        class_frame="class {name} {{\n{members}\n}}",
        constructors=("init",),
        has_free_functions=False,
        stub_statement=re.compile(r"(?is)fatalError\((?:\)|.*(?:todo|implemented).*)"),
    ),
    quotes=(
        replace(BLOCK_COMMENT, nests=True),
        Quote('(?P<tag>#+)"', '"{tag}', multiline=True, escapes=False),
        TRIPLE_QUOTE,
        DOUBLE_QUOTE,
    ),
    outdented=re.compile(r"(?:case|default|@unknown)\b|#(?:if|else|elseif|endif)\b"),
)
