"""Works through the chosen definitions, file by file, and gathers what should change."""

import itertools
import os
from pathlib import Path
from typing import Literal, Protocol

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_lsp.languages import Language
from kogd_lsp.refactor import prompt
from kogd_lsp.refactor.diffs import FileChange, harmless
from kogd_lsp.refactor.draft import Change, Draft
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import shown
from kogd_lsp.refactor.model import rewrite_definition
from kogd_lsp.refactor.previews import Proposal
from kogd_lsp.refactor.targets import Chosen, Selection
from kogd_lsp.refactor.uses import Break, Text, saved_texts, stale_uses

Verdict = Literal["yes", "no", "quit"]


class Person(Protocol):
    def begin(self, label: str) -> None:
        """A definition goes to the model."""

    def decide(self, label: str, change: FileChange) -> Verdict: ...


class Batch:
    def __init__(self, client: DaemonClient, instruction: str, person: Person) -> None:
        self._client, self._instruction, self._person = client, instruction, person
        self._proposal = Proposal()
        self._breaks: list[tuple[Language, Break]] = []
        self._rewritten: dict[Path, Text] = {}
        self._begun = 0

    async def run(self, selection: Selection) -> Proposal:
        """If the daemon fails halfway, what it has done so far still goes through."""
        proposal = self._proposal
        proposal.refusals += selection.refusals
        try:
            for chosen in selection.files:
                if not await self._rewrite_file(chosen):
                    break
        except DaemonError as error:
            if not proposal.changes:
                raise
            proposal.refusals.append(f"the last {selection.count - self._begun + 1} of the definitions: {error}")
        paths = (path for root, workspace in selection.workspaces.items() for path in workspace.files(root))
        languages = [language for language, _ in self._breaks]
        others = saved_texts((path for path in paths if path not in self._rewritten), languages, shown)
        proposal.notes += stale_uses(self._breaks, itertools.chain(self._rewritten.values(), others))
        return Proposal(proposal.changes, [*map(harmless, proposal.refusals)], [*map(harmless, proposal.notes)])

    async def _rewrite_file(self, chosen: Chosen) -> bool:
        """False if the person has had enough."""
        file = chosen.file
        draft = Draft(chosen.language, file.text)
        outline, path = prompt.outline(draft.source), chosen.workspace.shown_path(file.path)
        after = file.data
        try:
            for definition in chosen.definitions(draft.source):
                label = f"{shown(file.path)}:{draft.source.line_of(definition)} {definition.full_name}"
                self._begun += 1
                self._person.begin(label)
                try:
                    change = await rewrite_definition(self._client, draft, path, outline, definition, self._instruction)
                    data = file.encode(draft.text([*draft.changes, change]))
                except RefusalError as error:
                    self._proposal.refusals.append(f"{label}: {error}")
                    continue
                verdict = (
                    "no"
                    if data == after
                    else self._person.decide(label, FileChange(os.fsencode(file.path), after, data))
                )
                if verdict == "quit":
                    return False
                if verdict == "yes":
                    after = data
                    self._accept(draft, change, label)
        finally:
            if after != file.data:
                self._proposal.changes.append(FileChange(os.fsencode(file.path), file.data, after))
                self._rewritten[file.path] = Text(
                    shown(file.path), chosen.language, draft.text(draft.changes), file.text
                )
        return True

    def _accept(self, draft: Draft, change: Change, label: str) -> None:
        draft.changes.append(change)
        self._proposal.notes += (f"{label}: {note}" for note in change.notes)
        self._breaks += ((draft.source.language, each) for each in change.breaks)
