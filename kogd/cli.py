"""The `kogd` command."""

import asyncio
import contextlib
import json
import logging
import re
import subprocess
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import msgspec
import typer

from kogd import __version__, display, launcher, paths
from kogd.errors import KogdError, describe_os_error, one_line
from kogd.processes import child_environment, describe_exit, module_command
from kogd.settings import Settings, load_settings, salvage_socket
from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError, NoDaemonError
from kogd_comm.wire.messages import Report

if TYPE_CHECKING:
    from kogd_lsp.file_completion import FileCompletion, FilePosition

_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ModelFlag = Annotated[str | None, typer.Option(metavar="M", help="A Hugging Face id, a folder, or auto.")]
QuantizeFlag = Annotated[str | None, typer.Option(metavar="Q", help="fp8, to halve the weights as they load; or none.")]
DtypeFlag = Annotated[str | None, typer.Option(metavar="T", help="auto, float32, bfloat16 or float16.")]
BackendFlag = Annotated[str | None, typer.Option(metavar="B", help="auto, mono, graph or torch.")]
DeviceFlag = Annotated[str | None, typer.Option(metavar="D", help="auto, cpu, mps, cuda or cuda:N.")]


@app.callback(invoke_without_command=True)
def _before_commands(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Keeps a code model warm, and completes whole functions for your editor."""
    if version or context.invoked_subcommand is None:
        print(f"kogd {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def serve(
    model: ModelFlag = None,
    quantize: QuantizeFlag = None,
    dtype: DtypeFlag = None,
    backend: BackendFlag = None,
    device: DeviceFlag = None,
    kv_memory: Annotated[str | None, typer.Option(metavar="SIZE", help="The KV cache's size, such as 2GB.")] = None,
    idle_unload: Annotated[str | None, typer.Option(metavar="TIME", help="Unload when idle, such as 30m.")] = None,
    listen: Annotated[str | None, typer.Option(metavar="ADDRESS", help="ipc://PATH, for another socket.")] = None,
) -> None:
    """Run the daemon in the foreground."""
    flags = {
        "model": model,
        "quantize": quantize,
        "dtype": dtype,
        "backend": backend,
        "device": device,
        "kv_memory": kv_memory,
        "idle_unload": idle_unload,
        "listen": listen,
    }
    settings = load_settings(flags)
    launcher.require_engine()
    logging.basicConfig(level=logging.INFO, format="kogd: %(message)s")
    asyncio.run(_serve(settings))


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show what the daemon is doing. Starts nothing, and fails if there is no daemon."""
    report = _ask_daemon(launcher.ask_status)
    if as_json:
        internal = ("type", "id", "version", "config_digest")
        fields = {name: value for name, value in msgspec.to_builtins(report).items() if name not in internal}
        if report.progress is not None:
            fields["progress"] = {name: fields["progress"][name] for name in ("stage", "done", "total")}
        print(json.dumps(fields))
    else:
        print(display.describe_status(report))


@app.command()
def stop() -> None:
    """Stop the daemon and free its memory."""
    try:
        report = _ask_daemon(launcher.stop_daemon)
    except NoDaemonError:
        _say("no daemon was running")
    else:
        _say(f"stopped the daemon (pid {report.pid})")


@app.command()
def config() -> None:
    """Show each setting, its value and where it came from."""
    choices = load_settings().choices
    print(display.table((name, choice.text or "(none)", choice.source) for name, choice in choices.items()))
    for path in paths.config_files():
        _say(f"{'read' if path.exists() else 'no file at'} {path}")


@app.command()
def doctor(
    model: ModelFlag = None,
    quantize: QuantizeFlag = None,
    dtype: DtypeFlag = None,
    backend: BackendFlag = None,
    device: DeviceFlag = None,
) -> None:
    """Check a model on this machine: its config, tokenizer and tensors, a known continuation, and the back end."""
    flags = {"model": model, "quantize": quantize, "dtype": dtype, "backend": backend, "device": device}
    load_settings(flags)  # a wrong flag is named before the seconds that importing torch takes
    launcher.require_engine()
    # A process of its own holds the engine, so that even a crash in a kernel ends in a line of ours.
    command = module_command("kogd.worker.doctor", json.dumps(flags))
    with subprocess.Popen(command, env=child_environment(), stdin=subprocess.PIPE, start_new_session=True) as checks:
        try:
            status = checks.wait()
        finally:
            checks.kill()
    if status not in (0, 1):
        raise KogdError(f"the next check {describe_exit(status)}; free some memory, or try `--backend torch`")
    raise typer.Exit(status)


@app.command()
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
        _say("no suggestion here")


@app.command()
def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True)] = True,  # editors' LSP clients add this flag
) -> None:
    """Run the language server on stdin and stdout."""
    from kogd_lsp.server import serve_stdio  # pygls takes most of a second to import

    serve_stdio(launcher.connect)


async def _serve(settings: Settings) -> None:
    from kogd.daemon.server import Daemon  # needs the `engine` extra

    with contextlib.closing(display.ProgressBar()) as bar:
        async with launcher.making_way(settings):
            daemon = Daemon(settings, automatic=False, on_progress=bar.show)
        await daemon.run()


async def _complete(position: "FilePosition") -> "FileCompletion":
    from kogd_lsp.file_completion import complete_position

    with contextlib.closing(await launcher.connect()) as client:
        try:
            await _wait_for_model(client)
        except DaemonLostError:  # the daemon that we waited for may have given way to another
            (await launcher.connect()).close()
            await _wait_for_model(client)
        return await complete_position(position, client)


async def _wait_for_model(client: DaemonClient) -> None:
    with contextlib.closing(display.ProgressBar()) as bar:
        await client.hello(bar.show)
    if bar.was_shown:
        report = await client.status()
        _say(f"model {report.model}: {report.model_reason}")


def _ask_daemon(ask: Callable[[Path], Coroutine[None, None, Report]]) -> Report:
    try:
        settings = load_settings()
    except KogdError as fault:
        try:
            report = asyncio.run(ask(salvage_socket()))
        except NoDaemonError:  # the fault may hide its address, so we cannot say that none is running
            raise fault from None
        _say(f"warning: {fault}")
        return report
    return asyncio.run(ask(settings.connect or settings.listen))


def _say(line: str) -> None:
    print(f"kogd: {line}", file=sys.stderr)


def _fail(line: str, status: int = 1) -> NoReturn:
    _say(" ".join(line.splitlines()))
    sys.exit(status)


def main() -> None:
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
