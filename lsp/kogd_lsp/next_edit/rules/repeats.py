"""After the same small change in two like places, offers it at the next, unless other edits speak against it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from kogd_lsp.documents.document import Position
from kogd_lsp.languages.scopes import ScopeTree
from kogd_lsp.next_edit.history import FileHistory, Step
from kogd_lsp.next_edit.hunks import Hunk
from kogd_lsp.next_edit.rules.candidate import Candidate
from kogd_lsp.next_edit.rules.patterns import ChangePattern
from kogd_lsp.next_edit.rules.places import WORD, syntax_around
from kogd_lsp.next_edit.rules.symbols import ProjectView
from kogd_lsp.next_edit.syntax import ParsedLines, Pause, top_level_lines

REPEATED = "the same change was made in like places"

_MOST_EXAMPLES = 4  # so many also show that the change is meant for every like place
_MOST_HUNKS = 3  # in one change
_MOST_CHARACTERS = 200
_NEAR_LINES = 20

_Change = tuple[tuple[str, str], ...]


class RepeatedChanges:
    def __init__(self) -> None:
        self._reaches: WeakKeyDictionary[Step, range | None] = WeakKeyDictionary()
        self._settings: WeakKeyDictionary[Step, str] = WeakKeyDictionary()  # the syntax around each

    def candidates(self, project: ProjectView, recent: Sequence[Step]) -> Iterator[Candidate | str]:
        file = project.asking
        made = [step for step in examples_in(recent) if step.source and step.source.language is file.language]
        if len(made) < 2:
            return
        pattern = ChangePattern([(project.files[step.source], step) for step in made[-_MOST_EXAMPLES:] if step.source])
        if pattern.is_anchored:
            found = self._hunks(project, pattern, made, [step for step in recent if step.source is file.source])
            if isinstance(found, str):
                yield f"{REPEATED}, but {found}"
            else:
                yield from self._in_like_syntax(project, made, found)

    def _in_like_syntax(self, project: ProjectView, made: list[Step], hunks: list[Hunk]) -> Iterator[Candidate]:
        file, examples = project.asking, made[-2:] if hunks else []
        for step in examples:
            if step.source and step not in self._settings:
                lines = project.files[step.source].lines_before(step.serial)
                self._settings[step] = syntax_around(file.language, lines, step.hunks[0], project.pause)
        for hunk in hunks:
            if syntax_around(file.language, file.lines, hunk, project.pause) in map(self._settings.get, examples):
                yield Candidate(file, hunk, REPEATED, is_follow_up=False)

    def _hunks(
        self, project: ProjectView, pattern: ChangePattern, made: list[Step], own: list[Step]
    ) -> list[Hunk] | str:
        """The best first, or why none is sure. `own` are the user's recent steps in the asking file."""
        file, pause = project.asking, project.pause
        hunks = list(pattern.hunks_in(file, range(len(file.lines)), pause))
        hunks = [hunk for hunk in hunks if not _replaces_source(file, hunk)]
        if hunks and len(made) == 2 and pattern.is_weak:
            return "what it adds may differ from place to place, and takes a third"
        if hunks and any(_is_counterexample(file, step, pattern, pause) for step in own if step not in made):
            return "another like place was changed differently"
        if not hunks or not (made_here := [step for step in made if step in own]):
            return sorted(hunks, key=lambda each: project.from_cursor(file, each.start))
        if reach := self._reach(file, made_here[-1], pause):
            hunks = [hunk for hunk in hunks if hunk.start.line in reach]
        visited = [_line_now(file, step, step.first) for step in own if step.serial >= made[0].serial]
        if any(min(visited) < hunk.start.line < max(visited) for hunk in hunks):
            return "another like place was passed over"
        first, last = (_line_now(file, step, step.first) for step in (made_here[0], made_here[-1]))
        onward = 1 if first <= last else -1
        hunks.sort(key=lambda each: ((each.start.line - first) * onward < 0, abs(each.start.line - last)))
        ahead = [hunk for hunk in hunks if (hunk.start.line - first) * onward >= 0]
        if ahead == hunks or len(made_here) == 1 or _is_confirmed(file, made):
            return hunks
        near = [hunk for hunk in ahead if abs(hunk.start.line - last) <= _NEAR_LINES and pattern.begins_alike]
        return near or "like places before them were left as they are"

    def _reach(self, file: FileHistory, step: Step, pause: Pause) -> range | None:
        if step not in self._reaches:
            after = replace(file, lines=file.lines_before(step.serial + 1))
            self._reaches[step] = _reach_of_names(after, step, pause)
        reach = self._reaches[step]
        return reach and range(_line_now(file, step, reach.start), _line_now(file, step, reach[-1]) + 1)


