"""The `kogd` command. Each subcommand imports what is slow only when it runs."""

from kogd.cli.application import app, main

__all__ = ["app", "main"]
