"""The `kogd` command."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from kogd import __version__
from kogd.cli import keys
from kogd.cli.common import say
from kogd.cli.completion import complete, lsp, why
from kogd.cli.daemon import config, reload, serve, status, stop
from kogd.cli.doctor import doctor
from kogd.cli.refactor import refactor
from kogd.errors import KogdError, describe_os_error, one_line
from kogd_comm.wire.client import DaemonError

_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (complete, lsp, why, refactor, serve, status, reload, stop, config, doctor):
    app.command()(command)
keys.register(app)


@app.callback(invoke_without_command=True)
def _before_commands(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Keeps a code model warm, and completes whole functions for your editor."""
    if version or context.invoked_subcommand is None:
        print(f"kogd {__version__}" if version else context.get_help())
        raise typer.Exit


def _fail(line: str, exit_status: int = 1) -> NoReturn:
    say(" ".join(line.splitlines()))
    sys.exit(exit_status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's code page, as on Windows, cannot hold every script
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        sys.exit(app(prog_name="kogd", standalone_mode=False))
    except (KogdError, DaemonError) as error:
        _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(_INTERRUPTED_STATUS)
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')}; see `kogd --help`", _USAGE_STATUS)
    except OSError as error:
        _fail(describe_os_error(error))
    except Exception as error:
        _fail(f"unexpected {one_line(error)}; please report it")
