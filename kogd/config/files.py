"""The text of the config.toml files, whatever settings they hold."""

import contextlib
import hashlib
import tomllib
from pathlib import Path
from typing import Any

from kogd.config import paths
from kogd.errors import KogdError

MAX_CONFIG_BYTES = 2**20


def config_digest() -> str:
    return hashlib.sha256(b"\0".join(map(_config_bytes, paths.config_files()))).hexdigest()[:16]


def readable_config_digest() -> str | None:
    """None if a file cannot be read."""
    with contextlib.suppress(KogdError):
        return config_digest()
    return None


def _config_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise KogdError(f"cannot read {path} ({error.strerror}); make it a readable file, or remove it") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise KogdError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes; keep only kogd's settings in it")
    return content


def config_text(path: Path) -> str:
    if not (content := _config_bytes(path)):
        return ""
    from kogd_lsp.documents.decoding import decode_text  # slow to import, and most runs have no file to read

    if (text := decode_text(content)) is None:
        raise KogdError(f"{path} is a binary file, or text in a legacy encoding; save it as UTF-8")
    return text


def salvage_strings(path: Path) -> dict[str, str]:
    """What can be read of a faulty file. Each setting has a line of its own, so a typo spoils only that one."""
    table: dict[str, Any] = {}
    with contextlib.suppress(KogdError):
        for line in config_text(path).splitlines():
            with contextlib.suppress(tomllib.TOMLDecodeError, RecursionError):
                table = tomllib.loads(line) | table
    return {name: value for name, value in table.items() if isinstance(value, str)}
