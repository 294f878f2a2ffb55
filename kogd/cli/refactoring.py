"""One run of `kogd refactor`, or of its `--undo`: its steps in order, and what the person sees of them."""

import abc
import contextlib
import functools
import os
import sys
from typing import TextIO

import rich.progress

from kogd import display
from kogd.cli.common import ready_client, say
from kogd.config import paths
from kogd.config.settings import load_settings
from kogd_comm.terminal import escape_controls
from kogd_comm.wire import loop
from kogd_comm.wire.client import DaemonError
from kogd_lsp.refactor.apply import backups, diffs, transaction
from kogd_lsp.refactor.apply.check_command import run_check
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.interrupts import Interrupts
from kogd_lsp.refactor.apply.previews import Preview, Proposal
from kogd_lsp.refactor.apply.undo import UndoHistory
from kogd_lsp.refactor.batch import BatchRefactor, Verdict
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import require_writable, shown
from kogd_lsp.refactor.rewrite.model_client import clean_instruction
from kogd_lsp.refactor.targets import Target, TargetSelection, select

_SIGNAL_STATUS_BASE = 128
_PLAIN_BAR_STEPS = 10
_PLAIN_BAR_COLUMNS = 20


class _WritingCommand(abc.ABC):
    """However it ends, it says what has become of the files."""

    def __init__(self) -> None:
        self._interrupts = Interrupts()
        self._state = paths.log_file().parent / "refactor"
        self._history = UndoHistory(self._state / "undo")
        self._outcome = "no file was changed"

    def run(self) -> int:
        """The exit status."""
        with self._interrupts.caught():
            try:
                return self._run()
            except RefusalError as error:
                say(escape_controls(str(error)))
            except DaemonError as error:
                say(f"{escape_controls(str(error))}; {self._outcome}")
            except KeyboardInterrupt:
                say(f"interrupted; {self._outcome}")
        return _SIGNAL_STATUS_BASE + number if (number := self._interrupts.signal_number) else 1

    @abc.abstractmethod
    def _run(self) -> int: ...


class Undoing(_WritingCommand):
    def _run(self) -> int:
        record, changes = self._history.last()
        _print_diff(changes, is_for_writing=True)
        transaction.wait_for_next_second(changes)
        with self._interrupts.held():
            forget = functools.partial(record.unlink, missing_ok=True)
            transaction.write(changes, None, self._state / "originals", self._interrupts, forget)
            self._outcome = (
                f"restored {_names(changes)}"
                if changes
                else "the last refactor's files hold their originals already; run this again to undo the one before"
            )
            say(self._outcome)
        return 0


class Refactoring(_WritingCommand):
    def __init__(self, targets: list[str], instruction: str, write: bool, interactive: bool, check: str | None) -> None:
        super().__init__()
        self._targets, self._instruction, self._check = targets, instruction, check
        self._writes, self._asks = write or interactive, interactive

    def _run(self) -> int:
        instruction = clean_instruction(self._instruction)
        targets = [Target.parse(each) for each in self._targets]
        for folder in backups.abandoned(self._state / "originals"):
            say(f"an earlier refactor did not end cleanly; its originals are in {folder}, for you to use or delete")
        preview = Preview(self._state / "previews", targets, instruction)
        proposal = preview.load() if self._writes and not self._asks else None
        if proposal is None:
            selection = self._select(targets)
            if self._run_first_check():
                selection = self._select(targets)  # a check may format the files
            proposal = (
                loop.run(self._propose(selection, instruction)) if selection.files else Proposal([], selection.refusals)
            )
            if self._writes and not self._asks and proposal.changes:
                say("no preview matches these targets and this instruction, so --write applies this new diff")
        else:
            _require_current(proposal)
            self._run_first_check()

        if not self._writes:
            _save(preview, proposal)
        if not (self._asks and sys.stdout.isatty()):  # or the person has just seen it
            _print_diff(proposal.changes, self._writes)
        for note in proposal.notes:
            say(note)
        for refusal in proposal.refusals:
            say(f"refused {refusal}")
        if not proposal.changes and not proposal.refusals:
            say("the model changed nothing; try other words, or a stronger refactor_model")
        if self._writes:
            self._write(proposal, preview)
        elif proposal.changes and self._check is not None:
            say("the check has seen only the untouched files; add --write to apply exactly this diff and check it")
        elif proposal.changes and sys.stdout.isatty():
            say("add --write to apply exactly this diff")
        return 1 if proposal.refusals else 0

    def _select(self, targets: list[Target]) -> TargetSelection:
        selection = select(targets, load_settings().preferences)
        for chosen in list(selection.files) if self._writes else ():
            try:
                require_writable(chosen.file.path)
            except RefusalError as error:
                selection.files.remove(chosen)
                selection.refusals.append(str(error))
        return selection

    def _run_first_check(self) -> bool:
        if self._check is not None and (status := run_check(self._check, self._interrupts)):
            raise RefusalError(f"the check fails on the untouched files (exit status {status}); make it pass first")
        return self._check is not None

    async def _propose(self, selection: TargetSelection, instruction: str) -> Proposal:
        async with ready_client("refactor") as client:
            with contextlib.closing(_Terminal(selection.count, self._asks)) as terminal:
                return await BatchRefactor(client, instruction, terminal).run(selection)

    def _write(self, proposal: Proposal, preview: Preview) -> None:
        with self._interrupts.held():
            if changes := proposal.changes:
                remember = functools.partial(self._history.add, changes)
                transaction.write(changes, self._check, self._state / "originals", self._interrupts, remember)
                self._outcome = f"wrote {_names(changes)}"
                verdict = ", and the check passes" if self._check else ""
                say(f"{self._outcome}{verdict}; `kogd refactor --undo` takes it back")
            preview.forget()


