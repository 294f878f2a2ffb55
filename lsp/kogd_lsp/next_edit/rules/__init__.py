"""Predictions that need no model. Each rule is sure or silent."""
