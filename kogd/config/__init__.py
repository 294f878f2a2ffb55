"""The settings, and where kogd keeps its files."""