def _names(changes: list[FileChange]) -> str:
    return escape_controls(shown(changes[0].path)) if len(changes) == 1 else f"{len(changes):,} files"


def _print_diff(changes: list[FileChange], is_for_writing: bool) -> None:
    try:
        _show(changes, sys.stdout)
    except BrokenPipeError:  # which ends a command without a word
        if is_for_writing:
            say("no file was changed, as the diff was not read to its end; redirect it to a file instead")
        raise


def _require_current(proposal: Proposal) -> None:
    if stale := next((each for each in proposal.changes if not transaction.is_untouched(each)), None):
        raise RefusalError(
            f"{shown(stale.path)} has changed since the preview, so nothing was written; "
            "run this without --write to see a new diff"
        )


def _save(preview: Preview, proposal: Proposal) -> None:
    try:
        preview.save(proposal)
    except OSError as error:
        say(f"cannot keep this preview for --write ({error.strerror}); apply the diff with `git apply`")


def _show(changes: list[FileChange], stream: TextIO) -> None:
    for change in changes:
        if stream.isatty() or stream is sys.stderr:
            is_coloured = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
            stream.buffer.write(diffs.readable(change, is_coloured).encode(stream.encoding, "backslashreplace"))
        else:
            stream.buffer.write(diffs.patch(change))
    stream.buffer.flush()


class _Terminal:
    """A live bar on a terminal, and a line for each tenth in a log. Both give way to a question."""

    def __init__(self, total: int, asks: bool) -> None:
        self._total, self.asks, self._begun = total, asks, 0
        self._bar = display.live_line(
            rich.progress.BarColumn(_PLAIN_BAR_COLUMNS),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
        )
        self._task = self._bar.add_task("", total=total)

    def begin(self, label: str) -> None:
        done, self._begun = self._begun, self._begun + 1
        if sys.stderr.isatty():
            self._bar.update(self._task, completed=done, description=escape_controls(label))
            self._bar.start()
        elif done and done * _PLAIN_BAR_STEPS // self._total > (done - 1) * _PLAIN_BAR_STEPS // self._total:
            bar = "#" * (done * _PLAIN_BAR_COLUMNS // self._total)
            say(f"refactoring [{bar:-<{_PLAIN_BAR_COLUMNS}}] {done:,} of {self._total:,} definitions")

    def decide(self, label: str, change: FileChange) -> Verdict:
        self.close()
        _show([change], sys.stderr)
        while True:
            print(
                f"Apply to {escape_controls(label)}? [y]es, [n]o, [a]ll the rest, [q]uit: ",
                end="",
                file=sys.stderr,
                flush=True,
            )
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

    def close(self) -> None:
        if sys.stderr.isatty():
            self._bar.stop()
