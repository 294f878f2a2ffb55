"""Follows brackets, strings, comments and indented blocks a line at a time.

A parser cannot do this job: unfinished code has no reliable tree, and a parse for each token would be slower
than the model.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple

from kogd_lsp.documents.document import indent_width
from kogd_lsp.languages import Language, Quote

MAX_DEPTH = 256
MAX_LINE_CHARACTERS = 8192  # a longer line is generated data, and is taken to close all that it opens
_HEADER_CHARACTERS = 400
_MISMATCH_REACH = 4  # how many unclosed brackets one closer may close on its way


class Frame(NamedTuple):
    """An open bracket, quote or indented block."""

    closer: str  # empty for a block that ends by indentation
    indent: int  # of the statement that opened it
    header: str  # that statement up to the opener
    quote: Quote | None = None
    line_indent: int = 0  # of the opener's own line, which is deeper than `indent` in a wrapped statement

    @property
    def is_block(self) -> bool:
        return self.quote is None and self.closer not in (")", "]")


class State(NamedTuple):
    frames: tuple[Frame, ...] = ()
    indent: int = 0  # of the latest statement
    code: str = ""  # that statement without comments or the insides of brackets: `if () {} else {`

    @property
    def in_quote(self) -> bool:
        return bool(self.frames) and self.frames[-1].quote is not None

    @property
    def opens_block(self) -> bool:
        """Whether the latest statement is the header of the innermost block."""
        return bool(self.frames) and self.frames[-1].is_block and self.code.startswith(self.frames[-1].header)


class Closing(NamedTuple):
    """Where a frame was closed in a line."""

    start: int
    end: int
    depth: int  # frames left open after it
    depth_before: int  # over `depth + 1` if it also ended frames that had no closer of their own


class Scanned(NamedTuple):
    state: State
    closings: list[Closing]
    has_code: bool
    in_comment: bool  # the text ends inside a line comment


class Scanner:
    def __init__(self, language: Language) -> None:
        self.language = language
        words = sorted({*language.brackets, *language.brackets.values()})
        kinds = [
            *(f"(?P<quote{index}>{_untagged(quote)})" for index, quote in enumerate(language.quotes)),
            f"(?P<comment>{language.line_comment or '(?!)'})",
            f"(?P<opaque>{language.opaque or '(?!)'})",
            "(?P<bracket>" + "|".join(rf"\b{word}\b" if word.isalpha() else re.escape(word) for word in words) + ")",
        ]
        self._token = re.compile("|".join(kinds))
        self._closers = frozenset(language.brackets.values())
        self._quotes = {f"quote{index}": quote for index, quote in enumerate(language.quotes)}
        comments = [language.line_comment, *(_untagged(quote) for quote in language.quotes if quote.comment)]
        self.comment = re.compile("|".join(filter(None, comments)) or "(?!)")

    def is_whole_comment(self, line: str) -> bool:
        """Whether the line holds a comment that ends on it, and nothing else."""
        if not self.comment.match(line.lstrip()):
            return False
        scanned = self.scan(State(), line)
        return not scanned.has_code and not scanned.state.frames

    def dedent(self, state: State, indent: int) -> State:
        """Ends the indented blocks that a statement at this indent leaves."""
        frames = state.frames
        while frames and not frames[-1].closer and indent <= frames[-1].indent:
            frames = frames[:-1]
        return state if frames is state.frames else State(frames, state.indent, state.code)

    def begin_line(self, state: State, line: str) -> State:
        head = line.lstrip()
        if not head or state.in_quote or self.comment.match(head) or state.code.endswith("\\"):
            return state
        return state if self.is_directive(head) else self.dedent(state, indent_width(line))

    def is_directive(self, code: str) -> bool:
        """Whether this is a line such as `#if`, which stands at the margin and neither ends nor opens a block."""
        return code.startswith("#") and self.language.outdented.match(code) is not None

    def continues(self, state: State, line: str) -> bool:
        """Whether the line carries on the statement above, as a chained call or a brace on its own line does."""
        if not state.code or state.code[-1] in ";{([" or state.opens_block:
            return False
        if state.code[-1] == "\\":
            return True
        if self.language.outdented.match(state.code):  # the line below is deeper only because this one stands out
            return False
        indent = indent_width(line)
        if line.lstrip().startswith("{") and not self.language.finished.search(state.code):
            return True
        return indent > state.indent

    def scan(self, state: State, text: str) -> Scanned:
        """Reads a line, or the start of one, from the state that `begin_line` gave."""
        frames = list(state.frames)
        closings: list[Closing] = []
        indent, code = indent_width(text), ""
        if not state.in_quote and self.continues(state, text):
            indent, code = state.indent, state.code + " "
        carried = code
        position = len(text) - len(text.lstrip()) if self.language.grammar else 0
        in_comment = False

        def close(depth: int, match: re.Match[str]) -> tuple[int, str]:
            frame = frames[depth]
            closings.append(Closing(match.start(), match.end(), depth, len(frames)))
            del frames[depth:]
            return frame.indent, frame.header + ("" if frame.quote and frame.quote.comment else frame.closer)

        while True:
            if frames and (quote := frames[-1].quote):
                match = _inside(quote, frames[-1].closer).search(text, position)
                if match is None:
                    break
                if match.lastgroup == "closer":
                    indent, code = close(len(frames) - 1, match)
                elif match.lastgroup == "nested":
                    frames.append(frames[-1])
                elif match.lastgroup == "interpolation":
                    frames.append(Frame("}", indent, ""))
                position = match.end()
                continue
            match = self._token.search(text, position)
            if match is None or match.lastgroup == "comment":
                in_comment = match is not None
                code += text[position : match.start() if match else None]
                break
            code = (code + text[position : match.start()])[-_HEADER_CHARACTERS:]
            position, token = match.end(), match.group()
            quote = self._quotes.get(match.lastgroup or "")
            if quote and token in self._closers and (depth := _innermost(frames, token)) is not None:
                indent, code = close(depth, match)  # SQL's `$$` ends a function's body, and elsewhere opens a string
            elif quote:
                code += "" if quote.comment else token
                frames.append(Frame(_closer(quote, token), indent, code, quote))
            elif token in self.language.brackets and len(frames) < MAX_DEPTH:
                code += token
                frames.append(Frame(self.language.brackets[token], indent, code, None, indent_width(text)))
            elif (depth := _matching_depth(frames, token)) is not None:
                indent, code = close(depth, match)
            else:
                code += token

        has_code = bool(code.strip()) and code.rstrip() != carried.rstrip()
        if not has_code:
            indent, code = state.indent, state.code
        return Scanned(State(tuple(frames), indent, code.strip()), closings, has_code, in_comment)

    def end_line(self, scanned: Scanned, line: str) -> State:
        frames, indent, code = scanned.state
        while frames and not self.spans_lines(frames[-1]) and not line.endswith("\\"):
            frames = frames[:-1]
        at_statement_level = not frames or not frames[-1].closer
        if (
            scanned.has_code
            and at_statement_level
            and self.language.opens_block.search(code)
            and not self.is_directive(code)
        ):
            frames = (*frames[:MAX_DEPTH], Frame("", indent, code))
        return State(frames, indent, code)

    def recover(self, state: State, line: str) -> State:
        """Drops brackets left open by a half-typed statement, once a new statement starts at its indent or less."""
        frames = state.frames
        if not frames or not frames[-1].closer or not line.lstrip()[:1].isalpha():
            return state
        indent = indent_width(line)
        while frames and (top := frames[-1]).closer and top.quote is None and indent <= top.indent:
            if top.is_block and not self.language.has_indented_blocks:
                break
            frames = frames[:-1]
        return State(frames, state.indent, state.code)

    def spans_lines(self, frame: Frame) -> bool:
        return frame.quote.multiline if frame.quote else self.language.multiline_brackets or not frame.closer


@cache
def scanner_for(language: Language) -> Scanner:
    return Scanner(language)


@lru_cache(maxsize=512)
def state_after(scanner: Scanner, state: State, part: str) -> State:
    """Reads whole lines. Cached, because all but the last part of a prefix stay the same while the user types."""
    for line in part.split("\n"):
        if 0 < len(line) <= MAX_LINE_CHARACTERS:
            state = scanner.begin_line(scanner.recover(state, line), line)
            state = scanner.end_line(scanner.scan(state, line), line)
    return state


def _matching_depth(frames: list[Frame], closer: str) -> int | None:
    for depth in range(len(frames) - 1, max(len(frames) - 2 - _MISMATCH_REACH, -1), -1):
        if frames[depth].closer == closer:
            return depth
        if frames[depth].is_block:
            break
    return None


def _innermost(frames: list[Frame], closer: str) -> int | None:
    return next((depth for depth in reversed(range(len(frames))) if frames[depth].closer == closer), None)


def _untagged(quote: Quote) -> str:
    return quote.opener.replace("?P<tag>", "?:")


def _closer(quote: Quote, opener: str) -> str:
    match = re.match(quote.opener, opener) if "{tag}" in quote.closer else None
    return quote.closer.replace("{tag}", match["tag"]) if match else quote.closer


@lru_cache(maxsize=256)
def _inside(quote: Quote, closer: str) -> re.Pattern[str]:
    kinds = [f"(?P<closer>{re.escape(closer)})"]
    if quote.escapes:
        kinds.append(r"\\.")
    if quote.nests:
        kinds.append(f"(?P<nested>{quote.opener})")
    if quote.interpolation:
        kinds.append(f"(?P<interpolation>{re.escape(quote.interpolation)})")
    return re.compile("|".join(kinds))
