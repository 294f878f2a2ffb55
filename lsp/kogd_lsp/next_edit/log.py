"""The latest predictions and silences, for `kogd why`. They are kept in memory only."""

import time
from collections import deque
from dataclasses import dataclass, field

from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.hunks import Hunk

MAX_RECORDS = 50


@dataclass(eq=False)
class PredictionRecord:
    path: str
    cursor: Position
    reasons: list[str] = field(default_factory=list)  # for the offer, or else for the silence
    hunk: Hunk | None = None
    hunk_path: str = ""
    fate: str = ""
    time_ms: float = 0.0
    repeats: int = 1
    clock_s: float = field(default_factory=time.time)


class PredictionLog:
    def __init__(self) -> None:
        self.records: deque[PredictionRecord] = deque(maxlen=MAX_RECORDS)

    def add(self, record: PredictionRecord) -> None:
        """Consecutive silences for one reason share a record, so that they do not push the others out."""
        last = self.records[-1] if self.records else None
        if last and not (last.hunk or record.hunk) and (last.path, last.reasons) == (record.path, record.reasons):
            record.repeats += self.records.pop().repeats
        self.records.append(record)
