"""Judges an answer's syntax against the original's, since a grammar may be older than the code."""

from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.source import Definition


def require_clear_extent(definition: Definition) -> None:
    """A syntax error may hide where the definition ends, unless the grammar is known to report false ones."""
    if definition.statement.has_error and not definition.source.rules.has_false_errors:
        raise RefusalError("it does not parse as it stands; mend it first")
