"""`kogd complete` and `kogd lsp`."""

import asyncio
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kogd import launcher
from kogd.commands.common import JsonFlag, ready_client, say
from kogd.errors import KogdError

if TYPE_CHECKING:
    from kogd_lsp.file_completion import FileCompletion, FilePosition


def complete(
    place: Annotated[str, typer.Argument(metavar="FILE:LINE:COLUMN", help="From 1; columns count characters.")],
    as_json: JsonFlag = False,
) -> None:
    """Print the suggestion at a place in a file. The file is not changed."""
    if not (match := re.fullmatch(r"(.+):(-?\d{1,12}):(-?\d{1,12})", place)):
        raise KogdError(f"{place!r} is not a place in a file; write FILE:LINE:COLUMN, such as main.py:12:5")
    from kogd_lsp.file_completion import InputError, read_position

    try:
        position = read_position(Path(match[1]), int(match[2]), int(match[3]))
    except InputError as error:
        raise KogdError(str(error)) from None
    completion = asyncio.run(_complete(position))
    if as_json:
        print(json.dumps({"text": completion.text, "document": completion.document, "timings": completion.timings}))
    elif completion.text:
        print(completion.text)
    else:
        say("no suggestion here")


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # editors' LSP clients add this flag
) -> None:
    """Run the language server on stdin and stdout."""
    from kogd_lsp.server import serve_stdio  # pygls takes most of a second to import

    serve_stdio(launcher.connect)


async def _complete(position: "FilePosition") -> "FileCompletion":
    from kogd_lsp.file_completion import complete_position

    async with ready_client() as client:
        return await complete_position(position, client)


def register(app: typer.Typer) -> None:
    for command in (complete, lsp):
        app.command()(command)
