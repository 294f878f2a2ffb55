"""Documents, context, the stop rule and the language server. Private: editors use `kogd lsp`."""
