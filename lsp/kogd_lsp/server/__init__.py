"""The language server. Only this package knows LSP; `kogd_lsp.completion` decides what to suggest, and when."""

from kogd_lsp.server.application import serve_stdio

__all__ = ["serve_stdio"]
