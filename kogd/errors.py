"""The errors that are shown to users."""

import logging
import traceback
from pathlib import Path

from kogd_comm.wire.messages import FailureCode

# Without --force, pipx says that all is installed and adds nothing.
INSTALL_ENGINE = 'reinstall kogd with an engine, as by `pipx install --force ".[laptop]"` (or ".[engine]") in its clone'


class KogdError(Exception):
    """Its message is one line that names the cause and how to fix it."""


class RequestError(KogdError):
    """Fails one request. `code` goes into its `Failed` reply."""

    def __init__(self, reason: str, code: FailureCode = "invalid") -> None:
        super().__init__(reason)
        self.code = code


def one_line(error: BaseException, limit_characters: int = 300) -> str:
    """Squeezes another library's error into a line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:limit_characters]


def log_failure(error: BaseException) -> None:
    """Logs where a bug struck, but not its message, which could quote a user's source."""
    frames = traceback.extract_tb(error.__traceback__)[::-1]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:8])
    logging.getLogger("kogd").error("unexpected %s at %s", type(error).__name__, places)


def describe_os_error(error: OSError) -> str:
    if error.filename is None:
        return f"the system refused an operation ({error.strerror or error}); check the disk and your limits"
    return f"cannot use {error.filename} ({error.strerror}); check that path and its permissions"
