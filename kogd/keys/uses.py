"""Records when each key or token was last used, as the time of an empty file beside the key file."""

import contextlib
import datetime
import logging
import math
import threading
import time

from kogd.errors import KogdError
from kogd.keys.store import Credential, KeyStore

RECORD_INTERVAL_S = 60.0


class UseRecorder:
    """Writes at most once a minute for each credential, in a thread, so that no request waits for the disk."""

    def __init__(self, store: KeyStore) -> None:
        self._store = store
        self._recorded_at_s: dict[str, float] = {}

    def note(self, proof: str) -> None:
        now_s = time.monotonic()
        if now_s - self._recorded_at_s.get(proof, -math.inf) >= RECORD_INTERVAL_S:
            self._recorded_at_s[proof] = now_s
            threading.Thread(target=self._record, args=(proof,)).start()

    def _record(self, proof: str) -> None:
        try:
            KeyStore(self._store.path).confirm(proof)
            self._store.uses_folder.mkdir(mode=0o700, exist_ok=True)
            (self._store.uses_folder / proof).touch(mode=0o600)
        except (KogdError, OSError) as error:
            logging.getLogger("kogd").warning("cannot record the use of the key %s: %s", proof[:8], error)


def last_use(store: KeyStore, credential: Credential) -> datetime.datetime | None:
    """In local time, or None if no use was recorded."""
    with contextlib.suppress(FileNotFoundError):
        return datetime.datetime.fromtimestamp((store.uses_folder / credential.proof).stat().st_mtime)
    return None
