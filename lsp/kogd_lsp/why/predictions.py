"""Formats the log of next-edit predictions."""

from collections.abc import Iterator

from kogd_lsp.next_edit.log import PredictionLog, PredictionRecord
from kogd_lsp.why.report import LINES_SAID, TimedText, heading, quoted, row


def report_predictions(log: PredictionLog, *, count: int, full: bool) -> list[TimedText]:
    """The latest `count` requests for a next edit, oldest first."""
    records = list(log.records)[-count:] if count > 0 else []
    return [(record.clock_s, "\n".join(_describe(record, full))) for record in records]


def _describe(record: PredictionRecord, full: bool) -> Iterator[str]:
    yield heading(record.clock_s, record.path, record.cursor, "next edit", record.repeats)
    if (hunk := record.hunk) is None:
        yield from row("silent", *record.reasons)
        return
    place = f"{record.hunk_path}:{hunk.start.line + 1}:{hunk.start.column + 1}"
    yield from row("offered", ", ".join(filter(None, [place, record.fate])))
    yield from row("because", *record.reasons)
    for name, text in (("removes", hunk.old), ("inserts", hunk.new)):
        if text:
            yield from row(name, *quoted(text, full, LINES_SAID))
    yield from row("time", f"{record.time_ms:.1f} ms")
