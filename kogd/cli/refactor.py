"""`kogd refactor`."""

import os
import re
from typing import Annotated

import typer

from kogd.errors import KogdError


def refactor(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET... INSTRUCTION",
            help="A target is a folder, FILE, FILE::NAME or FILE:LINE. The instruction comes last, in quotes.",
        ),
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the diff: after a preview, exactly that one.")] = False,
    interactive: Annotated[
        bool, typer.Option("--interactive", help="Ask for each definition, and write those that you accept.")
    ] = False,
    check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Must pass before and after writing, or the files are restored."),
    ] = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Take back this project's last refactor. Repeat it to go further back.")
    ] = False,
) -> None:
    """Rewrite functions and classes by instruction, and print the diff."""
    if undo:
        if words or write or interactive or check is not None:
            context.fail("--undo takes back the whole of the last refactor, so it takes no target or other option")
        from kogd.cli.refactoring import Undoing

        raise typer.Exit(Undoing().run())
    if not words:
        context.fail("Missing argument 'TARGET... INSTRUCTION'.")
    # With the instruction forgotten, the last of a shell's `*.py` would pass for one.
    if len(words) < 2 or (re.fullmatch(r"\S*[./]\S*", words[-1]) and os.path.lexists(words[-1].partition(":")[0])):
        raise KogdError('name some code, then say what should change: kogd refactor app.py::main "add type hints"')
    if check is not None and not check.strip():
        raise KogdError("--check is empty; give a command, such as --check 'make test'")
    from kogd.cli.refactoring import Refactoring  # the grammars are slow to import

    raise typer.Exit(Refactoring(words[:-1], words[-1], write, interactive, check).run())
