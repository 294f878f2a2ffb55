"""Finds the uses of a name by scope, imports and declared types, in any language that has a `locals.scm`."""

from kogd_lsp.uses.finder import UseFinder
from kogd_lsp.uses.search import Use

__all__ = ["Use", "UseFinder"]
