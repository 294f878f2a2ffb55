"""Finds credentials in text and replaces them with placeholders. `masker` is the entry point."""
