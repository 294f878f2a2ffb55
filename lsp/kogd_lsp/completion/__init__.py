"""Inline completion: when to ask the model, what to send, and how much of its answer to suggest."""
