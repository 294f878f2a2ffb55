"""Credentials that are known by the name that they are given, as in `password = "..."`."""

import re
from collections.abc import Iterator

from kogd_lsp.privacy.shapes import TEMPLATE, Span, looks_random

_HINTS = (b"pass", b"pw", b"psk", b"secret", b"token", b"key", b"credential", b"auth")
_NAME_REACH = 60
_LINE_REACH = 300
_NAME_START = re.compile(rb"[\w.-]*")  # matched in the reversed text
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[.-]")
# Any value under such a name is a credential.
_SURE_NAME = re.compile(
    r"(?:pass_?(?:word|wd|phrase|code)|secret(?:_?key(?:_base)?)?"
    r"|(?:api|access|private|signing|encryption|license|master|account|auth|app|client|consumer|subscription)_?key"
    r"|pre_?shared_?key|(?:^|_)psk"
    r"|(?:api|access|auth|refresh|bearer|session|bot|private|github|gh|gitlab|slack|hf|npm|pypi|vault)_?token"
    r"|(?:^|(?:db|sql|smtp|mail|ftp|ssh|redis|user|admin|root|proxy|require)_?)pass|[a-z]_pwd?"
    r")(?:_?(?:\d+|prod|production|dev|staging|test|live|value))?_*$"
)
# Lexers have tokens and tables have keys, so under these the value must look like a credential too.
_LIKELY_NAME = re.compile(
    r"(?:token|(?:^|_)pwd?|pass|credentials?|auth|authorization)_*$|password|passwd|secret|api_?key"
)

