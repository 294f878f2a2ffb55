"""Values that stand before their sensitive name: in its annotations, in a comparison, or higher up in its statement."""

import re
from collections.abc import Iterator

from kogd_lsp.privacy.masking.names import LINE_REACH, SensitiveName
from kogd_lsp.privacy.masking.records import LINES_ABOVE
from kogd_lsp.privacy.masking.statements import PAIRING_CALL
from kogd_lsp.privacy.masking.tokens import CodeToken

# Java's, Rust's or C#'s annotations, then the modifiers and the type that lead up to the name.
_ANNOTATIONS = re.compile(r"""(?:(?:@|#?\[)[\w.:]++(?:\((?:"[^"\n]*+"|[^"()])*+\))?+\]?+\s*+){1,6}+[\w \t<>?]*+\Z""")
OPEN_ANNOTATION = re.compile(r"""[@\[][\w.:]++\((?:"[^"\n]*+"|[^"()])*+\Z""")
_DEFAULT = re.compile(r"""(?i:default\w*+(?:\(| ?= ?)|@Value\((?:value ?= ?)?)"(?P<value>[^"\n]++)""")
_QUOTED = r"""(?P<quote>["'])(?P<value>[^"'\n]++)(?P=quote)"""
_HOLDER = r"""\s*+[$\w.>-]*+(?:[(\[]["'])?\Z"""  # of the name, as in `form["password"]`
_PAIRS = (
    re.compile(rf"{_QUOTED}\s*+(?:[=!]==?|\.(?i:equals)\w*+\(|AS\b|as\b){_HOLDER}"),
    re.compile(rf"{PAIRING_CALL}\(\s*+{_QUOTED},{_HOLDER}"),
)
# Lines that continue a statement onto the next. A line with a key of its own does not count.
_CONTINUED_LINES = re.compile(
    r"""^(?:(?:[^\n]*[\\|]|[ \t]*+(?:[\w.]++\()?(["'])[^\n"']*+\1,)\r?\n)++\Z""", re.MULTILINE
)


def preceding_literals(text: str, name: SensitiveName) -> Iterator[CodeToken]:
    """Literals before the name that are its value, as in `@DefaultValue("...")` and `"...".equals(password)`."""
    start = _start_of_lines_above(text, name)
    matches = [pair.search(text, max(start, name.start - 150), name.start) for pair in _PAIRS]
    if annotations := _ANNOTATIONS.search(text, start, name.start):
        matches += _DEFAULT.finditer(text, *annotations.span())
    for match in filter(None, matches):
        first, last = match.span("value")
        yield CodeToken("literal", text[first - 1 : last + 1], first - 1, last + 1, (first, last))


def statement_start(text: str, name: SensitiveName) -> int:
    """The start of the name's line, or of the lines above it if they are earlier arguments or a wrapped command."""
    above = _CONTINUED_LINES.search(text, _start_of_lines_above(text, name), name.line_start)
    return above.start() if above else name.line_start


def _start_of_lines_above(text: str, name: SensitiveName) -> int:
    earliest = max(name.start - LINE_REACH, 0)
    return name.start - len("\n".join(text[earliest : name.start].split("\n")[-LINES_ABOVE - 1 :]))
