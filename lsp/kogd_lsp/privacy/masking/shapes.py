"""Finds credentials by their format alone, whatever name they are given.

Every pattern starts at a literal or at the start of a run, and backtracks little, so a search takes linear time.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

# The first characters of tokens as their issuers print them.
_ISSUERS = (
    r"gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-|xox[abeoprs]-|xapp-|[sr]k_(?:live|test)_|whsec_|AIza|GOCSPX-|ya29\."
    r"|sk-(?:ant|proj|svcacct|admin|or)-|pypi-Ag|do[opr]_v1_|shp(?:at|ss|ca)_|dckr_pat_|AGE-SECRET-KEY-|lin_api_|PMAK-"
    r"|AKIA|ASIA(?=[A-Z0-9]{16})|eyJ[a-zA-Z]"
)
# These also begin ordinary names, such as `hf_hub_download` and `npm_config_cache`.
_SHORT_ISSUERS = r"sk-|hf_|npm_|gsk_|xai-|r8_|SG\.|hvs\.|dapi"
_TOKEN = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
    rf"(?:({_ISSUERS})|{_SHORT_ISSUERS})([A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]{{10,}}+)*+)"
)
_LONG_PIECE = re.compile(r"[A-Za-z0-9]{20}")
_ESCAPE = re.compile(r"\\[nrt]")

_OPEN_URL_PASSWORD = re.compile(r"""://[\w.%+-]{0,200}+:(?!\d+\b)([^\s/'"`$<{%@][^\s/'"`@]{0,300}+)\Z""")
_WEBHOOK = re.compile(r"://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{8,})")
# `Token` is also the name of a type, so it counts only at the start of a string or of a header's value.
_AUTHORIZATION = re.compile(r"""(?:Bearer|bearer|Basic|["'`]Token|tion: Token) ([A-Za-z0-9._~+/-]++=*)""")
_PASSWORDS_BY_PLACE = (
    re.compile(r"""://[^\s/:@'"`]{0,200}+:([^\s/'"`]{1,300})@"""),
    re.compile(r"""curl [^\n]{0,200}?(?:-u|--user) ["']?[\w.@-]*+:([^\s"'`\\]++)"""),
    re.compile(r"""mysql\w{0,8} [^\n]{0,200}?(?<= )-p["']?([^\s"'`\\]++)"""),
    re.compile(r"""(?:IDENTIFIED BY|(?<=['"`] )identified by)\s{1,80}+'([^\r\n']++)"""),
    re.compile(r"""IDENTIFIED (?:WITH|VIA) \w++ (?:BY|AS|USING)\s{1,80}+'([^\r\n']++)"""),
    re.compile(r"""IDENTIFIED BY (?!PASSWORD|RANDOM|VALUES)"?+(\w[^\s"';]*+)"""),  # Oracle needs no quotes
    re.compile(r"""PASSWORD \$\w{0,30}+\$([^\r\n$]++)\$"""),  # PostgreSQL's dollar quotes
    re.compile(r""" PASSWORD\r?\n[ \t]*+'([^\r\n']++)"""),
    re.compile(r""":([^\s"'`:]{1,100})@(?:tcp|unix)\("""),  # Go's address of a MySQL server
    re.compile(r"""(?:BasicAuth|DigestAuth|auth ?= ?|\.login)\((?:"[^\n"]*+"|'[^\n']*+'), ?["']([^\r\n"']++)"""),
)
# Commands take a password after `-p`, but also a port or a path, unless they log in.
_SHORT_FLAG = re.compile(r"""-(?<=[ "']-)([pPaw])(?:["'],)? ["']?([^\s"'`\\-][^\s"'`\\]*+)""")
_LOGS_IN = re.compile(r"""(?:\blogin\b|sshpass|[ "']-[uU][ "']|--user(?:name)?[ ="'])""")
_PORT_OR_PATH = re.compile(r"[\d.:]+(?:/\w+)?|[./~$%].*")
_PASSWORD_LIKE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s/\\.<>{}()\[\]$%][^\s/\\<>{}()\[\]]{7,99}")
_WORD_AND_NUMBER = re.compile(r"[A-Za-z]{4,}[0-9]{3,}|.*\w[!@#$%^&*].*")
TEMPLATE = re.compile(r"\$\{.*|\$\(.*|\$[A-Za-z_]+|\$\d|#?\{.*\}|<[\w -]+>|%(?:\(\w+\))?[sv]|%\w+%|\*+|\.\.\.")

