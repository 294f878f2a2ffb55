"""The POSIX shell and Bash."""

import re
from collections.abc import Iterator

from kogd_lsp.languages.import_rules import NEVER, Import, ImportRules, importing
from kogd_lsp.languages.language import BRACKETS, Language, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules
from kogd_lsp.languages.use_rules import UseRules

_OPAQUE = (
    r"(?<=[^\s;&|(){!])(?<!\bthen)(?<!\belse)(?<!\bdo) +(?:if|fi|do|done|case|esac)\b",  # an argument
    r"[-$./]\w+|\b\w++[-=]|\\.",
)


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    """What comes before the last variable or command in the path is taken to be a folder at or above the script."""
    yield importing("above", [match["path"].lstrip("/")], "*")


SHELL = Language(
    name="shell",
    identifiers=("shellscript", "sh", "bash"),
    extensions=(".sh", ".bash"),
    aliases=("shellscript", "sh", "bash", "zsh"),
    use_rules=UseRules(other_users=re.compile(r"\.(?:zsh|bats)$"), interpreter=re.compile(r"sh\b")),
    grammar="tree_sitter_bash:language",
    global_definition=re.compile(
        r"^(?:function +|export +(?=\w++=)|(?=[A-Z_]++=|[\w-]++ ?\(\)))(?P<name>\w[\w-]*+)(?: ?\(\))?", re.MULTILINE
    ),
    import_rules=ImportRules(
        first_line=re.compile(r"(?:source|\.) "),
        statement=re.compile(r"""(?:source|\.) +(?:[^\n#]*(?:\$\w++|[)}]))?["']*(?P<path>[\w./-]+)"""),
        read=_read_import,
    ),
    refactor_rules=RefactorRules(
        declaration_types=re.compile("variable_assignment|declaration_command"),
        evaluates_constants=True,
        stub_statement=re.compile(r"(?is):|true|(?:echo|printf)\b.*(?:todo|not ?(?:yet )?implemented).*"),
        droppable_statement=re.compile(r"(?:echo|printf)\b"),
        usage_statement=re.compile(r"\w"),
    ),
    line_comment=r"(?<![^\s;])#",
    quotes=(
        Quote(r"""(?<!<)<<-? ?["'\\]?(?P<tag>[A-Za-z_]\w+)["']?""", "{tag}", multiline=True, escapes=False),
        Quote('"', '"', multiline=True),
        Quote(r"\$'", "'"),
        Quote("'", "'", multiline=True, escapes=False),
    ),
    opaque="|".join(_OPAQUE),
    brackets={**BRACKETS, "if": "fi", "case": "esac", "do": "done"},
    finished=re.compile(r"^(?!(?:for|while|until)\b(?!.*done)|[\w:-]+ ?\(\)$).*(?<![|\\])(?<!&&)$"),
    final=re.compile(r"(?:fi|esac|done|\})$"),
    branching=NEVER,
    continuation=re.compile(r"(?:do|then)\b"),
    outdented=re.compile(r"(?:else|elif|then)\b|;;|[^\s()]+\)"),
)