_TYPE = r"(?:\[[\w +]{0,40}\]|\??:[ \t]*+[\w&'.|\[\]<>? ]{1,40}+(?==)|[ \t]string)?"
_OPERATOR = r"(?:[:?!=|]{0,2}=[=>]?|:|\|\||\?\?)"
_QUOTED = re.compile(
    rf"""(?:\\?["'`]\]?)?{_TYPE}[ \t]{{0,80}}+(?P<operator>{_OPERATOR}|[,(]|(?<=[ \t]))[\s(\\{{]{{0,120}}+"""
    r"""(?:(?:String::from|Some|SecretStr|\[\]byte)\()?(?:r#+|[bBrRuUL@]{1,2}|(?P<formatted>[f$]))?"""
    r"""(?P<quote>(?<=\\)"|"{3}|'{3}|["'`])"""
)
_VALUES = {
    quote: re.compile(rf"(?:\\?\r?\n[ \t]*+){{0,{len(quote) // 3}}}((?:\\[^\r\n]|(?!{quote})[^\r\n\\])*+)")
    for quote in ('"', "'", "`", '"""', "'''")
}
_ESCAPED_VALUE = re.compile(r'([^\r\n\\"]*+)')
_SETTING = re.compile(  # the value of YAML's `name: |` is on the next line
    r"""[ \t]{0,80}+(?:[:?]?=|:(?: [|>][+-]?\r?\n)?)[ \t]{0,80}+([^\s"'`](?:[^\s]|[ \t](?![ \t#]))*+)"""
)
_MAPPED_VALUE = re.compile(r"""["']?: ([^\s"'`,{}\[\]]++)""")  # as in `{user: bob, password: ...}`
_SHELL_DEFAULT = re.compile(r""":?[-=]([^\s"'}]++)""")
# Further on in the line, as in `add_argument("--password", default="...")` and `name="password" value="..."`.
_LATER_VALUE = re.compile(r"""[^\n,;<>]{0,60}?(?:(?:, |\()default ?= ?|[)\]] or |["'] value=)["']([^\r\n"']++)""")
_AFTER_PAIR = re.compile(r"""\w=[^\s,=]++ \Z""")  # as in `host=db password=...`
_SETTER = re.compile(r"(?:[Ss]et|[Ww]ith).*|(?i:password|passphrase|api_?key)")
_PAIR_SETTER = re.compile(r"""(?i:set|put)\w*\(["']\Z""")
_ARGUMENT = re.compile(r"""=([^\s"'`&;\\]++)""")
_FLAG_VALUE = re.compile(r""" ([^\s"'`&;\\-][^\s"'`&;\\]*+)""")
_PAIRED_VALUE = re.compile(r"""["']?\r?\n[ \t]*+value: ["']?([^\s"']++)""")  # under `- name: DB_PASSWORD`
_HEADER_VALUE = re.compile(r""": ([^\s"'`\\]++)""")
_ELEMENT = re.compile(r">([^<\r\n]++)(?:</|\Z)")
_LINE_HEAD = re.compile(r"(?:^|\n)[ \t#;/-]*+(?:(?:export|set|ENV|ARG) )?\Z")
_NOT_A_VALUE = re.compile(
    r"(?i:true|false|yes|no|null|nil|none|undefined|str|string|required|optional)[,;]?"
    r"|[|>][+-]?|[~=#]|![a-z]+ .*|[&*][a-z_-]+|[\[{(]"
)
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*(?:[(\[].*|[,;)]+:?)|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|.*[,;]")
_VARIABLE_NAME = re.compile(r"[A-Z]+(?:_[A-Z]+)*_(?:PASSWORD|SECRET|TOKEN|KEY)")
_OPAQUE = re.compile(r"[a-z-]{12,}|[A-Za-z]{20,}")  # unlike a name in a program, it has no dot or underscore
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S+")


def assigned_credentials(text: str, *, is_configuration: bool) -> Iterator[Span]:
    """In a configuration file a word without quotes is a value. In code it is far more often a variable."""
    lowered = text.encode("ascii", "replace").lower()  # one byte for each character
    covered = 0
    for start, end in sorted(set(_hinted_names(lowered))):
        if start >= covered and (span := _value(text, start, end, is_configuration)):
            covered = span[1]
            if span[0] < span[1]:
                yield span


def _hinted_names(lowered: bytes) -> Iterator[Span]:
    """Plain searches for a few words are many times faster than one pattern for every name."""
    for hint in _HINTS:
        found = lowered.find(hint)
        while found >= 0:
            before = _NAME_START.match(lowered[max(found - _NAME_REACH, 0) : found][::-1])
            after = _NAME_START.match(lowered, found, found + _NAME_REACH)
            assert before and after
            yield found - before.end(), after.end()
            found = lowered.find(hint, after.end())


def _value(text: str, start: int, end: int, is_configuration: bool) -> Span | None:
    """The credential after a name. An empty span marks the end of a long value that is none."""
    name = text[start:end]
    quoted = _QUOTED.match(text, end)
    if quoted and _is_assignment(text, start, quoted):
        is_escaped = text[quoted.start("quote") - 1] == "\\"
        value = (_ESCAPED_VALUE if is_escaped else _VALUES[quoted["quote"]]).match(text, quoted.end())
        assert value
        if quoted["formatted"] and "{" in value[1][:_NAME_REACH]:
            return _passed(value)
        # A variable of the environment has its default beside it. Any other name may just be one in a list.
        is_listed = quoted["operator"] == "," and not name.isupper()
        is_listed = is_listed and not _PAIR_SETTER.search(text, max(start - _NAME_REACH, 0), start)
        if is_listed and not (len(value[1]) >= 8 and _LETTERS_AND_DIGITS.fullmatch(value[1][:200])):
            return _passed(value)
        return value.span(1) if _is_credential(name, value[1]) else _passed(value)
    if bare := _bare_value(text, start, end, is_configuration) or _LATER_VALUE.match(text, end):
        is_credential = _is_credential(name, bare[1]) and not _NOT_A_VALUE.fullmatch(bare[1])
        return bare.span(1) if is_credential else _passed(bare)
    return None


def _passed(value: re.Match[str]) -> Span | None:
    # A short value is searched again for names, as in `key = "password=..."`. Doing so for all would be quadratic.
    return (value.end(1), value.end(1)) if len(value[1]) > 300 else None


def _is_assignment(text: str, start: int, quoted: re.Match[str]) -> bool:
    before, name = text[max(start - 12, 0) : start], text[start : quoted.start()]
    name_is_quoted = quoted[0].lstrip("\\")[0] in "\"'`" and quoted.start("quote") > quoted.start()
    if quoted["operator"] == ",":  # `getenv("DB_PASSWORD", "default")`
        return name_is_quoted and before.rstrip("\"'").endswith("(")
    if quoted["operator"] in ("||", "??"):  # `process.env.DB_PASSWORD || "default"`
        return name.rpartition(".")[2].isupper()
    if quoted["operator"] == "(":  # `setPassword("...")`
        return _SETTER.fullmatch(name.rpartition(".")[2]) is not None
    line = text[max(start - _LINE_REACH, 0) : quoted.start("quote")].rpartition("\n")[2]
    is_in_string = line.replace("\\" + quoted["quote"], "").count(quoted["quote"]) % 2 == 1
    if not quoted["operator"]:  # `#define PASSWORD "..."`, `storePassword '...'`
        is_beside = name.startswith("--") or name.isupper() or quoted[0][:-1].strip(" \t") == ""
        return is_beside and not name_is_quoted and not is_in_string and not before[-1:].strip()
    if quoted["operator"] == ":" and "\n" in quoted[0] and (before[-1:].isspace() and before.strip()[-1:].isalpha()):
        return False  # `if not password:` above a string
    # In `input("Password: ")` the quote ends a string, and in `a ? "token" : "b"` the colon assigns nothing.
    ends_string = is_in_string and text[quoted.end() : quoted.end() + 1] in ")]},;.+% "
    return (not ends_string or line.endswith("\\")) and not before.rstrip("\"' ").endswith("?")


def _bare_value(text: str, start: int, end: int, is_configuration: bool) -> re.Match[str] | None:
    name, before, after = text[start:end], text[start - 1 : start], text[end : end + 1]
    if before == "<":
        return _ELEMENT.match(text, end)
    if is_configuration and name.isupper() and (paired := _PAIRED_VALUE.match(text, end)):
        return paired
    if text.endswith("${", 0, start):
        return _SHELL_DEFAULT.match(text, end)
    if "-" in name.strip("-") and before in ("'", '"') and after == ":":
        return _HEADER_VALUE.match(text, end)
    if name.startswith("--"):
        return _ARGUMENT.match(text, end) or (_FLAG_VALUE.match(text, end) if is_configuration else None)
    leading = text[max(start - 100, 0) : start]
    if after == "=" and (leading.endswith(("?", "&", ";")) or _AFTER_PAIR.search(leading)):  # in an address
        return _ARGUMENT.match(text, end)
    if after == "=" and name.isupper() and (argument := _ARGUMENT.match(text, end)):
        return argument if is_configuration or not _EXPRESSION.fullmatch(argument[1][:200]) else None
    if is_configuration and after == " " and (leading.endswith("ENV ") or name == "requirepass"):
        return _FLAG_VALUE.match(text, end)
    if after in " \t:=" and (line_head := _LINE_HEAD.search(leading)):
        setting = _SETTING.match(text, end)
        if setting is None or is_configuration:
            return setting
        value = setting[1][:200]
        # A line of configuration inside a string or a comment, unless it could as well be code.
        is_no_type = (value.islower() and value[-1].isdigit()) or line_head[0].strip().startswith(("#", "//"))
        is_name = value.isidentifier() and not (after == ":" and is_no_type)
        could_be_code = (is_name and not looks_random(value)) or _EXPRESSION.fullmatch(value) or not value[0].isalnum()
        return setting if _LETTERS_AND_DIGITS.fullmatch(value) and not could_be_code else None
    if (
        is_configuration
        and leading.endswith(("{", "{ ", ", ", '"', "'"))
        and (mapped := _MAPPED_VALUE.match(text, end))
    ):
        return mapped
    return _ARGUMENT.match(text, end) if is_configuration else None


def _is_credential(name: str, value: str) -> bool:
    value = value[:200]
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    if value.strip() in ("", "\\0", "\\n") or TEMPLATE.fullmatch(value) or _VARIABLE_NAME.fullmatch(value):
        return False
    if _SURE_NAME.search(words):
        return not _is_label(words, value)
    if words.endswith("token") and _OPAQUE.fullmatch(value) and (name.isupper() or len(value) >= 20):
        return True
    if _LIKELY_NAME.search(words) and _LETTERS_AND_DIGITS.fullmatch(value) and not value.startswith(("/", "http", "<")):
        return looks_random(value) or (len(value) >= 7 and not _is_label(words, value) and "\\" not in value)
    return words.endswith("key") and len(value) >= 20 and looks_random(value)


def _is_label(words: str, value: str) -> bool:
    """Whether the value only repeats its name, or is a sentence about it, as in `"password": "Your password:"`."""
    name, letters = words.replace("_", ""), re.sub(r"[\W_]", "", value.lower())
    if letters and letters.removeprefix("x") in (name, name[-len(letters) :]) and len(letters) > 4:
        return True
    return " " in value and value[0].isupper() and words.rpartition("_")[2] in value.lower()