# Each line of a key is recognized by itself, because a window may show neither its first line nor its last.
_RUN = re.compile(rb"x{32,}")
_RUN_CHARACTERS = bytes(
    ord("x" if chr(n).isascii() and (chr(n).isalnum() or chr(n) in "+/_.-") else " ") for n in range(256)
)
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{32,}")
_URL_SAFE_RUN = re.compile(r"[\w-]{10,}+(?:\.[\w-]{6,}+)*+", re.ASCII)
_UNBROKEN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+[0-9])[A-Za-z0-9]{12,}+")
_CLASS_CHANGE = re.compile(r"[a-z](?=[A-Z0-9])|[0-9](?=[A-Za-z])|[A-Z](?=[0-9]|[A-Z][a-z])")
_HASH = re.compile(r"/[0-9a-f]{32,}")
_WORD = re.compile(r"[A-Z]?[a-z]{3,}")
_KEY_LINE = re.compile(r"""[ \t#*/>+"'`-]*+(?:b["'])?[A-Za-z0-9+/]{60,}+={0,2}(?:\\[rn]|[ \t"'`+,\\])*+\r?\n""")
_KEY_MARK = re.compile(r"-----? ?(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-----?")
_BETWEEN_KEY_LINES = r"""(?:\\[rn]|\bb(?=["'])|(?:\+|//)(?=[\s"'])|[\s"'`,#*>\\])*+"""
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\r\n\\]{0,200}+"
_NEXT_KEY_LINE = re.compile(
    rf"""{_BETWEEN_KEY_LINES}(?:{_KEY_HEADER}|([A-Za-z0-9+/=]++)"""
    rf"""(?=\\[rn]|[ \t]*+(?:[\r\n"'`\\-]|\Z)| [\w+/=]++(?: -----|(?<=[\w+/]{{16}}))))"""
)
_LAST_KEY_LINE = re.compile(rf"(?<![A-Za-z0-9+/=\\])([A-Za-z0-9+/=]++){_BETWEEN_KEY_LINES}\Z")


def shaped_credentials(text: str) -> Iterator[Span]:
    for match in _TOKEN.finditer(text):
        body = match[2]
        is_token = (len(body) >= 8 or _is_mixed(body)) if match[1] else _LONG_PIECE.search(body) or looks_random(body)
        if is_token:
            yield match.span()
    for pattern in _PASSWORDS_BY_PLACE:
        yield from (match.span(1) for match in pattern.finditer(text) if not TEMPLATE.fullmatch(match[1]))
    yield from (match.span(1) for match in _WEBHOOK.finditer(text))
    yield from (match.span(1) for match in _AUTHORIZATION.finditer(text) if len(match[1]) >= 8 and _is_code(match[1]))
    yield from _flagged_passwords(text)
    yield from _random_runs(text)
    yield from _marked_keys(text)


def begun_credentials(text: str) -> Iterator[Span]:
    """A partly typed credential at the end of the text, still too short for `shaped_credentials` to find."""
    start = max(len(text) - 600, 0)
    for match in _TOKEN.finditer(text, start):
        if match.end() == len(text) and (match[1] or _is_mixed(match[2])):
            yield match.span()
    for match in _AUTHORIZATION.finditer(text, start):
        if match.end() == len(text) and _is_code(match[1]):
            yield match.span(1)
    if url := _OPEN_URL_PASSWORD.search(text, start):
        yield url.span(1)


def looks_random(text: str) -> bool:
    """Whether case and digits alternate far more often than they do in names."""
    sample = text[:200]
    return len(sample) >= 12 and len(_CLASS_CHANGE.findall(sample)) * 5 >= len(sample) and not _is_words(sample)


