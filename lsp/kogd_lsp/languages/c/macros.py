"""Finds the macros in declarations that derail the C and C++ grammars, which know nothing of the preprocessor.

The grammar reads `LIB_BEGIN namespace lib {...}` and `class API Box {...}` as one function each, and takes `LOCKED` for
the name in `int size() LOCKED(mutex) {...}`. A macro is known by its capitals and by a place where no name can stand.
"""

import re
from collections.abc import Iterator

_NOT_CODE = re.compile(
    rb"""(?msx) //[^\n]* | /\*.*?\*/ | ^[ \t]*\#(?:\\\n|/\*.*?\*/|[^\n])*
    | (?<![\w])(?:u8|[uUL])?R"(\w{0,16})\(.*?\)\1" | "(?:\\.|[^"\\\n])*" | '(?:\\.[^'\n]{0,8}|[^'\\\n])'"""
)
_BLANKS = bytes(byte if byte == ord("\n") else ord(" ") for byte in range(256))
_ARGUMENTS = rb"\((?:[^(){};]++|\((?:[^(){};]++|\((?:[^(){};]++|\([^(){};]*+\))*+\))*+\))*+\)"
_NAME = rb"(?:_*[A-Z][A-Z0-9_]{2,}|__(?:declspec|cdecl|stdcall|forceinline|host__|device__|global__))\b"
_MACRO_OR_BRACKET = re.compile(rb"[{}()]|(?<![\w.:~])(?P<name>%b)(?:[ \t]*%b)?" % (_NAME, _ARGUMENTS))
_TYPE = rb"(?:::)?[A-Za-z_]\w*+(?:\s*<[^;{}()]*>)?(?:::\w++)*+"
_KEYWORD = (
    rb"(?:void|bool|char|short|int|long|float|double|signed|unsigned|auto|static|inline|extern|constexpr|explicit"
    rb"|virtual|friend|template|typename|class|struct|union|enum|namespace|typedef|using|static_assert)\b"
)
# What follows a macro that is no part of the declaration's type.
_DECLARATION = re.compile(
    rb"\s*(?:%b|\[\[|~|(?:public|protected|private)\b|(?:const\s+)?%b[\s*&]+(?:const\b[\s*&]*)?[A-Za-z_~])"
    % (_KEYWORD, _TYPE)
)
_END_OF_SCOPE = re.compile(rb"\s*(?:\}|\Z)")
_CALLED_NAME = re.compile(rb"\s*(?P<name>[A-Za-z_][\w:~]*)\s*\(")
_CLASS_NAME = re.compile(rb"(?:\s+%b)*\s+(?!final\b)\w[\w:]*(?:\s+final)?\s*[:{]" % _NAME)
_AFTER_HEADER = re.compile(rb"\s*(?:[{;=]|:(?!:)|->|%b|(?:const|noexcept|override|final)\b)" % _NAME)
# These are searched in the code that ends at a place.
_ENDS_PARAMETERS = re.compile(rb"\)(?:\s*(?:const|noexcept|override|final|&))*\Z")
_ENDS_CLASS_KEY = re.compile(rb"\b(?:class|struct|union)\Z")
_ENDS_TYPE = re.compile(
    rb"(?:[*&]|\b(?!%b|const\b|return\b)\w+|\b(?:void|bool|char|short|int|long|float|double))\Z" % _KEYWORD
)
_ENDS_FIELD = re.compile(rb"[\w>*&]\s*[ *&](?!(?:const|volatile)\b|%b)[a-z_]\w*\Z" % _KEYWORD)
_HOLDS_DECLARATIONS = re.compile(rb"\b(?:namespace|class|struct|union|extern)\b[^()=]*\Z")
_LOOK_BACK_BYTES = 400


def find_macros(text: bytes) -> Iterator[tuple[int, int]]:
    """The span of each, with its arguments. Those in a function's body are left alone, as they hide no definition."""
    code = bytearray(_NOT_CODE.sub(lambda match: match[0].translate(_BLANKS), text))
    holds_declarations = [True]  # for each open bracket
    for match in _MACRO_OR_BRACKET.finditer(bytes(code)):
        start, end = match.span()
        if match[0] in b"})":
            holds_declarations = holds_declarations[:-1] or [True]
        elif match[0] in b"{(":
            header = re.split(rb"[;{}]", _before(code, start))[-1]
            holds_declarations.append(match[0] == b"{" and _HOLDS_DECLARATIONS.search(header) is not None)
        elif holds_declarations[-1] and _derails(code, match):
            code[start:end] = match[0].translate(_BLANKS)
            yield start, end


def _before(code: bytearray, offset: int) -> bytes:
    while offset and code[offset - 1] in b" \t\n":
        offset -= 1
    return bytes(code[max(offset - _LOOK_BACK_BYTES, 0) : offset])


def _derails(code: bytearray, macro: re.Match[bytes]) -> bool:
    before, end = _before(code, macro.start())[-80:], macro.end()
    has_arguments, starts_statement = macro[0] != macro["name"], before[-1:] in b";{}:"
    if _ENDS_CLASS_KEY.search(before):
        return _CLASS_NAME.match(code, end) is not None
    if _ENDS_PARAMETERS.search(before) and _AFTER_HEADER.match(code, end):
        return True
    if has_arguments and _ENDS_FIELD.search(before) and re.compile(rb"\s*[;=]").match(code, end):
        return True
    if before[-1:] and before[-1:] in b",<=":
        return False
    if _DECLARATION.match(code, end) or (starts_statement and _END_OF_SCOPE.match(code, end)):
        return not code.startswith(b" operator", end) or code.startswith(b" operator ", end)
    if (called := _CALLED_NAME.match(code, end)) is None:
        return False
    # Directly before a function's name, a macro is its type, unless it has one already or is a constructor.
    if _ENDS_TYPE.search(before):
        return True
    name = called["name"]
    if re.fullmatch(_NAME, name):
        return has_arguments and starts_statement
    *_, owner, own_name = b"", *name.split(b"::")
    return own_name.lstrip(b"~") == owner or re.search(rb"\b(?:class|struct) +%b\b[^;()]*\{" % name, code) is not None
