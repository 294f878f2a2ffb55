"""What several commands share."""

import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

import typer

from kogd import display, launcher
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
    with contextlib.ExitStack() as clients:

        async def ready(connect: Callable[[], Awaitable[DaemonClient]]) -> DaemonClient:
            client = clients.enter_context(contextlib.closing(await connect()))
            await _wait_for_model(client, purpose)
            return client

        try:
            try:
                client = await ready(launcher.connect)
            except DaemonLostError:  # the daemon that we waited for may have given way to another, at another address
                client = await ready(launcher.connect)
        except DaemonError as error:
            if purpose != "complete" or not error.is_outage:
                raise
            try:
                client = await ready(launcher.connect_standby)
            except DaemonError:  # the outage is what the user should hear of
                raise error from None
            say("the team's daemon is down, so this machine's own model answers")
        yield client


async def _wait_for_model(client: DaemonClient, purpose: Purpose) -> None:
    with contextlib.closing(display.ProgressBar()) as bar:
        welcome = await client.hello(bar.show, purpose)
    if bar.was_shown and purpose == "complete":
        say(f"model {welcome.model}: {(await client.status()).model_reason}")
    elif bar.was_shown:
        say(f"refactoring with {welcome.model}")
