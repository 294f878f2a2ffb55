"""Where an edit model should look when it has found nothing to change at the cursor."""

import re
from collections.abc import Iterator

from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.history import FileHistory

_NAME = re.compile(r"[^\W\d]\w{2,}")
_SHORTEST_COPY = 8  # a shorter line, such as a closing brace, has copies by chance
_MOST_USES = 8  # of a name that still points somewhere


def likeliest_place(file: FileHistory, seen: range) -> Position | None:
    """Outside the lines `seen`: a copy of a line that has just gone, or else a use of a name that went or came."""
    for places in _candidates(file):
        if unseen := [place for place in places if place.line not in seen]:
            return min(unseen, key=lambda place: (place.line < seen.start, abs(place.line - seen.start)))
    return None


def _candidates(file: FileHistory) -> Iterator[list[Position]]:
    step = file.steps[-1]
    gone = {text for line in step.old if len(text := line.strip()) >= _SHORTEST_COPY}
    yield [Position(number, len(line.rstrip())) for number, line in enumerate(file.lines) if line.strip() in gone]
    old, new = (dict.fromkeys(_NAME.findall("".join(lines))) for lines in (step.old, step.new))
    for name in (*(each for each in old if each not in new), *(each for each in new if each not in old)):
        word = re.compile(rf"\b{name}\b")
        lines = ((number, word.search(line)) for number, line in enumerate(file.lines) if name in line)
        places = [Position(number, found.end()) for number, found in lines if found]
        if name in old or len(places) <= _MOST_USES:
            yield places
