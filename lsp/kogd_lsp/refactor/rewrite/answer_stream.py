"""Finds the code in a model's answer, as it streams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kogd_lsp.documents.document import plain
from kogd_lsp.languages import PLAIN, Language
from kogd_lsp.languages.scanner import State, scanner_for, state_after

_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<marks>`{3,}|~{3,})(?P<label>[^`]*)")
_FENCE_AFTER_PROSE = re.compile(r"(?P<indent>)\w[^`]*[:.] *(?P<marks>`{3,})(?P<label>[\w+#]*) *")
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_SENTENCE = r"[A-Z][a-z']*[,!]? [^\n{}=;]*[.:!]"
_FIRST_SENTENCES = re.compile(rf"\A(?:{_SENTENCE}\n+)+")
_LAST_SENTENCES = re.compile(rf"\n(?:\n{_SENTENCE})+\Z")
_PROSE_PARAGRAPH = re.compile(rf"\n\n(?:{_SENTENCE}$|[A-Z][a-z]+:$|\*\*|##+ |[-*] |1\. )", re.MULTILINE)
_MAX_CUTS = 4
_NOT_CODE = {"bash", "sh", "shell", "console", "text", "output", "plaintext", "diff", "json", "toml"}


@dataclass(frozen=True)
class ModelAnswer:
    blocks: tuple[str, ...]  # the code between fences that have closed
    is_open: bool  # it ends inside a fence
    has_prose: bool
    text: str

    @classmethod
    def read(cls, text: str, original: str, language: Language = PLAIN) -> "ModelAnswer":
        """A fence inside a string or a comment of the language is text, and so is one that the original code holds."""
        text = plain(text)
        text = text[thoughts.end() :] if (thoughts := _THOUGHTS.match(text)) else text
        own_fences = {(above, line.strip()) for above, line in _with_line_above(original) if _FENCE.match(line)}
        blocks: list[str] = []
        has_prose = False
        code: list[str] = []
        opener = None
        for above, line in _with_line_above(text):
            fence = None if (above, line.strip()) in own_fences else _FENCE.fullmatch(line)
            if opener is None:
                if (opener := fence or _FENCE_AFTER_PROSE.fullmatch(line)) is None:
                    has_prose |= bool(line.strip())
            elif fence and _closes(fence, opener) and not _ends_in_quote(code, opener, language):
                if opener["label"].strip().lower() not in _NOT_CODE:
                    blocks.append("\n".join(code).strip("\n"))
                opener, code = None, []
            else:
                code.append(line.removeprefix(opener["indent"]))
        return cls(tuple(blocks), opener is not None, has_prose, text.strip("\n"))

    @property
    def bare(self) -> list[str]:
        """Candidates for the code in an answer with no fence, the longest first."""
        text = _FIRST_SENTENCES.sub("", self.text)
        cuts = [match.start() for match in _PROSE_PARAGRAPH.finditer(text)][:_MAX_CUTS]
        return [_LAST_SENTENCES.sub("", text), *(text[:cut] for cut in reversed(cuts))]


def _with_line_above(text: str) -> Iterator[tuple[str, str]]:
    """Pairs each line with the last non-blank line before it."""
    above = ""
    for line in text.split("\n"):
        yield above, line
        above = line.strip() or above


def _ends_in_quote(code: list[str], opener: re.Match[str], language: Language) -> bool:
    if not language.grammar or opener["label"].strip().lower() in _NOT_CODE:
        return False
    return state_after(scanner_for(language), State(), "\n".join(code)).in_quote


def _closes(fence: re.Match[str], opener: re.Match[str]) -> bool:
    is_inside = len(fence["indent"].expandtabs(4)) > len(opener["indent"]) + 1
    return fence["marks"].startswith(opener["marks"]) and not fence["label"].strip() and not is_inside
