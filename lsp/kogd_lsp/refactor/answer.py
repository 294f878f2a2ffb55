"""Finds the code in a model's answer, as it streams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kogd_lsp.document import plain

_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<marks>`{3,}|~{3,})(?P<label>[^`]*)")
_FENCE_AFTER_PROSE = re.compile(r"(?P<indent>)\w[^`]*[:.] *(?P<marks>`{3,})(?P<label>[\w+#]*) *")
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_SENTENCE = r"[A-Z][a-z']*[,!]? [^\n{}=;]*[.:!]"
_FIRST_SENTENCES = re.compile(rf"\A(?:{_SENTENCE}\n+)+")
_LAST_SENTENCES = re.compile(rf"\n(?:\n{_SENTENCE})+\Z")
_NOT_CODE = {"bash", "sh", "shell", "console", "text", "output", "plaintext", "diff", "json", "toml"}


@dataclass(frozen=True)
class Answer:
    blocks: tuple[str, ...]  # the code between fences that have closed
    is_open: bool  # it ends inside a fence
    prose: str  # all else, which in an answer with no fence holds the code

    @classmethod
    def read(cls, text: str, original: str) -> "Answer":
        """A fence that the original code holds, as in a docstring, is no end of the block."""
        text = plain(text)
        thoughts = _THOUGHTS.match(text)
        own_fences = {(above, line.strip()) for above, line in _with_line_above(original) if _FENCE.match(line)}
        blocks: list[str] = []
        prose: list[str] = []
        code: list[str] = []
        opener = None
        for above, line in _with_line_above(text[thoughts.end() if thoughts else 0 :]):
            fence = None if (above, line.strip()) in own_fences else _FENCE.fullmatch(line)
            if opener is None:
                if (opener := fence or _FENCE_AFTER_PROSE.fullmatch(line)) is None:
                    prose.append(line)
            elif fence and _closes(fence, opener):
                if opener["label"].strip().lower() not in _NOT_CODE:
                    blocks.append("\n".join(code).strip("\n"))
                opener, code = None, []
            else:
                code.append(line.removeprefix(opener["indent"]))
        return cls(tuple(blocks), opener is not None, "\n".join(prose).strip("\n"))

    @property
    def code(self) -> str:
        if self.blocks:
            return "\n\n".join(self.blocks)
        return _LAST_SENTENCES.sub("", _FIRST_SENTENCES.sub("", self.prose))


def _with_line_above(text: str) -> Iterator[tuple[str, str]]:
    """Each line, after the last one before it that is not blank."""
    above = ""
    for line in text.split("\n"):
        yield above, line
        above = line.strip() or above


def _closes(fence: re.Match[str], opener: re.Match[str]) -> bool:
    is_inside = len(fence["indent"].expandtabs(4)) > len(opener["indent"]) + 1
    return fence["marks"].startswith(opener["marks"]) and not fence["label"].strip() and not is_inside
