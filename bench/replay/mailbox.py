"""What the benchmark and its hook in the worker tell each other, through files in the model's folder."""

import time
from pathlib import Path

import msgspec

from replay import ReplayError


class Record(msgspec.Struct):
    """One generation as the worker saw it. Times are on `time.perf_counter`, which a machine's processes share."""

    prompt_tokens: int
    cached_tokens: int
    output_ids: list[int]
    obeyed_healing: bool
    started_at_s: float
    token_times_s: list[float]
    card: str
    gpu_memory_bytes: dict[str, int]


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._forced, self._record = folder / "forced.json", folder / "record.json"

    def post_forced_ids(self, ids: list[int]) -> None:
        _write_whole(self._forced, ids)

    def forced_ids(self) -> list[int]:
        return msgspec.json.decode(self._forced.read_bytes(), type=list[int])

    def post_record(self, record: Record) -> None:
        _write_whole(self._record, record)

    def take_record(self, timeout_s: float) -> Record:
        """Waits for the generation to end, so the next keystroke finds the worker idle."""
        deadline_s = time.monotonic() + timeout_s
        while not self._record.exists():
            if time.monotonic() > deadline_s:
                raise ReplayError("the editor got an answer, but the worker finished no generation for it")
            time.sleep(0.001)
        record = msgspec.json.decode(self._record.read_bytes(), type=Record)
        self._record.unlink()
        return record


def _write_whole(path: Path, content: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(content))
    draft.replace(path)
