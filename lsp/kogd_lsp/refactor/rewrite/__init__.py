"""Asks the model for a rewrite, validates its answer, and merges it into a draft of the file."""
