"""What a person or a script sees of `kogd refactor`: progress, questions, the diff, remarks and JSON."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import TextIO

import msgspec
import rich.progress

from kogd import display
from kogd.cli.common import say
from kogd_comm.terminal import escape_controls
from kogd_lsp.refactor.apply import diffs
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.proposal import Proposal
from kogd_lsp.refactor.batch import Verdict
from kogd_lsp.refactor.files import shown

_PLAIN_BAR_STEPS = 10
_PLAIN_BAR_COLUMNS = 20


def print_diff(changes: list[FileChange], is_before_writing: bool) -> None:
    try:
        _show(changes, sys.stdout)
    except BrokenPipeError:  # which ends a command without a word
        if is_before_writing:
            say("no file was changed, as the diff was not read to its end; redirect it to a file instead")
        raise


def print_remarks(proposal: Proposal) -> None:
    for note in proposal.notes:
        say(note)
    for refusal in proposal.refusals:
        say(f"refused {refusal}")
    for use in proposal.unsettled:  # in the form that editors read into a list of problems
        print(f"{use.file}:{use.line}:{use.column}: {use.message}", file=sys.stderr)
    if count := len(proposal.unsettled):
        say(f"{'1 use was' if count == 1 else f'{count:,} uses were'} not updated, and may need a change by hand")
    if not proposal.changes and not proposal.refusals and any(each.result == "unchanged" for each in proposal.targets):
        say("the model changed nothing; try other words, or a stronger refactor_model")


def print_json(proposal: Proposal, is_written: bool, error: str | None) -> None:
    summary = {
        "written": is_written,
        "error": error,
        "files": [escape_controls(shown(each.path)) for each in proposal.changes],
        "diff": b"".join(map(diffs.patch, proposal.changes)).decode(errors="replace"),
        "targets": proposal.targets,
        "unsettled": proposal.unsettled,
        "notes": proposal.notes,
    }
    print(json.dumps(msgspec.to_builtins(summary)))


def log(heading: str, text: str) -> None:
    say(f"{escape_controls(heading)}:")
    print("".join(f"  | {escape_controls(line)}\n" for line in text.split("\n")), end="", file=sys.stderr)


def _show(changes: list[FileChange], stream: TextIO) -> None:
    for change in changes:
        if stream.isatty() or stream is sys.stderr:
            is_coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
            stream.buffer.write(diffs.readable(change, is_coloured).encode(stream.encoding, "backslashreplace"))
        else:
            stream.buffer.write(diffs.patch(change))
    stream.buffer.flush()


class Terminal:
    """A live bar on a terminal, and a line for each tenth in a log. Both give way to a question."""

    def __init__(self, asks: bool, has_bar: bool) -> None:
        self.asks, self._is_live = asks, has_bar and sys.stderr.isatty()
        self._total = self._begun = 0
        self._verdicts: dict[tuple[str, FileChange], Verdict] = {}  # so that a retry asks only about what is new
        self._bar = display.live_line(
            rich.progress.BarColumn(_PLAIN_BAR_COLUMNS),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
        )
        self._task = self._bar.add_task("")

    @contextlib.contextmanager
    def counting(self, total: int) -> Iterator[None]:
        self._total, self._begun = total, 0
        self._bar.reset(self._task, total=total)
        try:
            yield
        finally:
            self._hide_bar()

    def begin(self, label: str) -> None:
        """The uses that are rewritten after the targets do not count, since their number is not known at the start."""
        done, self._begun = min(self._begun, self._total), self._begun + 1
        is_next_step = done * _PLAIN_BAR_STEPS // self._total > (done - 1) * _PLAIN_BAR_STEPS // self._total
        if self._is_live:
            self._bar.update(self._task, completed=done, description=escape_controls(label))
            self._bar.start()
        elif 0 < done < self._total and is_next_step:
            bar = "#" * (done * _PLAIN_BAR_COLUMNS // self._total)
            say(f"refactoring [{bar:-<{_PLAIN_BAR_COLUMNS}}] {done:,} of {self._total:,} definitions")

    def decide(self, label: str, change: FileChange) -> Verdict:
        if (label, change) not in self._verdicts and self.asks:
            self._hide_bar()
            _show([change], sys.stderr)
            self._verdicts[label, change] = self._ask(label)
        return self._verdicts.get((label, change), "yes")

    def _ask(self, label: str) -> Verdict:
        while True:
            question = f"Apply to {escape_controls(label)}? [y]es, [n]o, [a]ll the rest, [q]uit: "
            print(question, end="", file=sys.stderr, flush=True)
            line = sys.stdin.buffer.readline()
            if not line or not sys.stdin.isatty():
                print(file=sys.stderr)
            match line.strip().lower() if line else b"q":
                case b"y" | b"yes":
                    return "yes"
                case b"n" | b"no":
                    return "no"
                case b"a" | b"all":
                    self.asks = False
                    return "yes"
                case b"q" | b"quit":
                    return "quit"

    def _hide_bar(self) -> None:
        if self._is_live:
            self._bar.stop()
