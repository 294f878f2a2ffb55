"""Reads what linters and checks print, and turns it into targets and into text for the model."""
