"""Lets targets that are named together see each other, so that the code that they share is extracted once."""

import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.privacy.masking.masker import Masker
from kogd_lsp.privacy.masking.placeholders import HIDDEN, PLACEHOLDER
from kogd_lsp.refactor.rewrite.draft import Change
from kogd_lsp.refactor.rewrite.prompt import PromptContext
from kogd_lsp.refactor.rewrite.units import Unit
from kogd_lsp.refactor.targets import TargetFile, TargetSelection

MAX_TARGETS = 8


@dataclass
class _Member:
    shown_path: str
    masker: Masker  # which knows the credentials of its file
    code: str
    is_rewritten: bool = False


class TargetGroup:
    """While it is active, rewrite its targets one at a time, so that each sees what became of those before it."""

    def __init__(self, selection: TargetSelection) -> None:
        self.is_active = 1 < selection.count <= MAX_TARGETS and all(each.is_named_singly for each in selection.files)
        self._members: dict[tuple[Path, int], _Member] = {}
        for chosen in selection.files if self.is_active else ():
            path, draft, masker = chosen.workspace.shown_path(chosen.file.path), chosen.draft(), Masker()
            # The whole text is masked, since a target's lines may begin in the middle of a key.
            masked = masker.mask(draft.plain.decode(), path).split("\n")
            for unit in chosen.units(draft):
                first, last = (draft.plain.count(b"\n", 0, edge) for edge in (unit.start, unit.end))
                code = textwrap.dedent("\n".join(masked[first : last + 1]))
                self._members[chosen.file.path, unit.start] = _Member(path, masker, code)

    def context(self, prompt_context: PromptContext, chosen: TargetFile, unit: Unit) -> PromptContext:
        """Adds the other targets. Those that are already rewritten come first, since they hold the new helpers."""
        others = (each for key, each in self._members.items() if key != (chosen.file.path, unit.start) and each.code)
        # Their placeholders lose their numbers, which mean other values in this prompt.
        companions = [
            ContextFile(each.shown_path, prompt_context.masker.without_copies(PLACEHOLDER.sub(HIDDEN, each.code)))
            for each in sorted(others, key=lambda each: not each.is_rewritten)
        ]
        return replace(prompt_context, companions=companions) if companions else prompt_context

    def record(self, chosen: TargetFile, unit: Unit, change: Change) -> None:
        if member := self._members.get((chosen.file.path, unit.start)):
            texts = (textwrap.dedent(each.text).strip("\n") for each in sorted(change.edits))
            member.code, member.is_rewritten = (
                member.masker.mask(member.masker.conceal("\n\n".join(texts)), member.shown_path),
                True,
            )
