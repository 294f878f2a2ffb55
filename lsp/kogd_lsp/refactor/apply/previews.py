"""Keeps the diff that was shown, so that `--write` applies that one and asks no model again."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

import msgspec

from kogd_comm.files import write_atomically
from kogd_lsp.refactor.apply.proposal import VERSION, Proposal
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.targets import Target

LIFETIME_S = 24 * 3600
MAX_PREVIEWS = 20
MAX_BYTES = 256 * 2**20


class Preview:
    """The stored preview for these targets and this instruction.

    An expired or evicted preview leaves an empty file for a while, so that `--write` can report that it is gone.
    """

    def __init__(self, folder: Path, targets: list[Target], instruction: str) -> None:
        key = sorted({each.key for each in targets}), instruction
        self._folder = folder
        self._path = folder / hashlib.sha256(ascii(key).encode()).hexdigest()

    def save(self, proposal: Proposal) -> None:
        """Raises `OSError`. Even then, no earlier preview remains that could be mistaken for this one."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path.unlink(missing_ok=True)
        self._path.touch(mode=0o600)
        write_atomically(self._path, msgspec.msgpack.encode(proposal))
        self._prune()

    def load(self) -> Proposal | None:
        """None if there has been no preview."""
        self._prune()
        try:
            data = self._path.read_bytes()
        except FileNotFoundError:
            return None
        with contextlib.suppress(msgspec.DecodeError):
            if (proposal := msgspec.msgpack.decode(data, type=Proposal)).version == VERSION:
                return proposal
        raise RefusalError("the preview has expired or cannot be read; run this without --write to see a new one")

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def _prune(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # there is no folder yet, or another run is pruning it
            found = sorted(((each.stat(), each) for each in self._folder.iterdir()), key=lambda each: -each[0].st_mtime)
            kept_bytes = 0
            for rank, (details, path) in enumerate(found):
                age_s = time.time() - details.st_mtime
                kept_bytes += details.st_size
                if age_s > 7 * LIFETIME_S or rank >= 10 * MAX_PREVIEWS:
                    path.unlink()
                elif details.st_size and (age_s > LIFETIME_S or rank >= MAX_PREVIEWS or kept_bytes > MAX_BYTES):
                    os.truncate(path, 0)
                    os.utime(path, (details.st_atime, details.st_mtime))
