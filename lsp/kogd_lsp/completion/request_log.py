"""The latest requests, for `kogd why`. They are kept in memory only."""

import time
from collections import deque
from dataclasses import dataclass, field

from kogd_comm.wire.messages import Complete, Finished
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.documents.document import Position

MAX_RECORDS = 50


@dataclass(eq=False)
class RequestRecord:
    path: str
    cursor: Position
    cause: str
    outcome: str = "still running"
    request: Complete | None = None  # as sent to the daemon; None if the request was skipped
    model_text: str = ""
    chunks: int = 0
    suggestion: Suggestion | None = None
    finished: Finished | None = None
    daemon_ended_it: bool = False
    timings: dict[str, float] = field(default_factory=dict)  # milliseconds since the start
    answers: int = 0  # how many of the editor's requests it has served
    was_accepted: bool = False
    repeats: int = 1
    started_at_s: float = field(default_factory=time.perf_counter)
    clock_s: float = field(default_factory=time.time)

    def stamp(self, stage: str) -> None:
        self.timings[stage] = (time.perf_counter() - self.started_at_s) * 1000

    def figures(self, *, with_counts: bool) -> dict[str, float]:
        figures = {**self.timings, "chunks": self.chunks}
        if with_counts and self.finished:
            figures |= {
                name: getattr(self.finished, name) for name in ("prompt_tokens", "cached_tokens", "output_tokens")
            }
        return figures


class RequestLog:
    def __init__(self) -> None:
        self.records: deque[RequestRecord] = deque(maxlen=MAX_RECORDS)

    def add(self, record: RequestRecord) -> RequestRecord:
        self.records.append(record)
        return record

    def add_skipped(self, path: str, cursor: Position, cause: str, reason: str) -> None:
        """Consecutive skips for one reason share a record, so that they do not push the others out of the log."""
        record = RequestRecord(path, cursor, cause, reason)
        last = self.records[-1] if self.records else None
        if last and last.request is None and (last.path, last.outcome) == (path, reason):
            record.repeats += self.records.pop().repeats
        self.add(record)
