"""Benchmarks of the language server and `kogd refactor`, apart from any model."""
