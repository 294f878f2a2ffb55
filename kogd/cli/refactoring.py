"""One run of `kogd refactor`, or of its `--undo`: its steps in order."""

import abc
import functools
import itertools
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from kogd.cli import refactor_output
from kogd.cli.common import ready_client, say
from kogd.cli.refactor_output import Terminal
from kogd.config import paths
from kogd.config.settings import load_settings
from kogd.errors import KogdError
from kogd_comm.terminal import escape_controls
from kogd_comm.wire import loop
from kogd_comm.wire.client import DaemonError
from kogd_lsp.refactor.apply import backups, transaction
from kogd_lsp.refactor.apply.check_command import Check, CheckResult, run_check
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.interrupts import Interrupts
from kogd_lsp.refactor.apply.previews import Preview
from kogd_lsp.refactor.apply.proposal import Proposal, TargetResult
from kogd_lsp.refactor.apply.undo import UndoHistory
from kogd_lsp.refactor.batch import BatchRefactor
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.feedback.piped import PipedInput
from kogd_lsp.refactor.feedback.report import ToolReport
from kogd_lsp.refactor.feedback.screening import Screen
from kogd_lsp.refactor.files import shown, why_unwritable
from kogd_lsp.refactor.rewrite.model import Model
from kogd_lsp.refactor.rewrite.model_client import clean_instruction
from kogd_lsp.refactor.targets import Target, TargetSelection, select

STANDARD_INPUT = "-"
_SIGNAL_STATUS_BASE = 128
_CANNOT_RUN = (126, 127)  # the shell's exit statuses for a command that is not executable, or not found


@dataclass(frozen=True)
class Options:
    targets: list[str]
    instruction: str
    write: bool
    interactive: bool
    check: str | None
    retries: int | None  # with None, the check must pass at the start
    json: bool
    verbose: bool


class _WritingCommand(abc.ABC):
    """However it ends, it says what has become of the files."""

    def __init__(self) -> None:
        self._interrupts = Interrupts()
        self._state = paths.log_file().parent / "refactor"
        self._history = UndoHistory(self._state / "undo")
        self._outcome = "no file was changed"
        self._error: str | None = None

    def run(self) -> int:
        """The exit status."""
        with self._interrupts.caught():
            try:
                return self._run()
            except RefusalError as error:
                self._error = escape_controls(str(error))
            except (DaemonError, KogdError) as error:
                self._error = f"{escape_controls(str(error))}; {self._outcome}"
            except KeyboardInterrupt:
                self._error = f"interrupted; {self._outcome}"
            say(self._error)
        return _SIGNAL_STATUS_BASE + number if (number := self._interrupts.signal_number) else 1

    @abc.abstractmethod
    def _run(self) -> int: ...


class Undoing(_WritingCommand):
    def _run(self) -> int:
        record, changes = self._history.last()
        refactor_output.print_diff(changes, is_before_writing=True)
        transaction.wait_for_next_second(changes)
        with self._interrupts.held():
            transaction.write(
                changes, None, self._state, self._interrupts, lambda _: record.unlink(missing_ok=True), say
            )
            self._outcome = (
                f"restored {_names(changes)}"
                if changes
                else "the last refactor's files hold their originals already; run this again to undo the one before"
            )
            say(self._outcome)
        return 0


