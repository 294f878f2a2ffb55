"""After the same small change in two like places, offers it at the next, unless other edits speak against it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kogd_lsp.documents.document import Position
from kogd_lsp.languages.scopes import ScopeTree
from kogd_lsp.next_edit.history import FileHistory, Step
from kogd_lsp.next_edit.hunks import Hunk
from kogd_lsp.next_edit.rules.candidate import Candidate
from kogd_lsp.next_edit.rules.patterns import ChangePattern
from kogd_lsp.next_edit.rules.places import WORD
from kogd_lsp.next_edit.rules.symbols import ProjectView
from kogd_lsp.next_edit.syntax import ParsedLines, Pause, top_level_lines

REPEATED = "the same change was made in like places"

_MOST_EXAMPLES = 4
_MOST_HUNKS = 3  # in one change
_MOST_CHARACTERS = 200

_Example = tuple[FileHistory, Step]


def repeated_changes(project: ProjectView, recent: Sequence[Step]) -> Iterator[Candidate | str]:
    """For each change that the user has lately made twice, the latest first."""
    file = project.asking
    examples: dict[tuple[tuple[str, str], ...], list[_Example]] = {}
    for step in reversed(recent):
        if step.source and (change := _change_of(step)) and step.source.language is file.language:
            examples.setdefault(change, []).insert(0, (project.files[step.source], step))
    for made in examples.values():
        if len(made) > 1 and (pattern := ChangePattern(made[-_MOST_EXAMPLES:])).is_anchored:
            own = [step for step in recent if step.source is file.source]
            yield from _candidates(project, pattern, [step for _, step in made], own)


def _change_of(step: Step) -> tuple[tuple[str, str], ...]:
    """What makes two steps the same change. It is empty for one that is not small."""
    size = sum(len(hunk.old) + len(hunk.new) for hunk in step.hunks)
    is_small = len(step.hunks) <= _MOST_HUNKS and size <= _MOST_CHARACTERS
    return tuple((hunk.old, hunk.new) for hunk in step.hunks) if is_small else ()


def _candidates(
    project: ProjectView, pattern: ChangePattern, made: list[Step], own: list[Step]
) -> Iterator[Candidate | str]:
    """`own` are the user's recent steps in the asking file."""
    file, pause = project.asking, project.pause
    hunks = list(pattern.hunks_in(file, range(len(file.lines)), pause))
    if not hunks:
        return
    if any(_is_counterexample(file, step, pattern, pause) for step in own if step not in made):
        yield f"{REPEATED}, but another like place was changed differently"
        return
    latest = next((step for step in reversed(own) if step in made), None)
    if latest and (reach := _reach_of_names(file, latest, pause)):
        hunks = [hunk for hunk in hunks if hunk.start.line in reach]
    visited = [_line_of(file, step) for step in own if step.serial >= made[0].serial]
    if visited and any(min(visited) < hunk.start.line < max(visited) for hunk in hunks):
        yield f"{REPEATED}, but another like place was passed over"
        return
    for hunk in sorted(hunks, key=lambda each: project.from_cursor(file, each.start)):
        yield Candidate(file, hunk, REPEATED)


def _line_of(file: FileHistory, step: Step) -> int:
    """Where a step's first line is now."""
    line = step.first
    for later in file.since(step.serial + 1):
        line += len(later.new) - len(later.old) if line >= later.first + len(later.old) else 0
    return min(line, len(file.lines) - 1)


def _is_counterexample(file: FileHistory, step: Step, pattern: ChangePattern, pause: Pause) -> bool:
    """Whether a step put something else at a place that fits the pattern."""
    before = replace(file, lines=file.lines_before(step.serial))
    places = pattern.hunks_in(before, range(step.first, step.first + len(step.old)), pause)
    is_touched = any(each.start <= place.end and place.start <= each.end for place in places for each in step.hunks)
    written = "".join(hunk.new for hunk in step.hunks)
    return is_touched and bool(step.new) and not all(part.new in written for part in pattern.parts)


def _reach_of_names(file: FileHistory, step: Step, pause: Pause) -> range | None:
    """The lines in which the local variables that a step brought in are known. None if it brought in none."""
    line = _line_of(file, step)
    block = top_level_lines(file.lines, line, line)
    starts = (file.moved(hunk.start, step.serial + 1) for hunk in step.inverse)
    written = [hunk._replace(start=start) for hunk, start in zip(step.inverse, starts, strict=True) if start]
    if not file.language.grammar or not any(WORD.search(hunk.old) or hunk.new.endswith(".") for hunk in written):
        return None
    parsed = ParsedLines(file.language, file.lines[block.start : block.stop], pause, block.start)
    if parsed.root is None:
        return None
    scopes = ScopeTree(file.language, parsed.root, parsed.text)
    nodes = [parsed.node_at(position) for hunk in written for position in _word_starts(hunk) if position.line in block]
    references = (each for node in nodes if node for each in scopes.references(*node.byte_range))
    bindings = filter(None, map(scopes.resolve, references))
    spans = [
        each.scope.node
        for each in bindings
        if each.scope.parent and not each.scope.holds_members and each.name not in ("self", "cls")
    ]
    innermost = min(spans, key=lambda node: node.end_byte - node.start_byte, default=None)
    return innermost and range(parsed.start(innermost).line, parsed.end(innermost).line + 1)


def _word_starts(inverse: Hunk) -> list[Position]:
    """Of the words that a hunk wrote. Taking away an owner, as in `self.size`, brings in the name behind it."""
    if not inverse.old and inverse.new.endswith("."):
        return [inverse.start]
    return [inverse._replace(old=inverse.old[: word.start()]).end for word in WORD.finditer(inverse.old)]
