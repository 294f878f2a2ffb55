"""Chooses what the model sees: a `window` of the file, an `outline` of the rest, and the `workspace`'s definitions."""
