"""Finds the macros and conditions that derail the C and C++ grammars, which parse the text as it is written.

The grammar reads `LIB_BEGIN namespace lib {...}` and `class API Box {...}` as one function each, and takes `LOCKED` for
the name in `int size() LOCKED(mutex) {...}`. A macro is known by its capitals and by a place where no name can stand.
"""

import itertools
import re
from collections.abc import Iterator

from kogd_lsp.languages.refactor_rules import HiddenText

Span = tuple[int, int]

_NOT_CODE = re.compile(
    rb"""(?msx) //[^\n]* | /\*.*?\*/ | ^[ \t]*\#[ \t]*(?P<directive>\w*)(?:\\\n|/\*.*?\*/|[^\n])*
    | (?<!\w)(?:u8|[uUL])?R"(?P<tag>\w{0,16})\(.*?\)(?P=tag)" | "(?:\\.|[^"\\\n])*" | '(?:\\.[^'\n]{0,8}|[^'\\\n])'"""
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
_END_OF_SCOPE = re.compile(rb"(?:\s*%b(?:%b)?){0,20}+\s*(?:\}|\Z)" % (_NAME, _ARGUMENTS))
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
_ENDS_IN_MACRO = re.compile(rb"(?:\A|[;}])\s*(?:%b(?:%b)?\s*)+\Z" % (_NAME, _ARGUMENTS))
_BODY = re.compile(rb"(?<=\))\s*\{")
_OPENS_BLOCK = re.compile(rb"\s*\{")
_ENDS_LABEL = re.compile(rb" ?: *\n")
_CONVERSION = re.compile(rb"\s*operator \w")
_INITIALIZERS = re.compile(rb"%b(?:\s*noexcept)?\s*:(?!:)" % _ARGUMENTS)
_ENUM_BODY = re.compile(rb"\benum\b[\w\s:]{0,200}\{([^{}]*+)\}")
_MACRO_ENTRY = re.compile(rb"(?m)^[ \t]*(%b%b)(?=[ \t]*$)" % (_NAME, _ARGUMENTS))
_DEFINES = (b"define", b"undef", b"include")
_INNER_COMMENT = re.compile(
    rb""""(?:\\.|[^"\\\n])*"|(/\*.*?\*/)(?=[ \t]*\S)"""
)  # at which the grammar ends a `#define`
_ELSE = re.compile(rb"\s*(?:else|catch)\b")
_LOOK_BACK_BYTES = 400


def find_hidden_conditions(text: bytes) -> HiddenText:
    """For a language that has conditions but no macros."""
    return _hidden_conditions(text, _code_of(text))


def find_hidden_text(text: bytes) -> HiddenText:
    code = _code_of(text)
    hidden = _hidden_conditions(text, code)
    for define in (each for each in _NOT_CODE.finditer(text) if each["directive"] == b"define"):
        hidden.rest.extend(each.span(1) for each in _INNER_COMMENT.finditer(text, *define.span()) if each[1])
    for body in _ENUM_BODY.finditer(bytes(code)):  # as in `#define X(name) name,` and then `COLOURS(X)`
        hidden.rest.extend(
            each.span() for each in _NOT_CODE.finditer(text, *body.span(1)) if each["directive"] in _DEFINES
        )
        hidden.rest.extend(each.span(1) for each in _MACRO_ENTRY.finditer(body.string, *body.span(1)))
    for start, end in hidden.rest:
        code[start:end] = code[start:end].translate(_BLANKS)
    for macro, is_among_declarations in _macros(code):
        if _stands_for_keyword(code, macro, is_among_declarations):
            end = code.index(b":", macro.end()) + 1 if is_among_declarations else macro.end()
            hidden.rest.append((macro.start(), end))
        elif not is_among_declarations:
            continue
        elif _derails(code, macro):
            code[macro.start() : macro.end()] = macro[0].translate(_BLANKS)
            hidden.macros.append(macro.span())
        elif _BODY.match(code, macro.end()) and b'"' in text[macro.start() : macro.end()]:
            hidden.rest.append((code.index(b"(", macro.start()) + 1, macro.end() - 1))  # `TEST_CASE("adds") {`
    return hidden


def _code_of(text: bytes) -> bytearray:
    return bytearray(_NOT_CODE.sub(lambda match: match[0].translate(_BLANKS), text))


def _hidden_conditions(text: bytes, code: bytearray) -> HiddenText:
    hidden = HiddenText()
    for lines in _conditions(text):
        if parts := _awkward_parts(code, lines):
            hidden.rest.extend(parts)
            hidden.conditions.append((lines[0][0], lines[-1][1]))
    return hidden


def _conditions(text: bytes) -> Iterator[list[Span]]:
    """The lines of each `#if`, with those of its `#else` and its `#endif`."""
    opened: list[list[Span]] = []
    for match in _NOT_CODE.finditer(text):
        if (keyword := match["directive"] or b"").startswith(b"if"):
            opened.append([match.span()])
        elif opened and keyword.startswith((b"elif", b"else", b"endif")):
            opened[-1].append(match.span())
            if keyword == b"endif":
                yield opened.pop()


def _awkward_parts(code: bytearray, lines: list[Span]) -> list[Span]:
    """The grammar knows a condition only around whole statements. Of any other, it is shown the longest branch."""
    branches = [(above[1], below[0]) for above, below in itertools.pairwise(lines)]
    texts = [bytes(code[start:end]).strip() for start, end in branches]
    if all(map(_is_whole_statements, texts)):
        begins_statement = _before(code, lines[0][0])[-1:] in b";{}:" or not any(texts)
        is_continued = any(map(_ELSE.match, texts)) or _ELSE.match(code, lines[-1][1])
        return [] if begins_statement and not is_continued else lines
    branches.pop(texts.index(max(texts, key=len)))
    for start, end in branches:  # so that the condition around this one finds its brackets paired
        code[start:end] = code[start:end].translate(_BLANKS)
    return [*lines, *branches]


def _is_whole_statements(code: bytes) -> bool:
    is_paired = all(code.count(opener) == code.count(closer) for opener, closer in (b"{}", b"()"))
    ends_well = code[-1:] in b";}" or _ENDS_IN_MACRO.search(code[-_LOOK_BACK_BYTES:])
    return is_paired and bool(ends_well) and not code.startswith((b"}", b"{", b":", b","))


def _macros(code: bytearray) -> Iterator[tuple[re.Match[bytes], bool]]:
    """Each, and whether it stands among declarations rather than in a function's body or in parentheses."""
    holds_declarations = [True]  # for each open bracket
    for match in _MACRO_OR_BRACKET.finditer(bytes(code)):
        if match[0] in b"})":
            holds_declarations = holds_declarations[:-1] or [True]
        elif match[0] in b"{(":
            header = re.split(rb"[;{}]", _before(code, match.start()))[-1]
            holds_declarations.append(match[0] == b"{" and _HOLDS_DECLARATIONS.search(header) is not None)
        else:
            yield match, holds_declarations[-1]


def _stands_for_keyword(code: bytearray, macro: re.Match[bytes], is_among_declarations: bool) -> bool:
    """For `private:` in a class, or for `try` or `catch (...)` in a function."""
    if not (_ENDS_LABEL if is_among_declarations else _OPENS_BLOCK).match(code, macro.end()):
        return False
    is_plain = macro[0] == macro["name"] or (not is_among_declarations and b"CATCH" in macro["name"])
    return is_plain and _before(code, macro.start())[-1:] in b";{}:"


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
    if has_arguments and starts_statement and _CONVERSION.match(code, end):
        return True
    if (called := _CALLED_NAME.match(code, end)) is None:
        return False
    # Directly before a function's name, a macro is its type, unless it has one already or is a constructor.
    if _ENDS_TYPE.search(before):
        return True
    name = called["name"]
    if re.fullmatch(_NAME, name):
        other = _MACRO_OR_BRACKET.match(code, called.start("name"))
        return starts_statement and (has_arguments or bool(other and _DECLARATION.match(code, other.end())))
    if _INITIALIZERS.match(code, called.end() - 1):
        return True
    owner, _, own_name = name.rpartition(b"::")
    return (
        own_name.lstrip(b"~") == owner.rpartition(b"::")[2]
        or re.search(rb"\b(?:class|struct) +%b\b[^;()]*\{" % name, code) is not None
    )
