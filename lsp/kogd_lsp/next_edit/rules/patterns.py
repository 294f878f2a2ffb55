"""What several steps that made one change have in common, and the other places that have all of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.history import FileHistory, Step
from kogd_lsp.next_edit.hunks import TOKEN, Hunk, joined, text_between
from kogd_lsp.next_edit.rules.places import WORD, Features, features_of, is_balanced
from kogd_lsp.next_edit.syntax import Pause, is_reserved

_LONGEST_LINE = 500
_ADDS_TO_TYPE = re.compile(r"\s*(?::|->|\||\[)")
_ANCHORS = ("left 1", "left 2", "right 1", "right 2", "callee")


@dataclass(frozen=True)
class _SharedHunk:
    """One hunk of the change, and the features that all its places had."""

    old: str
    new: str
    features: Features

    @property
    def is_whole_lines(self) -> bool:
        return ("whole lines", "") in self.features

    @property
    def words(self) -> list[str]:
        """Those that tie it to its places."""
        near = (word for name, value in sorted(self.features) if name in _ANCHORS for word in WORD.findall(value))
        return WORD.findall(self.old) or list(near)

    def places(self, file: FileHistory, start: Position) -> Iterator[Hunk]:
        """Those that begin in the rest of one line."""
        line = file.lines[start.line]
        text = "".join(file.lines[start.line : start.line + self.old.count("\n") + 1])
        if self.old not in text or len(line) > _LONGEST_LINE:
            return
        edges = [token.start() for token in TOKEN.finditer(line)] + [len(line)] * (not line.endswith("\n"))
        ends = {token.start() for token in TOKEN.finditer(text)} | {len(text)}
        known = dict(self.features)
        left, right = known.get("left 1", ""), known.get("right 1", "")
        for column in [0] if self.is_whole_lines else edges:
            stop = column + len(self.old)
            if column < start.column or not text.startswith(self.old, column) or stop not in ends:
                continue
            is_likely = text[:column].rstrip().endswith(left) and text[stop:].lstrip().startswith(right)
            if is_likely or self.is_whole_lines or self.old.endswith("\n"):
                hunk = Hunk(Position(start.line, column), self.old, self.new)
                if self.features <= features_of(file.language, file.lines, hunk) and not _is_done(file.lines, hunk):
                    yield hunk


class ChangePattern:
    def __init__(self, examples: Sequence[tuple[FileHistory, Step]]) -> None:
        """The steps have the same hunks, at different places."""
        described = []
        for file, step in examples:
            lines = file.lines_before(step.serial)
            described.append([features_of(file.language, lines, hunk) for hunk in step.hunks])
        shared = (frozenset.intersection(*features) for features in zip(*described, strict=True))
        hunks = zip(examples[0][1].hunks, shared, strict=True)
        self.parts = [_SharedHunk(hunk.old, hunk.new, features) for hunk, features in hunks]
        self._language = examples[0][0].language

    @property
    def is_anchored(self) -> bool:
        return any(part.words for part in self.parts)

    @property
    def is_weak(self) -> bool:
        """Whether it adds to a type, or is tied to its places only by a keyword such as `return`."""
        if any(_ADDS_TO_TYPE.match(part.new.removeprefix(part.old)) for part in self.parts):
            return True
        only_adds = not any(part.old.strip() for part in self.parts)
        return only_adds and all(is_reserved(self._language, word) for part in self.parts for word in part.words)

    @property
    def begins_alike(self) -> bool:
        """Whether the changed lines all begin with the same token."""
        return any(name == "first" for name, _ in self.parts[0].features)

    def hunks_in(self, file: FileHistory, within: range, pause: Pause) -> Iterator[Hunk]:
        """Those that begin within some lines, in the order of the text."""
        first = self.parts[0]
        spans_lines = any(part.is_whole_lines or "\n" in part.old for part in self.parts)
        words = first.words if spans_lines else [word for part in self.parts for word in part.words]
        is_on_line = not spans_lines and any(WORD.search(part.old) for part in self.parts)
        needle = max(words, key=len, default="")
        if is_on_line:
            needle = max((word for part in self.parts for word in WORD.findall(part.old)), key=len)
        reach = range(-1, first.old.count("\n") + 2) if spans_lines else (0,)
        searched = range(max(within.start - 1, 0), min(within.stop + len(reach), len(file.lines)))
        found = [number for number in searched if needle in file.lines[number]]
        for number in sorted({number - offset for number in found for offset in reach}):
            if number in within and number < len(file.lines):
                pause()
                yield from filter(None, (self._whole(file, each) for each in first.places(file, Position(number, 0))))

    def _whole(self, file: FileHistory, first: Hunk) -> Hunk | None:
        hunks = [first]
        for part in self.parts[1:]:
            after = hunks[-1].end
            places = (each for each in part.places(file, after) if each.start > after)
            if (hunk := next((each for each in places if is_balanced(file.lines, after, each.start)), None)) is None:
                return None
            hunks.append(hunk)
        return joined(file.lines, hunks)


def _is_done(lines: Sequence[str], hunk: Hunk) -> bool:
    """Whether the new text stands there already, as it does where an insertion has been made."""
    reach = hunk.new.count("\n") + 1
    before = text_between(lines, Position(max(hunk.start.line - reach, 0), 0), hunk.start)
    after = "".join(lines[hunk.start.line : hunk.end.line + reach])[hunk.start.column :]
    around = before[max(len(before) - len(hunk.new), 0) :] + after[: len(hunk.old) + len(hunk.new)]
    return len(hunk.new) > len(hunk.old) and hunk.old in hunk.new and hunk.new in around
