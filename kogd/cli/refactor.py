"""`kogd refactor`."""

import os
import re
import sys
from typing import Annotated

import typer

from kogd.errors import KogdError

MAX_RETRIES = 20


def refactor(
    context: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TARGET... INSTRUCTION",
            help="A target is a folder, FILE, FILE::NAME, FILE:LINE[:COLUMN], FILE:FIRST-[LAST], a file to create, "
            "or - for a linter's output on stdin. The instruction comes last, in quotes, unless -m gives it.",
        ),
    ] = None,
    message: Annotated[
        str | None,
        typer.Option(
            "-m", "--message", metavar="INSTRUCTION", help="The instruction; every argument is then a target."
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
    retries: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=MAX_RETRIES,
            help="Send a refused answer or a failing check back to the model, up to N times for each target. "
            "The check may then fail at the start.",
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with a result for each target.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show each prompt, and each refused answer.")] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Take back this project's last refactor. Repeat it to go further back.")
    ] = False,
) -> None:
    """Rewrite code by instruction, and print the diff."""
    if undo:
        if words or write or interactive or json or verbose or (message, check, retries) != (None, None, None):
            context.fail("--undo takes back the whole of the last refactor, so it takes no target or other option")
        from kogd.cli.refactoring import Undoing

        raise typer.Exit(Undoing().run())
    if not words:
        context.fail(
            "Missing argument 'TARGET... INSTRUCTION'." if message is None else "Missing argument 'TARGET...'."
        )
    targets, instruction = _split(words) if message is None else (words, message)
    if check is not None and not check.strip():
        raise KogdError("--check is empty; give a command, such as --check 'make test'")
    from kogd.cli.refactoring import STANDARD_INPUT, Options, Refactoring  # the grammars are slow to import

    if STANDARD_INPUT in targets and interactive:
        context.fail(
            "--interactive reads your answers from stdin, so - cannot read targets there; preview them instead"
        )
    if STANDARD_INPUT in targets and sys.stdin.isatty():
        raise KogdError('- reads targets from a pipe, as in: ruff check | kogd refactor - -m "fix these"')
    options = Options(targets, instruction, write, interactive, check, retries, json, verbose)
    raise typer.Exit(Refactoring(options).run())


def _split(words: list[str]) -> tuple[list[str], str]:
    # With the instruction forgotten, the last of a shell's `*.py` would pass for one.
    if len(words) < 2 or (re.fullmatch(r"\S*[./]\S*", words[-1]) and os.path.lexists(words[-1].partition(":")[0])):
        raise KogdError('name some code, then say what should change: kogd refactor app.py::main "add type hints"')
    return words[:-1], words[-1]
