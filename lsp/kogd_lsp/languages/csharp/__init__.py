"""C#."""

import re
from dataclasses import replace

from kogd_lsp.languages.c.preprocessor import find_hidden_conditions
from kogd_lsp.languages.import_rules import KEYWORD_DECLARATION, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, C_LIKE, DOUBLE_QUOTE, SINGLE_QUOTE, Quote
from kogd_lsp.languages.refactor_rules import CONDITION_LINE, RefactorRules
from kogd_lsp.languages.use_rules import UseRules, names

CSHARP = replace(
    C_LIKE,
    name="csharp",
    identifiers=("csharp", "cs"),
    extensions=(".cs", ".csx"),
    aliases=("cs", "c#"),
    grammar="tree_sitter_c_sharp:language",
    use_rules=UseRules(
        other_users=re.compile(r"\.(?:razor|cshtml|xaml|fs|vb)$"),
        standard_packages=names("System"),
        has_namespaces=True,
        sees_own_members=True,
        has_keywords=True,
        has_overloads=True,
    ),
    # A `using` names a namespace, which says nothing sure about files.
    import_rules=ImportRules(
        first_line=re.compile(r"(?:global )?using [^(]*;"), declared_name=KEYWORD_DECLARATION, type_file="{}.cs".format
    ),
    refactor_rules=RefactorRules(
        hiding_macros=re.compile(rb"(?m)^[ \t]*#[ \t]*el(?:se|if)\b.*"),  # the grammar would skip all of that branch
        find_hidden_text=find_hidden_conditions,
        condition_line=CONDITION_LINE,
        has_free_functions=False,
        declaration_types=re.compile("assignment|declaration"),
        file_header=re.compile(r"(?:define|undef|nullable|pragma|region|endregion|extern alias)\b"),
        droppable_statement=re.compile(r"Console\.|Debug\.Assert\b|(?:end)?region\b|nullable\b|;"),
    ),
    quotes=(
        BLOCK_COMMENT,
        Quote('(?P<tag>"{3,})', "{tag}", multiline=True, escapes=False),
        Quote(r'@\$?"', '"', multiline=True, escapes=False),
        DOUBLE_QUOTE,
        SINGLE_QUOTE,
    ),
    continuation=re.compile(r"(?:else|catch|finally|where)\b|[{.?:]|=>"),
    outdented=re.compile(r"(?:case|default|#(?:if|elif|else|endif|region|endregion|pragma|nullable))\b"),
)