def examples_in(recent: Sequence[Step]) -> list[Step]:
    """The steps that made the same change as the last. After any other edit, the user has moved on."""
    change = _change_of(recent[-1]) if recent else ()
    return [step for step in recent if change and _change_of(step) == change]


def _change_of(step: Step) -> _Change:
    """What makes two steps the same change. It is empty for one that is not small, and for an undo."""
    size = sum(len(hunk.old) + len(hunk.new) for hunk in step.hunks)
    is_small = len(step.hunks) <= _MOST_HUNKS and size <= _MOST_CHARACTERS
    return tuple((hunk.old, hunk.new) for hunk in step.hunks) if is_small and not step.is_undo else ()


def _replaces_source(file: FileHistory, hunk: Hunk) -> bool:
    """Whether its line defines the new name, as `clean = strip(text)` does when `text` becomes `clean`."""
    head = file.lines[hunk.start.line][: hunk.start.column]
    return bool(WORD.fullmatch(hunk.new) and re.search(rf"\b{hunk.new}\b[^=]*=(?!=)", head))


def _is_confirmed(file: FileHistory, made: list[Step]) -> bool:
    accepted = (step for step in file.since(made[0].serial) if step.was_accepted)
    return len(made) >= _MOST_EXAMPLES or _change_of(made[0]) in map(_change_of, accepted)


def _line_now(file: FileHistory, step: Step, line: int) -> int:
    """Where a line from just after a step has moved."""
    for later in file.since(step.serial + 1):
        line += len(later.new) - len(later.old) if line >= later.first + len(later.old) else 0
    return line


def _is_counterexample(file: FileHistory, step: Step, pattern: ChangePattern, pause: Pause) -> bool:
    """Whether a step put something else at a place that fits the pattern."""
    written = "".join(hunk.new for hunk in step.hunks)
    if not step.new or all(part.new in written for part in pattern.parts):
        return False
    before = replace(file, lines=file.lines_before(step.serial))
    places = pattern.hunks_in(before, range(step.first, step.first + len(step.old)), pause)
    return any(each.start <= place.end and place.start <= each.end for place in places for each in step.hunks)


def _reach_of_names(file: FileHistory, step: Step, pause: Pause) -> range | None:
    """The lines that know the local variables which a step has just brought in. None if it brought in none."""
    starts = [position for hunk in step.inverse for position in _word_starts(hunk)]
    if not (starts and file.language.grammar):
        return None
    block = top_level_lines(file.lines, starts[0].line, starts[-1].line)
    parsed = ParsedLines(file.language, file.lines[block.start : block.stop], pause, block.start)
    if parsed.root is None:
        return None
    scopes = ScopeTree(file.language, parsed.root, parsed.text, pause=pause)
    references = (each for node in map(parsed.node_at, starts) if node for each in scopes.references(*node.byte_range))
    bindings = (each for each in map(scopes.resolve, references) if each and each.name not in ("self", "cls"))
    nodes = [each.scope.node for each in bindings if each.scope.parent and not each.scope.holds_members]
    innermost = min(nodes, key=lambda node: node.end_byte - node.start_byte, default=None)
    return innermost and range(parsed.start(innermost).line, parsed.end(innermost).line + 1)


def _word_starts(inverse: Hunk) -> list[Position]:
    """Of the words that a hunk wrote. Taking away an owner, as in `self.size`, brings in the name behind it."""
    if not inverse.old and inverse.new.endswith("."):
        return [inverse.start]
    return [inverse._replace(old=inverse.old[: word.start()]).end for word in WORD.finditer(inverse.old)]
