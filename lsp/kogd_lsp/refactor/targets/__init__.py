"""Turns the command's arguments into the files and definitions to rewrite."""
