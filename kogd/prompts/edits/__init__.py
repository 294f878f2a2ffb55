"""Prompts for next-edit models, and the readers of their answers. It is all text, so upstream servers share it."""
