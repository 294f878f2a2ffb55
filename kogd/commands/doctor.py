"""`kogd doctor`."""

import json
import subprocess

import typer

from kogd import launcher
from kogd.commands.common import BackendFlag, DeviceFlag, DtypeFlag, ModelFlag, QuantizeFlag
from kogd.errors import KogdError
from kogd.processes import child_environment, describe_exit, module_command
from kogd.settings import load_settings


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


def register(app: typer.Typer) -> None:
    app.command()(doctor)
