"""The language server. Only this package knows LSP; what to suggest, and when, is decided in `kogd_lsp.completer`."""

from kogd_lsp.server.application import serve_stdio

__all__ = ["serve_stdio"]
