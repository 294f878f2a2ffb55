"""The names by which editors, file extensions and users call a language."""

from kogd_lsp.languages import LANGUAGES

SYNONYMS = (
    *({language.name, *language.aliases} for language in LANGUAGES if language.aliases),
    # Languages that kogd does not parse, and that therefore have no folder.
    {"markdown", "md", "mdx"},
    {"plaintext", "text", "txt"},
    {"restructuredtext", "rst"},
    {"yaml", "yml"},
    {"json", "jsonc"},
    {"powershell", "ps1"},
    {"perl", "pl"},
    {"terraform", "tf"},
    {"latex", "tex"},
    {"ini", "dosini"},
    {"git-commit", "gitcommit", "commit_editmsg"},
    {"jupyter", "ipynb"},
)
# The names that a misspelling is compared with. Very short ones would be similar to too many others.
COMMON_NAMES = (
    *(language.name for language in LANGUAGES if len(language.name) > 4),
    "dockerfile",
    "makefile",
    *(name for names in SYNONYMS for name in sorted(names)),
)
