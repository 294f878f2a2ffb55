"""Rewrites definitions by instruction, for `kogd refactor` and for editors."""
