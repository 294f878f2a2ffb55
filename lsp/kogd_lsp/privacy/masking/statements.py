"""Follows the statement or call of a sensitive name, to find the literals that make up the name's value.

In `password = Secret(os.getenv("DB", "a" + "b"), name="c")` those are "a" and "b". "DB" says where to look, and "c"
belongs to another name.
"""

import re
import string
from dataclasses import dataclass

from kogd_lsp.privacy.masking.names import LINE_REACH, SensitiveName
from kogd_lsp.privacy.masking.tokens import NO_TOKEN, CodeToken, tokens

VALUE_KEY = r"(?i:default(?:_?value)?|def_?value|fallback|initial|val(?:ue)?|content|(?:secret_?)?string(?:_?value)?)"
_VALUE_KEY = re.compile(VALUE_KEY)
PAIRING_CALL = r"(?:[Ee]quals?|[Cc]ompare|cmp|cpy)\w{0,20}+"  # compares its two arguments, or copies one to the other
_IN_PAIRING_CALL = re.compile(rf"{PAIRING_CALL}\([$\w>-]*\Z")

_ASSIGNMENTS = {"=", ":=", "::=", "?=", "+=", ".=", "||=", "??=", "=>", "<-", "<<-"}
_COMPARISONS = {"==", "===", "!=", "!=="}
_FALLBACKS = {"||", "??", "?:", "or"}
_IN_HEAD = {".", "?.", "->", "?", "!", "*", "&", "::"}  # may stand between a name and its operator
_CONTINUATIONS = {*_ASSIGNMENTS, *_FALLBACKS, ":", "?", "?.", ".", "+", "&", "%", "|", "else", "if"}
# Any other two words in a row are prose, or the start of something else.
_KEYWORDS = {
    "in",
    "new",
    "await",
    "try",
    "return",
    "if",
    "else",
    "then",
    "or",
    "not",
    "is",
    "lambda",
    "const",
    "as",
    "to",
}
# The first argument of these says where to look, what to ask or how to format, and is no part of the value.
_LOOKUP = re.compile(
    r"(?i:get|env|var$|read|load|open|input|prompt|ask|fetch|lookup|find|query|select|pop|require|config|setting|param"
    r"|propert|option|header|attr|field$|column|cookie|split|strip|trim|replace|join|match|with$|printf|^_+$|^t$)"
)
_STORE = re.compile(
    r"(?i:^(?:get|set|put|def|add|insert|append|fetch|with)|^string$|env|var$|default|config|header|propert|setting)"
)
_SETTER = re.compile(r"(?:[Ss]et|[Ww]ith).*|(?i:pass(?:word|phrase)|secret|api_?key)|.*\.equals")
_FALLBACK_METHOD = re.compile(r"(?i:(?:^|_)or|else|default|value)")
_CALL_BEFORE = re.compile(r"""(?:@?["':]?\s*(?:,[\w.]+&)?\(!?|: )(\w*)""")  # matched in the reversed text
_DECLARED = re.compile(r"(?i:string|secret|view)\w* \Z")  # as in `std::string password("...")`
_MORE_TARGETS = re.compile(r"(?:, ?[$\w.]++){0,8}+[)\]]? :?= ")  # as in `user, password = ...`
_IN_ARGUMENTS = re.compile(r"\w\(|[={]|^\s*,")
_CONDITION = re.compile(r"\s*(?:if|elif|while|for|case|with|class|except)\b")
_STRING = re.compile(r"""(?:(?<![\w&<])|(?<=\b[bfru]))(["'`])(?:\\.|(?!\1)[^\\])*+(\1)?""")
_STRING_ENDS = {quote: re.compile(rf"(?:\\.|[^\\\r\n{quote}])*+") for quote in "\"'`"}
_NAME_PREFIX = string.ascii_letters + string.digits + "@/_-"
_CLOSING_QUOTE = re.compile(r"""\\*["'`]""")
_GETTER = re.compile(r"\(\)[^{;]{0,60}+\{\s{0,80}+return\b|\s{0,80}+\{\s{0,80}+get\s{0,80}+(?:\{|=>)")
_NUMBER = re.compile(r"[0-9]{4,}|0x[0-9A-Fa-f]+")


@dataclass
class _BracketLevel:
    """One pair of brackets, or the statement outside all."""

    is_value: bool  # whether its present argument is part of the name's value
    inherits: bool = False  # whether the brackets as a whole are
    closer: str = ""
    conditions: int = 0  # each `?` waits for its `:`


