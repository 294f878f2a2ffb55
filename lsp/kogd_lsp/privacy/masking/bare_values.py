"""Values without quotes that follow a sensitive name: in configuration files, commands, addresses and headers."""

import re

from kogd_lsp.privacy.masking.names import LETTERS_AND_DIGITS
from kogd_lsp.privacy.masking.shapes import looks_random

_SETTING = re.compile(
    r"""[ \t]{0,80}+(?:[:?]?=|:)[ \t]{0,80}+(?:&\S+ |!!\w+ )?+([^\s"'`](?:[^\s]|[ \t](?![ \t#]))*+)"""
)
_MAPPED_VALUE = re.compile(r"""["']?: ([^\s"'`,{}\[\]]++)""")  # as in `{user: bob, password: ...}`
_SHELL_DEFAULT = re.compile(r"""(?::[-=]?|[-=])([^\s"'}?+][^\s"'}]*+)""")
_AFTER_PAIR = re.compile(r"""\w=[^\s,=]++ \Z""")  # as in `host=db password=...`
_ARGUMENT = re.compile(r"""=([^\s"'`&;\\]++)""")
_JOINED_ARGUMENT = re.compile(r"""=["']\s{0,80}+[+.]\s{0,80}+["']([^\s"'`&;\\]++)""")
_FLAG_VALUE = re.compile(r"""(?: |\r?\n[ \t]*+- )([^\s"'`&;\\-][^\s"'`&;\\]*+)""")
_HEADER_VALUE = re.compile(r""": ([^\s"'`\\]++)""")
_LINE_HEAD = re.compile(r"(?:^|\n)[ \t#;/-]*+(?:(?:export|set|ENV|ARG) )?\Z")
NOT_A_VALUE = re.compile(
    r"(?i:true|false|yes|no|null|nil|none|undefined|str|string|required|optional)[,;]?"
    r"|[|>][+-]?|[~=#]|![a-z]+ .*|[&*][a-z_-]+|[\[{(]"
)
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*(?:[(\[].*|[,;)]+:?)|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|.*[,;]")
_SETS_VARIABLE = re.compile(r"\b(?:ENV|setenv|setx|set -\w+) \Z")
_OPENSSL_ARGUMENT = re.compile(r""":([^\s"'`;@]++)""")
_DIRECTIVE = re.compile(r"""[ \t]++([^\s"'`=:][^\s"'`;]*+);?[ \t]*+(?=[\r\n]|\Z)""")  # as in `requirepass ...`
_LABELLED_VALUE = re.compile(r"""(?::\*\*|\*\*:) `?([^\s`]++)""")  # as in Markdown's `**Password:** ...`


def bare_value(text: str, start: int, end: int, is_configuration: bool) -> re.Match[str] | None:
    name, before, after = text[start:end], text[start - 1 : start], text[end : end + 1]
    if before == "*":
        return _LABELLED_VALUE.match(text, end)
    if text.endswith("${", 0, start):
        return _SHELL_DEFAULT.match(text, end)
    if "-" in name.strip("-") and before in ("'", '"') and after == ":":
        return _HEADER_VALUE.match(text, end)
    if name.startswith("--"):
        return _ARGUMENT.match(text, end) or (_FLAG_VALUE.match(text, end) if is_configuration else None)
    leading = text[max(start - 100, 0) : start]
    if after == "=" and (leading.endswith(("?", "&", ";", '"', "'")) or _AFTER_PAIR.search(leading)):  # in an address
        return _ARGUMENT.match(text, end) or _JOINED_ARGUMENT.match(text, end)
    if after == "=" and name.isupper() and (argument := _ARGUMENT.match(text, end)):
        return argument if is_configuration or not _EXPRESSION.fullmatch(argument[1][:200]) else None
    if is_configuration and after == " " and (_SETS_VARIABLE.search(leading) or name == "requirepass"):
        return _FLAG_VALUE.match(text, end)
    is_first = not leading.rpartition("\n")[2].strip(" \t#")
    if (
        is_configuration
        and is_first
        and name.islower()
        and not name.endswith(("_pass", "-pass"))
        and name != "pass"
        and (directive := _DIRECTIVE.match(text, end))
    ):
        return directive
    if after in " \t:=" and (line_head := _LINE_HEAD.search(leading)):
        setting = _SETTING.match(text, end)
        if setting is None or is_configuration:
            return setting
        value = setting[1][:200]
        # A line of configuration inside a string or a comment, unless it could as well be code.
        is_no_type = (value.islower() and value[-1].isdigit()) or line_head[0].strip().startswith(("#", "//"))
        is_name = value.isidentifier() and not (after == ":" and is_no_type)
        could_be_code = (is_name and not looks_random(value)) or _EXPRESSION.fullmatch(value) or not value[0].isalnum()
        return setting if LETTERS_AND_DIGITS.fullmatch(value) and not could_be_code else None
    if (
        is_configuration
        and leading.endswith(("{", "{ ", ", ", '"', "'"))
        and (mapped := _MAPPED_VALUE.match(text, end))
    ):
        return mapped
    if is_configuration and name == "pass" and (argument := _OPENSSL_ARGUMENT.match(text, end)):
        return argument
    return _ARGUMENT.match(text, end) if is_configuration else None
