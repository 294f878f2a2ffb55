"""What several commands share."""

import contextlib
import sys
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from kogd import display, launcher
from kogd.config.files import readable_config_digest
from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError
from kogd_comm.wire.messages import Purpose

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ModelFlag = Annotated[str | None, typer.Option(metavar="M", help="A folder, a GGUF file, OWNER/REPO, or auto.")]
QuantizeFlag = Annotated[
    str | None, typer.Option(metavar="Q", help="Convert the weights to int8, int4 or fp8; or none.")
]
DtypeFlag = Annotated[str | None, typer.Option(metavar="T", help="auto, float32, bfloat16 or float16.")]
BackendFlag = Annotated[str | None, typer.Option(metavar="B", help="auto, mono, graph, torch or llama.")]
DeviceFlag = Annotated[str | None, typer.Option(metavar="D", help="auto, cpu, mps, cuda, or cuda:N[,N...].")]
TpFlag = Annotated[str | None, typer.Option(metavar="N", help="Spread the model over N GPUs.")]


def say(line: str) -> None:
    print(f"kogd: {line}", file=sys.stderr)


@contextlib.asynccontextmanager
async def ready_client(purpose: Purpose = "complete") -> AsyncIterator[DaemonClient]:
    """A client whose model has loaded, with a progress bar meanwhile.

    While a team's daemon is down, this machine's own model completes, if it has one.
    """
    try:
        client = await _usual_client(purpose)
    except DaemonError as error:
        if purpose != "complete" or not error.is_outage:
            raise
        client = await _standby_client(error)
    with contextlib.closing(client):
        yield client


async def _usual_client(purpose: Purpose) -> DaemonClient:
    """The daemon that we wait for may give way to another, or to changed settings. If it was stopped, that holds."""
    digest = readable_config_digest()
    with contextlib.suppress(DaemonLostError):
        return await _once_loaded(await launcher.connect(), purpose)
    return await _once_loaded(await launcher.connect(may_start=readable_config_digest() != digest), purpose)


async def _standby_client(outage: DaemonError) -> DaemonClient:
    try:
        client = await _once_loaded(await launcher.connect_standby(), "complete")
    except DaemonError:  # the outage is what the user should hear of
        raise outage from None
    say("the team's daemon is down, so this machine's own model answers")
    return client


async def _once_loaded(client: DaemonClient, purpose: Purpose) -> DaemonClient:
    """Closes the client if its model does not load."""
    with contextlib.ExitStack() as unless_loaded:
        unless_loaded.callback(client.close)
        await _wait_for_model(client, purpose)
        unless_loaded.pop_all()
    return client


async def _wait_for_model(client: DaemonClient, purpose: Purpose) -> None:
    with contextlib.closing(display.ProgressBar()) as bar:
        welcome = await client.hello(bar.show, purpose)
    if bar.was_shown and purpose == "complete":
        say(f"model {welcome.model}: {(await client.status()).model_reason}")
    elif bar.was_shown:
        say(f"refactoring with {welcome.model}")
