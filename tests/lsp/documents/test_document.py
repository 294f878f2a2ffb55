import random
import re

import pytest

from kogd_lsp.documents.document import Document, Position

CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
PIECES = ["a", "bc", " ", "\t", "\n", "\r", "\r\n", "\f", "\v", "\x1c", "\x85", "\u2028", "é", "日本", "😀", "\ufeff"]


def editor_position(text, offset, encoding):
    *above, line = re.split(r"\r\n|\r|\n", text[:offset])
    codec, unit_bytes = CODECS[encoding]
    return len(above), len(line.encode(codec)) // unit_bytes


@pytest.mark.parametrize("encoding", CODECS)
def test_any_edits_leave_the_editors_text(encoding):
    generator = random.Random(encoding)
    text = ""
    document = Document(text)
    for _ in range(3000):
        offsets = [offset for offset in range(len(text) + 1) if text[offset - 1 : offset + 1] != "\r\n"]
        start, end = sorted(generator.choices(offsets, k=2))
        inserted = "".join(generator.choices(PIECES, k=generator.randrange(6)))
        positions = [editor_position(text, offset, encoding) for offset in (start, end)]
        ours = [document.position(*position, encoding) for position in positions]
        assert [(position.line, document.units(position, encoding)) for position in ours] == positions
        document.replace(*ours, inserted)
        text = text[:start] + inserted + text[end:]
        assert (document.text, document.characters) == (text, len(text))
        assert [document.line(n) for n in range(len(document.lines))] == re.split(r"\r\n|\r|\n", text)


@pytest.mark.parametrize(
    ("line", "units", "expected"), [(0, 99, (0, 2)), (0, 2, (0, 1)), (1, 99, (1, 2)), (5, 0, (1, 2))]
)
def test_a_position_past_an_end_or_inside_a_character_moves_back(line, units, expected):
    assert Document("a😀\r\nbc").position(line, units, "utf-16") == Position(*expected)