class Refactoring(_WritingCommand):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options, self._writes = options, options.write or options.interactive
        self._check = Check(options.check, keeps_output=options.retries is not None) if options.check else None
        self._terminal = Terminal(options.interactive, has_bar=not options.verbose)
        self._instruction = ""
        self._targets: list[Target] = []
        self._piped: PipedInput | None = None
        self._first_failure: CheckResult | None = None
        self._proposal = Proposal()  # the latest
        self._is_written = False

    def run(self) -> int:
        status = super().run()
        if self._options.json:
            refactor_output.print_json(self._proposal, self._is_written, self._error)
        return status

    def _run(self) -> int:
        self._read_request()
        for folder in backups.abandoned(self._state / backups.ORIGINALS):
            say(f"an earlier refactor did not end cleanly; its originals are in {folder}, for you to use or delete")
        if not self._targets:
            if self._check and (status := run_check(self._check, self._interrupts).status):
                raise RefusalError(f"the check fails (exit status {status}), but the input names nothing to change")
            say("the input reports nothing to change")
            return 0
        preview = Preview(self._state / "previews", self._targets, self._instruction)
        self._load_or_propose(preview)
        if not self._writes:
            self._show_preview(preview)
        elif self._check and self._check.keeps_output:
            self._write_until_check_passes(preview)
        else:
            self._show()
            self._write(preview)
        return 0 if self._proposal.is_whole else 1

    def _read_request(self) -> None:
        words, self._instruction = self._options.targets, clean_instruction(self._options.instruction)
        self._targets = [Target.parse(each, self._instruction) for each in words if each != STANDARD_INPUT]
        if STANDARD_INPUT in words:
            self._piped = PipedInput(sys.stdin.buffer)
            self._targets += self._piped.targets
            for path, reason in self._piped.skipped.items():
                say(escape_controls(f"skipped {shown(path)}: {reason}"))

    def _load_or_propose(self, preview: Preview) -> None:
        applies_preview = self._writes and not self._options.interactive
        if applies_preview and (stored := preview.load()):
            _require_current(stored)
            self._run_first_check()
            self._proposal = stored
            return
        if self._check:
            self._select()  # a wrong target is reported before a slow check, which may also format the files
            self._run_first_check()
        self._propose()
        if applies_preview and self._proposal.changes:
            say("no preview matches these targets and this instruction, so --write applies this new diff")

    def _select(self) -> TargetSelection:
        return select(self._targets, self._instruction, load_settings().preferences)

    def _run_first_check(self) -> None:
        if not self._check or not (result := run_check(self._check, self._interrupts)).status:
            return
        failure = f"the check fails on the untouched files (exit status {result.status})"
        if result.status in _CANNOT_RUN:
            raise RefusalError(f"{failure}, since the shell cannot run it; correct the command")
        if self._options.retries is None:
            raise RefusalError(f"{failure}; make it pass first, or add --retries N to have the model do that")
        self._first_failure = result

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self._select(), Path.cwd().resolve(), load_settings().preferences)

    @functools.cached_property
    def _first_reports(self) -> list[ToolReport]:
        """What was said of the untouched files. The check's comes last."""
        piped = [ToolReport(self._piped.output, None, self._screen)] if self._piped else []
        failure = self._first_failure
        return [*piped, ToolReport(failure.output, failure.status, self._screen)] if failure else piped

    def _propose(self) -> None:
        """Answers from the last proposal stand, unless there is an objection to them."""
        selection = self._select()
        proposal = Proposal.without_answers(selection)
        if self._writes:
            _refuse_read_only(selection, proposal)
        if selection.files:
            loop.run(self._ask_model(selection, proposal, self._first_reports))
        self._proposal = proposal

    async def _ask_model(self, selection: TargetSelection, proposal: Proposal, reports: list[ToolReport]) -> None:
        log = refactor_output.log if self._options.verbose else None
        async with (
            ready_client("refactor") as client,
            Model(client, self._options.retries or 0, self._proposal.conversations, log) as model,
        ):
            with self._terminal.counting(selection.count):
                await BatchRefactor(model, selection, self._instruction, self._terminal, proposal, reports).run()
        proposal.conversations = model.conversations

    def _show_preview(self, preview: Preview) -> None:
        self._proposal.mentions.record(load_settings().preferences)
        try:
            preview.save(self._proposal)
        except OSError as error:
            say(f"cannot keep this preview for --write ({error.strerror}); apply the diff with `git apply`")
        self._show()
        if self._proposal.changes and self._check:
            say("the check has seen only the untouched files; add --write to apply exactly this diff and check it")
        elif self._proposal.changes and sys.stdout.isatty():
            say("add --write to apply exactly this diff")

    def _show(self) -> None:
        has_been_seen = self._options.interactive and sys.stdout.isatty()
        if not self._options.json and not has_been_seen:
            refactor_output.print_diff(self._proposal.changes, is_before_writing=self._writes and not self._is_written)
        refactor_output.print_remarks(self._proposal)

    def _write_until_check_passes(self, preview: Preview) -> None:
        """The files hold a change only while the check runs, so they are as they were while the model works."""
        retries = self._options.retries or 0
        report = self._first_reports[-1] if self._first_failure else None
        failed_at_s: dict[tuple[bytes, int], float] = {}  # by a file and its size, which is all that caches go by
        for number in itertools.count(1):
            sizes = [(each.location, len(each.after or b"")) for each in self._proposal.changes]
            transaction.wait_for_second_after(max((failed_at_s.get(each, 0) for each in sizes), default=0))
            try:
                self._write(preview)
            except transaction.CheckFailedError as failure:
                self._outcome = "every file is as it was"
                self._interrupts.raise_if_any()
                failed_at_s |= dict.fromkeys(sizes, time.time())
                report = ToolReport(failure.result.output, failure.result.status, self._screen, self._proposal.changes)
            if self._is_written or report is None:
                break
            if number > retries or not (count := report.object_to(self._proposal.conversations.values(), retries)):
                refactor_output.print_remarks(self._proposal)
                raise RefusalError(f"no answer made the check pass, and no retry is left; {self._outcome}")
            say(f"the check fails; retry {number} of {retries} asks again for {count:,} of the answers")
            self._propose()
        self._show()

    def _write(self, preview: Preview) -> None:
        with self._interrupts.held():
            if changes := self._proposal.changes:
                transaction.write(changes, self._check, self._state, self._interrupts, self._history.add, say)
                self._outcome, self._is_written = f"wrote {_names(changes)}", True
                verdict = ", and the check passes" if self._check else ""
                say(f"{self._outcome}{verdict}; `kogd refactor --undo` takes it back")
            preview.forget()


def _names(changes: list[FileChange]) -> str:
    return escape_controls(shown(changes[0].path)) if len(changes) == 1 else f"{len(changes):,} files"


def _refuse_read_only(selection: TargetSelection, proposal: Proposal) -> None:
    for chosen in list(selection.files):
        if reason := why_unwritable(chosen.file.path):
            if chosen.is_destination:
                raise RefusalError(f"{shown(chosen.file.path)}: {reason}")
            selection.files.remove(chosen)
            proposal.add(TargetResult(shown(chosen.file.path)), "refused", reason)


def _require_current(proposal: Proposal) -> None:
    stale = next((each.path for each in proposal.changes if not transaction.is_untouched(each)), None)
    if stale := stale or proposal.mentions.newer_file(load_settings().preferences):
        raise RefusalError(
            f"{shown(stale)} has changed since the preview, so nothing was written; "
            "run this without --write to see a new diff"
        )
