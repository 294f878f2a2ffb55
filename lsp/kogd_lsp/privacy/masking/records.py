"""Values that markup and configuration files keep apart from their names: in an element, a sibling or a block."""

import re
from collections.abc import Iterator

from kogd_lsp.privacy.masking.names import SensitiveName
from kogd_lsp.privacy.masking.shapes import Span
from kogd_lsp.privacy.masking.statements import VALUE_KEY
from kogd_lsp.privacy.masking.tokens import REACH_CHARACTERS, REACH_LINES

LINES_ABOVE = 3  # how far above its name a value is looked for
_RECORD_REACH = 400

_NAME_KEY = r"(?i:\w*(?:name|key)|id|env|var(?:iable)?|property|type)"
_NAMED_BY_KEY = re.compile(rf"""\b{_NAME_KEY}\\?["']?[ \t]*(?:=>|[:=>])[ \t]*\\?["']?(?:[\w/-]*/)?\Z""")
_VALUE_ENTRY = re.compile(
    rf"""(?<![\w.-])(?i:parameter_?)?{VALUE_KEY}\\?["']?[ \t]*+(?:=>|[:=])[ \t]*+"""
    r"""(?:\\"([^\r\n\\"]*+)|"((?:\\.|[^\r\n\\"])*+)|'([^\r\n']*+)|((?:[^\s,}]|[ \t](?![ \t#]))++))"""
)
# The edge of an object, a call, an element, a list's item or a table; or the name of the next record.
_RECORD_EDGE = re.compile(
    r"""(?<!\$)\{|[}()<]|/>|\n[ \t]*+(?:- |\[|\r?\n)|\b(?i:name|key)["']?[ \t]*[:=]"""
    r"""|(?P<text>[:=][ \t]*+"[^\r\n"]*+")"""  # brackets in another entry's text are no edge
)
_TAG_BEFORE = re.compile(r"<(?:\w+:)?(?:(?!input\b|meta\b)[\w.:-]+\s[^<>]*[\"'])?\Z")
_ELEMENT_TEXT = (
    r">\s*+(?:<(?:value|string)>\s*+)?(?:<!\[CDATA\[((?:(?!\]\]>)[^\r\n])*+)|([^<\r\n]*[^<\s])(?=\s*+(?:</|\Z)))"
)
_OWN_TEXT = re.compile(rf"""(?:["']?(?:\s[^<>]{{0,200}})?)(?<!/){_ELEMENT_TEXT}""")
_NEXT_ELEMENT_TEXT = re.compile(rf"</[\w:-]+>\s*+<[\w:-]*(?i:value|string|data)[^<>]{{0,200}}{_ELEMENT_TEXT}")
_BLOCK_HEAD = re.compile(r"""["']?:(?P<scalar> (?:[!&]\S+ )?[|>][+-]?\d?)?[ \t]*+(?:#[^\r\n]*+)?(?=\r?\n)""")
_BLOCK_LINE = re.compile(r"\r?\n([ \t]*+)(?P<item>- )?(?P<text>[^\r\n]*[^\s])[ \t]*+")
_ENTRY = re.compile(r"""["']?[\w.-]+["']?:(?:\s|$)|[#{\[]""")


def heads_record(text: str, name: SensitiveName, *, is_configuration: bool) -> bool:
    """Whether `record_values` may find values in the lines below the name."""
    is_block = is_configuration and _BLOCK_HEAD.match(text, name.end)
    return bool(is_block or _naming_key(text, name)) or "<" in text[name.line_start : name.start]


def _naming_key(text: str, name: SensitiveName) -> re.Match[str] | None:
    """A key such as `name`, if the sensitive name is its value."""
    before = text[max(name.start - 80, 0) : name.start]
    return _NAMED_BY_KEY.search(before) if before.rstrip("\"'\\ ").endswith(("=", ":", ">", "/")) else None


def record_values(text: str, name: SensitiveName, *, is_configuration: bool) -> Iterator[Span]:
    before, key = text[max(name.start - 200, 0) : name.start], _naming_key(text, name)
    is_in_tag = (key or before.endswith(("<", ":"))) and _TAG_BEFORE.search(before, max(before.rfind("<"), 0))
    if is_in_tag and (element := _OWN_TEXT.match(text, name.end)):
        yield element.span(element.lastindex or 0)
    if before.endswith(">") and (element := _NEXT_ELEMENT_TEXT.match(text, name.end)):  # `<key>Password</key>`
        yield element.span(element.lastindex or 0)
    elif key and text[name.end : name.end + 1] in "\"'\\,} \r\n":
        yield from _sibling_values(text, name, name.start - len(key[0]), is_configuration)
    line = text[name.line_start : name.start]
    if is_configuration and not line.strip(" \t-#\"'") and (head := _BLOCK_HEAD.match(text, name.end)):
        yield from _block_values(text, head, len(line) - len(line.lstrip(" \t-")))


def _sibling_values(text: str, name: SensitiveName, key_start: int, is_configuration: bool) -> Iterator[Span]:
    """As in `{"name": "DB_PASSWORD", "value": "..."}`, in either order and in any format."""
    start = key_start
    for _ in range(LINES_ABOVE + 1):
        start = max(text.rfind("\n", max(key_start - _RECORD_REACH, 0), start), key_start - _RECORD_REACH, 0)
    above = [edge.end() for edge in _RECORD_EDGE.finditer(text, start, key_start) if edge["text"] is None]
    end = name.end + _RECORD_REACH
    below = (edge.start() for edge in _RECORD_EDGE.finditer(text, name.end + 1, end) if edge["text"] is None)
    record_end = next(below, end)
    for entry in _VALUE_ENTRY.finditer(text, max([start, *above]), record_end + _RECORD_REACH):
        if entry.start() > record_end:
            break
        if is_configuration or entry.lastindex != 4:  # in code, a word without quotes is a variable
            yield entry.span(entry.lastindex or 0)


def _block_values(text: str, head: re.Match[str], column: int) -> Iterator[Span]:
    """What YAML indents below a name: the lines of a text, the items of a list, or a mapping's `value`."""
    position = head.end()
    for _ in range(REACH_LINES):
        line = _BLOCK_LINE.match(text, position, head.end() + REACH_CHARACTERS)
        if line is None or len(line[1]) + bool(line["item"]) <= column:
            return
        position, (start, end) = line.end(), line.span("text")
        if head["scalar"]:
            yield start, end
        elif entry := _VALUE_ENTRY.match(text, start, end):
            yield entry.span(entry.lastindex or 0)
        elif not _ENTRY.match(line["text"]):
            is_quoted = line["text"][0] == line["text"][-1] and text[start] in "\"'"
            yield start + is_quoted, end - is_quoted
