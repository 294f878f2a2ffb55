"""What the benchmark and its hook in the worker tell each other, through files in the model's folder."""

import itertools
import time
from pathlib import Path

import msgspec

from bench.harness import ReplayError


class Forced(msgspec.Struct):
    """What the model is made to answer to one request."""

    ids: list[int]
    draft: bool = True  # False turns drafting off for this request, so that one daemon can measure both ways


class Record(msgspec.Struct):
    """One generation as the worker saw it. Times are on `time.perf_counter`, which a machine's processes share."""

    prompt_tokens: int
    cached_tokens: int
    output_ids: list[int]
    obeyed_healing: bool
    started_at_s: float
    token_times_s: list[float]  # equal within a pass
    card: str
    gpu_memory_bytes: dict[str, int]
    drafts: int = 0  # that were fed in its passes, anyone's
    is_recurrent: bool = False


class Mailbox:
    """One user's. The default is the daemon's owner."""

    def __init__(self, folder: Path, user: str = "") -> None:
        self._folder, self._user = folder, user
        self._answers = folder / f"answers-{user}.json"
        self._record_numbers = itertools.count()

    def post_answers(self, answers: list[Forced]) -> None:
        """For the user's next requests, in order. They replace any that are left."""
        _write_whole(self._answers, answers)

    def take_answers(self) -> list[Forced] | None:
        """None if there are no new ones."""
        try:
            taken = self._answers.replace(self._answers.with_suffix(".taken"))
        except FileNotFoundError:
            return None
        content = taken.read_bytes()
        taken.unlink()  # Renaming over a file makes ext4 start a write, and this is inside the timed request.
        return msgspec.json.decode(content, type=list[Forced])

    def post_record(self, record: Record) -> None:
        _write_whole(self._next_record(), record)

    def take_record(self, timeout_s: float) -> Record:
        """In the order in which the requests ended. They come when the worker is idle, as the next one finds it."""
        path, deadline_s = self._next_record(), time.monotonic() + timeout_s
        while not path.exists():
            if time.monotonic() > deadline_s:
                raise ReplayError("the client got an answer, but the worker finished no generation for it")
            time.sleep(0.001)
        record = msgspec.json.decode(path.read_bytes(), type=Record)
        path.unlink()
        return record

    def _next_record(self) -> Path:
        return self._folder / f"record-{self._user}-{next(self._record_numbers)}.json"


def _write_whole(path: Path, content: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.encode(content))
    draft.replace(path)