def looks_like_password(text: str) -> bool:
    """Whether it is made as people and generators make passwords, unlike `utf-8`, `sha256` or `Base64Encoder`."""
    if not _PASSWORD_LIKE.fullmatch(text):
        return False
    is_scrambled = len(_CLASS_CHANGE.findall(text)) * 3 >= len(text) and not _is_words(text)
    return is_scrambled or _WORD_AND_NUMBER.fullmatch(text) is not None or (len(text) >= 20 and looks_random(text))


def _flagged_passwords(text: str) -> Iterator[Span]:
    for flag in _SHORT_FLAG.finditer(text):
        above = text[max(flag.start() - 200, 0) : flag.start()].replace("\r", "")
        command = above.replace("\\\n", " ").rpartition("\n")[2]
        logs_in = flag[1] in "pP" and _LOGS_IN.search(command) and not _PORT_OR_PATH.fullmatch(flag[2])
        if (logs_in or looks_like_password(flag[2])) and not TEMPLATE.fullmatch(flag[2]):
            yield flag.span(2)


def _is_words(text: str) -> bool:
    return sum(map(len, _WORD.findall(text))) > 0.6 * len(text)


def _is_mixed(text: str) -> bool:
    """Whether it has a digit or an inner capital, unlike a word."""
    return any(map(str.isdigit, text)) or (text[1:] != text[1:].lower() and not text.isupper())


def _is_code(text: str) -> bool:
    """Whether it looks like a token, rather than a word or a name such as `accessToken`."""
    return any(map(str.isdigit, text)) or (_is_mixed(text) and not _is_words(text))


def _random_runs(text: str) -> Iterator[Span]:
    """Long runs of Base64 in both cases. Hashes in hexadecimal, paths and long names are left alone."""
    for run in _RUN.finditer(text.encode("ascii", "replace").translate(_RUN_CHARACTERS)):
        yield from _base64_runs(text, run.span())
        if _UNBROKEN.search(text, *run.span()):
            yield from _url_safe_runs(text, *run.span())


def _url_safe_runs(text: str, first: int, last: int) -> Iterator[Span]:
    """Names have `_` and `-` too, so one of the pieces between them must be random by itself."""
    for run in _URL_SAFE_RUN.finditer(text, first + bool(first and _ESCAPE.match(text, first - 1)), last):
        is_long = len(run[0]) >= 32 and not run[0].isalnum() and looks_random(run[0])
        pieces = _UNBROKEN.findall(run[0]) if is_long else []
        if any(looks_random(piece) and not piece.islower() and not piece.isupper() for piece in pieces):
            yield run.span()


def _base64_runs(text: str, within: Span) -> Iterator[Span]:
    for run in _BASE64_RUN.finditer(text, *within):
        start, end = run.span()
        start += bool(start and _ESCAPE.match(text, start - 1))
        characters = text[start:end]
        is_address = text[start - 1 : start] == "." and "/" in characters[:4]  # after a host, as in `.com/`
        if characters.islower() or characters.isdigit() or is_address:
            continue
        line_start = text.rfind("\n", max(start - 200, 0), start) + 1
        key_line = _KEY_LINE.match(text, line_start) if start - line_start < 200 else None
        if key_line and not _is_words(characters) and not set(characters) <= set("0123456789ABCDEF/+"):
            yield start, end
            # A key's last line is shorter than the others.
            last = _NEXT_KEY_LINE.match(text, key_line.end())
            if last and last[1] and (last[1].endswith("=") or (len(last[1]) % 4 == 0 and _is_mixed(last[1]))):
                yield last.span(1)
        elif not characters.isupper() and any(map(str.isdigit, characters)) and looks_random(_HASH.sub("", characters)):
            yield start, end


def _marked_keys(text: str) -> Iterator[Span]:
    """The lines after a private key's BEGIN marker, and the line before its END marker."""
    position = 0
    for mark in _KEY_MARK.finditer(text):
        if mark[1] == "END":
            last = _LAST_KEY_LINE.search(text, max(mark.start() - 200, position), mark.start())
            if last and _is_mixed(last[1]):
                yield last.span(1)
            continue
        position = mark.end()
        while line := _NEXT_KEY_LINE.match(text, position):
            position = line.end()
            if line[1]:
                yield line.span(1)
