"""Runs `kogd refactor` over the target definitions, file by file, and collects the changes into a proposal."""

import os
from pathlib import Path
from typing import Literal, Protocol

from kogd_comm.terminal import escape_controls
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import ContextFile
from kogd_lsp.documents.document import Position
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.previews import Proposal
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import SavedFile, shown
from kogd_lsp.refactor.rewrite.draft import Change, Draft
from kogd_lsp.refactor.rewrite.model_client import ask
from kogd_lsp.refactor.rewrite.prompt import OTHER_FILES_BYTES, PromptContext
from kogd_lsp.refactor.rewrite.references import Breaks, SearchedFile, stale_uses
from kogd_lsp.refactor.rewrite.units import Unit
from kogd_lsp.refactor.targets import TargetFile, TargetSelection

MAX_FILES_WITH_CONTEXT = 50  # past this, finding what each file uses from the others would slow the run

Verdict = Literal["yes", "no", "quit"]


class Reviewer(Protocol):
    asks: bool  # whether each change needs the user's approval

    def begin(self, label: str) -> None:
        """Called when a definition is sent to the model."""

    def decide(self, label: str, change: FileChange) -> Verdict: ...


class BatchRefactor:
    def __init__(self, client: DaemonClient, instruction: str, reviewer: Reviewer) -> None:
        self._client, self._instruction, self._reviewer = client, instruction, reviewer
        self._proposal = Proposal()
        self._breaks: Breaks = []
        self._rewritten: dict[Path, SearchedFile] = {}

    async def run(self, selection: TargetSelection) -> Proposal:
        """Raises `DaemonError` and proposes nothing if the daemon fails halfway, since the changes belong together."""
        proposal = self._proposal
        proposal.refusals += [*selection.refusals, *selection.skipped]
        proposal.notes += filter(None, (each.problem for each in selection.workspaces.values()))
        reads_others = len(selection.files) <= MAX_FILES_WITH_CONTEXT
        try:
            for workspace in selection.workspaces.values() if reads_others else ():
                workspace.start()
            for chosen in selection.files:
                if not await self._rewrite_file(chosen, reads_others):
                    break
        finally:
            for workspace in selection.workspaces.values():
                workspace.close()
        paths = (path for root, workspace in selection.workspaces.items() for path in workspace.files(root))
        others = (path for path in paths if path not in self._rewritten)
        proposal.notes += stale_uses(self._breaks, self._rewritten.values(), others, shown)
        return Proposal(
            proposal.changes, [*map(escape_controls, proposal.refusals)], [*map(escape_controls, proposal.notes)]
        )

    async def _rewrite_file(self, chosen: TargetFile, reads_others: bool) -> bool:
        """Returns False if the user has chosen to quit."""
        file = chosen.file
        draft = Draft(chosen.language, file.text)
        units = chosen.units(draft)
        related = await _related(chosen, draft, units[0]) if reads_others and draft.is_parsed else ()
        prompt_context = PromptContext.of_draft(chosen.workspace.shown_path(file.path), draft, related)
        name = shown(file.path)
        verdict: Verdict = "yes"
        for unit in units:
            label = f"{name}:{unit.line} {unit.label}"
            self._reviewer.begin(label)
            try:
                task = unit.task(prompt_context, self._instruction)
                change = unit.change(draft, task, await ask(self._client, task))
                verdict = self._judge(file, draft, change, label)
            except RefusalError as error:
                self._proposal.refusals.append(f"{label}: {error}")
                continue
            if verdict == "quit":
                break
            if verdict == "yes":
                draft.changes.append(change)
                self._proposal.notes += (f"{label}: {note}" for note in change.notes)
                self._breaks += ((chosen.language, each) for each in change.breaks)
        if (text := draft.text(draft.changes)) != file.text:
            self._proposal.changes.append(FileChange(os.fsencode(file.path), file.data, file.encode(text)))
            self._rewritten[file.path] = SearchedFile(name, chosen.language, text, file.text)
        return verdict != "quit"

    def _judge(self, file: SavedFile, draft: Draft, change: Change, label: str) -> Verdict:
        added = [*(each.text for each in change.edits), *(each.line for each in change.imports)]
        if all(map(str.isascii, added)) and not self._reviewer.asks:
            return "yes"  # any encoding holds it
        before, after = (file.encode(draft.text(each)) for each in (draft.changes, [*draft.changes, change]))
        if before == after or not self._reviewer.asks:
            return "yes"
        return self._reviewer.decide(label, FileChange(os.fsencode(file.path), before, after))


async def _related(chosen: TargetFile, draft: Draft, first: Unit) -> tuple[ContextFile, ...]:
    """The context from other files. It is chosen once for each file, so that its requests share a prefix."""
    workspace, path = chosen.workspace, chosen.file.path
    workspace.opened(path, draft.document, chosen.language)
    await workspace.settled()
    cursor = Position(draft.source.line_number(first.end) - 1, 0)
    files = workspace.context_files(path, draft.document, chosen.language, cursor, OTHER_FILES_BYTES)
    workspace.closed(path)
    return files
