"""Predicts the next edit from the last ones: by rules that need no model, and by an edit model if there is one."""
