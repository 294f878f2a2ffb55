"""Everything in kogd that knows about source code. This package is private: editors use `kogd lsp`."""
