"""Runs the rules over the last steps, and keeps what they have found for as long as a step is recent."""

from collections.abc import Callable, Iterator, Sequence

from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.history import Step
from kogd_lsp.next_edit.rules.candidate import Candidate
from kogd_lsp.next_edit.rules.parameters import ChangedParameters, parameters_at
from kogd_lsp.next_edit.rules.renames import Rename, rename_at, renamed_names
from kogd_lsp.next_edit.rules.repeats import RepeatedChanges, examples_in
from kogd_lsp.next_edit.rules.symbols import ProjectView

RECENT_STEPS = 8  # of the user's own, since accepting an edit shows that its cause still matters

FollowUp = Rename | ChangedParameters  # the edits that one step may call for
_Rule = Callable[[ProjectView, SourceFile, int, Position], FollowUp | None]
_Key = tuple[_Rule, SourceFile, int, Position]


class EditRules:
    def __init__(self) -> None:
        self._known: dict[_Key, FollowUp | None] = {}
        self._repeats = RepeatedChanges()

    def candidates(
        self, project: ProjectView, steps: Sequence[Step], *, other_files: bool
    ) -> Iterator[Candidate | str]:
        """The best first, with the reasons for a rule's silence among them. Only those that are read cost work."""
        recent = [step for step in _recent(steps) if step.source in project.files]
        causes = [step for step in _causes(steps) if step.source in project.files]
        keys = [key for step in causes for key in _keys_of(step)]
        self._known = {key: self._known[key] for key in keys if key in self._known}
        for key in keys:
            if key not in self._known:
                self._known[key] = key[0](project, *key[1:])
        follow_ups = [follow_up for step in causes for follow_up in self._follow_ups_of(step)]
        lists = [each for each in follow_ups if isinstance(each, ChangedParameters)]
        for number, each in enumerate(lists):
            each.earlier = lists[:number]
        for follow_up in reversed(follow_ups):
            yield from follow_up.in_asking_file(project)
        yield from self._repeats.candidates(project, recent)
        for follow_up in reversed(follow_ups) if other_files else ():
            yield from follow_up.in_other_files(project)

    def _follow_ups_of(self, step: Step) -> list[FollowUp]:
        """`a = f()` to `b = g()` is no rename: each name that a step swaps must be one that it renames."""
        found = {key[3]: follow_up for key in _keys_of(step) if (follow_up := self._known[key])}
        swaps = [] if step.only_removes_or_moves_words else renamed_names(step)
        renamed = {(hunk.old, hunk.new) for hunk in swaps if hunk.start in found}
        return list(found.values()) if all((hunk.old, hunk.new) in renamed for hunk in swaps) else []


def may_have_candidates(steps: Sequence[Step]) -> bool:
    """Tells from the steps' own text that most typing calls for nothing."""
    return len(examples_in(_recent(steps))) > 1 or any(key for step in _causes(steps) for key in _keys_of(step))


def _recent(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if not step.was_accepted][-RECENT_STEPS:]


def _causes(steps: Sequence[Step]) -> list[Step]:
    """An accepted edit can rename a definition or change its parameters, as a typed one can."""
    return [step for step in steps if not step.is_follow_up][-RECENT_STEPS:]


def _keys_of(step: Step) -> Iterator[_Key]:
    if step.source and step.source.language.grammar:
        if step.only_removes_or_moves_words:
            if not step.is_undo:  # the calls have been undone first
                yield parameters_at, step.source, step.serial, step.hunks[0].start
        else:
            yield from ((rename_at, step.source, step.serial, hunk.start) for hunk in renamed_names(step))