class NamedStatement:
    """`given` holds the literals that make up the value, and `others` the rest of those after the name."""

    def __init__(self, text: str, name: SensitiveName, max_tokens: int) -> None:
        self.given: list[CodeToken] = []
        self.others: list[CodeToken] = []
        self._text, self._name = text, name
        self._before = text[name.line_start : name.start]
        self._indent = len(self._before) - len(self._before.lstrip())
        quote = _CLOSING_QUOTE.match(text, name.end)
        # In `"@password"` and `"/prod/db/password"` the name is the whole literal too.
        self._outside = self._before.rstrip(_NAME_PREFIX) if quote else self._before
        self._is_quoted = bool(quote and self._outside.endswith(quote[0]))
        self._is_constant = name.text.rpartition(".")[2].isupper()
        self._is_key = self._is_quoted or self._is_constant or self._before.endswith((" :", "(:", "[:", "{"))
        start = quote.end() if quote and self._is_quoted else name.end
        self._stream = tokens(text, start, self._end_of_string(start))
        self._ahead = next(self._stream, NO_TOKEN)
        self._last = self._token = CodeToken("word", name.text, name.start, start)
        self.tokens_left = max_tokens
        self._has_targets = False
        self._operator = NO_TOKEN  # that gives the name its value
        self._read_head()

    @property
    def is_open(self) -> bool:
        """Whether the statement runs to the end of the text, so that following text might continue it."""
        return self._ahead is NO_TOKEN and max(self._token.end, self._last.end) == len(self._text)

    def _end_of_string(self, start: int) -> int:
        """Where to stop reading. A name inside a string can only have its value in that same string."""
        before = self._outside.rstrip("\"'`\\") if self._is_quoted else self._before
        *_, last = None, *_STRING.finditer(before)
        if last is None or last[2]:
            return len(self._text)
        rest = _STRING_ENDS[last[1]].match(self._text, start, start + LINE_REACH)
        assert rest
        # A stray quote further left turns strings inside out. Then what seems to end the string begins the value.
        quote, after = self._text[rest.end() : rest.end() + 1], self._text[rest.end() + 1 : rest.end() + 2]
        return rest.end() if quote == last[1] and after in ")]},;.+% \r\n" else len(self._text)

    def _advance(self) -> CodeToken:
        self.tokens_left -= 1
        self._last, self._token = self._token, self._ahead if self.tokens_left > 0 else NO_TOKEN
        self._ahead = next(self._stream, NO_TOKEN)
        return self._token

    def _read_head(self) -> None:
        """Reads from the name to whatever assigns its value, past its type, parameters and enclosing brackets."""
        words, is_called = 0, False
        targets = _MORE_TARGETS.match(self._text, self._name.end)
        is_listed = targets and (self._before.endswith((", ", ",")) or targets[0][0] == ",")
        self._has_targets = bool(is_listed) and not _IN_ARGUMENTS.search(self._before.rpartition(";")[2])
        while (token := self._advance()).kind:
            is_adjacent = self._last.start == self._name.start
            if self._gives_value(token, words, is_called):
                self._operator = token
                return self._read_value(_BracketLevel(True))
            if token.kind == "literal":
                if not self._is_given_without_operator(token, is_adjacent):
                    self.others.append(token)
                    return None
                self.given.append(token)
                return self._read_value(_BracketLevel(True))
            if token.kind == "newline" and token.text.startswith("\\"):
                self._token = self._last._replace(end=token.start)
                continue
            if token.kind == "opener":
                is_called = is_called or (token.text == "(" and is_adjacent)
                self._read_value(self._brackets_after_name(token, is_adjacent))
            elif token.text == "," and _IN_PAIRING_CALL.search(self._before[-60:]):
                return self._read_value(_BracketLevel(True, False, ")"))
            elif token.text == "," and self._is_key and not self._has_targets:
                return self._read_later_arguments() if is_adjacent else None
            elif token.kind == "word":
                words += self._last.text not in (".", "?.", "->", "::", ",")
                if words > 2 + is_called or (self._is_quoted and is_adjacent):
                    return None
            elif token.kind == "newline":  # only a body, an operator or a method may go on below
                ahead = self._ahead.text
                if not (
                    ahead in ("{", "=", ".") or (ahead == ":" and self._is_quoted) or (ahead == "return" and is_called)
                ):
                    return None
            elif token.text == "?" and token.start > self._last.end:
                return None
            elif token.kind != "closer" and token.text not in _IN_HEAD:
                goes_on = self._has_targets if token.text == "," else token.text == ":" and is_called
                if not goes_on:
                    return None
        return None

    def _is_given_without_operator(self, literal: CodeToken, is_adjacent: bool) -> bool:
        """As in `#define PASSWORD "..."`, `storePassword '...'` and `password TEXT DEFAULT '...'`."""
        if literal.text.startswith("`") or self._name.text.lower() == "pass":  # both are common in prose
            return False
        is_spaced = is_adjacent and literal.start > self._last.end and self._before[-1:] in " \t@:(-$"
        return (is_spaced and not self._is_quoted) or self._last.text in ("DEFAULT", "default", "is", "return")

    def _gives_value(self, token: CodeToken, words: int, is_called: bool) -> bool:
        if token.text == ":":  # but not the colon that opens a block, nor that of `a ? "password" : "text"`
            is_choice = self._before.rstrip("\"' ").endswith("?")
            return not (words or is_called or is_choice or self._last.text == ")" or self._is_condition())
        if token.text in _FALLBACKS:  # `process.env.DB_PASSWORD || "..."`, but not `password || "none"`
            return self._is_quoted or self._is_constant
        if token.text in _COMPARISONS:
            return not words and not is_called
        if token.text in ("to", "->"):  # Kotlin's pair, and Scala's
            return self._is_quoted and self._ahead.kind == "literal"
        is_attribute = self._last.kind == "word" and words > 0 and token.start == self._last.end
        return token.text in _ASSIGNMENTS and not is_attribute

    def _is_condition(self) -> bool:
        """Whether the name is in a line that opens a block, and not in a call or a mapping there."""
        before = self._before
        is_in_brackets = before.count("(") + before.count("{") > before.count(")") + before.count("}")
        return bool(_CONDITION.match(before)) and not is_in_brackets and ": " not in before

    def _brackets_after_name(self, opener: CodeToken, is_adjacent: bool) -> _BracketLevel:
        name = self._name.text
        if opener.text == "{":  # an initialiser, the block of `variable "password" {`, or a getter's body
            is_getter = _GETTER.match(self._text, self._name.end)
            is_value = self._is_quoted or self._ahead.kind == "literal" or bool(is_getter)
            is_value = is_value and not self._is_condition()
            return _BracketLevel(is_value, is_value and (self._is_quoted or is_adjacent), "}")
        if opener.text == "[":
            return _BracketLevel(False, False, "]")
        if is_adjacent and (opener.start == self._name.end or self._ahead.text[:1] in ("'", '"')):
            is_value = bool(
                _SETTER.fullmatch(name.rpartition(".")[2])
                or _SETTER.fullmatch(name)
                or _DECLARED.search(self._before[-40:])
            )
        else:
            is_value = (
                not is_adjacent and self._last.end == opener.start and bool(_FALLBACK_METHOD.search(self._last.text))
            )
        return _BracketLevel(is_value, is_value, ")")

    def _read_later_arguments(self) -> None:
        """Reads on after a comma: `getenv("DB_PASSWORD",` is followed by a default, but `["password",` is not."""
        name = self._name
        call = _CALL_BEFORE.match(self._text[max(name.start - 100, 0) : name.start][::-1])
        is_value = bool(call and (self._is_constant or _STORE.search(call[1][::-1]) or "-" in name.text))
        if name.text.startswith("--"):  # in a command's arguments, unless it is being declared
            is_value = not call
        elif self._before.endswith("{") and not self._is_quoted:  # Erlang's pair
            is_value = self._ahead.kind == "literal"
        elif not self._is_quoted and not call:
            return
        self._indent -= 1
        self._read_value(_BracketLevel(is_value, True, ")"), is_record=True)

    def _read_value(self, outermost: _BracketLevel, *, is_record: bool = False) -> None:
        """Reads to the end of the expression or, if `outermost` has a closer, to that closer."""
        levels, may_be_type = [outermost], self._token.text == ":"
        while (token := self._advance()).kind:
            level, is_outermost = levels[-1], len(levels) == 1
            is_statement = is_outermost and not level.closer
            if token.kind == "literal":
                (self.given if level.is_value and self._is_operand(level) else self.others).append(token)
            elif token.kind == "word":
                if level.is_value and self._is_number(level):
                    self.given.append(token._replace(content=(token.start, token.end)))
                elif self._last.kind in ("word", "literal") and not {token.text, self._last.text} & _KEYWORDS:
                    if is_statement and not may_be_type:
                        return
                    level.is_value = level.is_value and self._ahead.text in ("[", "(")
            elif token.kind == "opener":
                levels.append(self._inner_level(level))
            elif token.kind == "closer":
                if is_outermost:
                    return
                levels.pop()
            elif token.kind == "newline":
                if not self._goes_on_below(is_statement):
                    return
                if level.closer == "}" and self._last.text not in _CONTINUATIONS and self._last.kind != "opener":
                    level.is_value = level.is_value and self._ahead.kind == "literal"
            elif token.kind == "separator":
                if is_statement and not (self._has_targets and token.text == ","):
                    return
                if not is_statement:
                    level.is_value = level.inherits and not (is_record and is_outermost)
            elif token.text == "=" and is_statement and may_be_type:
                level.is_value, may_be_type = True, False
            elif not self._read_operator(level, is_statement):
                return

    def _read_operator(self, level: _BracketLevel, is_statement: bool) -> bool:
        """Returns whether the value goes on."""
        token, last = self._token, self._last
        if token.text == "?":
            level.conditions += 1
        elif token.text == ":" and level.conditions and (token.start > last.end or last.kind == "literal"):
            level.conditions -= 1
        elif token.text == "&&":
            level.is_value = False
        elif token.text in ("=", ":", "=>") and self._follows_key():
            is_value_key = bool(_VALUE_KEY.fullmatch(last.text.strip("\"'")))
            if is_statement:  # the next entry or attribute begins, unless this is `password = other = "..."`
                return is_value_key or (token.text != ":" and self._ahead.start > token.end)
            is_table = last.kind == "literal" and self._operator.text == "="  # as in `passwords = {"bob": "..."}`
            level.is_value = (is_value_key or is_table) and level.inherits
        return True

    def _follows_key(self) -> bool:
        last = self._last
        return last.kind == "literal" or (last.kind == "word" and last.text != "lambda" and self._token.text != "=>")

    def _is_operand(self, level: _BracketLevel) -> bool:
        """Whether the present literal is neither a key nor something that a condition compares with."""
        is_key = self._ahead.text in (":", "=>", "=") and bool(level.closer) and not level.conditions
        is_compared = self._last.text in _COMPARISONS and self._last is not self._operator
        is_compared = is_compared or self._ahead.text == "in"
        is_quotation = self._token.text.startswith("`") and (self._last.kind == "word" or self._token.text == "``")
        # What follows a colon in three quotes on a new line is a docstring, or the end of one.
        is_docstring = self._token.text.startswith(('"""', "'''")) and self._last.kind == "newline" and not level.closer
        return not (is_key or is_compared or is_quotation or (is_docstring and self._operator.text != "="))

    def _is_number(self, level: _BracketLevel) -> bool:
        """Whether the current word is a PIN, or a byte of a key."""
        text = self._token.text
        if text.startswith("0x"):
            return level.closer in ("}", "]") and bool(_NUMBER.fullmatch(text))
        return not level.closer and self._last.text in ("=", ":", ":=", "=>") and bool(_NUMBER.fullmatch(text))

    def _inner_level(self, outer: _BracketLevel) -> _BracketLevel:
        opener, last, is_value = self._token, self._last, outer.is_value
        is_attached = last.end == opener.start and last.kind in ("word", "closer", "literal")
        if opener.text == "(":
            is_lookup = is_attached and last.kind == "word" and last.text != "Field" and _LOOKUP.search(last.text)
            return _BracketLevel(is_value and not is_lookup, is_value, ")")
        if opener.text == "[":
            is_value = (is_value or (last.text == "(" and outer.inherits)) and not is_attached  # not a subscript
            return _BracketLevel(is_value, is_value, "]")
        is_body = last.text in (")", "=>", "->") or (last.kind in ("word", "literal") and not is_attached)
        is_value = is_value and (not is_body or self._ahead.kind == "literal" or last.text == "get")
        return _BracketLevel(is_value, is_value, "}")

    def _goes_on_below(self, is_statement: bool) -> bool:
        """Whether the statement continues. Brackets are often left open during typing, so indentation counts too."""
        newline, last, ahead = self._token.text, self._last, self._ahead
        if newline.startswith("\\"):
            return True
        begins_with_operator = ahead.text in _CONTINUATIONS and ahead.kind == "operator"
        if is_statement and last.text not in _CONTINUATIONS and not begins_with_operator:
            return ahead.kind == last.kind == "literal" and self._ahead.start - self._token.start > self._indent + 2
        is_deeper = len(newline.rpartition("\n")[2]) > self._indent
        return (
            is_deeper
            or begins_with_operator
            or ahead.kind == "closer"
            or (ahead.kind == "literal" and last.text != ":")
        )
