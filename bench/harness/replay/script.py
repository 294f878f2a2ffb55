"""What the replay's user types, and what its model is forced to generate."""

import ast
import itertools
import random
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.harness import BenchmarkError
from kogd.prompts.token_healing import Healing, heal
from kogd.prompts.tokenizer import Tokenizer

SUFFIX_TOKENS = 200
FUNCTION_TOKENS = 64

LINE_START = "    width = layout."
_MARKER_TOKENS = 3
_HEADER = "def wrap_cells(cells, layout):\n"
# It follows a finished name. The digits of the number are one token each, and bring the whole to its exact length.
_BODY = """ * 0.{digits}
    rows = [[]]
    for cell in cells:
        if sum(map(len, rows[-1])) + len(cell) > width - layout.indent:
            rows.append([])
        rows[-1].append(cell)
    return rows"""
_DIGITS = "914401828803"
# The model runs on, as base models do, so that only the stop rule can end the suggestion.
_NEXT_DEFINITION = '\n\n\ndef count_cells(rows):\n    """Return the number of cells."""\n    return len(rows)\n'
_STANDARD_MODULES = ("base64", "bisect", "calendar", "fnmatch", "genericpath", "glob", "heapq", "posixpath", "shutil")
_WORDS = ("border", "column", "content", "footer", "gutter", "header", "inner", "margin", "outer", "page", "table")


@dataclass(frozen=True)
class ScriptedFile:
    """The cursor's line lies between `above` and `below`, and holds `LINE_START` at first."""

    above: str
    below: str


@dataclass(frozen=True)
class ScriptedAnswer:
    suggestion: str  # what the editor must get; with the bytes that healing cut, the first `FUNCTION_TOKENS` ids
    forced_ids: list[int]


class ReplayScript:
    def __init__(self, tokenizer: Tokenizer, context_tokens: int, context_bytes: int) -> None:
        """`context_bytes` is what the daemon lets its clients send."""
        self.context_tokens = context_tokens
        self._tokenizer, self._context_bytes = tokenizer, context_bytes
        self._random = random.Random(0)
        self._file_numbers = itertools.count()
        self._functions = {text: self._count(text) for text in standard_functions()}

    def new_file(self) -> ScriptedFile:
        """Functions from the standard library, in an order that no cache has seen, with the claimed token counts."""
        functions = self._random.sample(list(self._functions), len(self._functions))
        above_tokens = self.context_tokens - SUFFIX_TOKENS - _MARKER_TOKENS - self._count(LINE_START)
        below = self._fill("\n\n\n{functions}#{padding}\n", functions, SUFFIX_TOKENS)
        above = self._fill(f"# {next(self._file_numbers)}{{padding}}\n{{functions}}{_HEADER}", functions, above_tokens)
        if len((above + below).encode()) + 2 * len(LINE_START) > self._context_bytes:
            raise BenchmarkError(f"this model and device take {self._context_bytes} bytes of context; lower --context")
        return ScriptedFile(above, below)

    def new_name(self) -> str:
        """What the user types after `LINE_START`, a key at a time."""
        return "{}_{}.{}_{}".format(*self._random.sample(_WORDS, 4))

    def answer(self, line: str, next_key: str) -> ScriptedAnswer:
        """It never begins with the user's next key, so a cache of suggestions could not serve the next request."""
        healing = heal(self._tokenizer.encode([line]), self._tokenizer)
        cut_text = healing.cut_bytes.decode()
        endings = (ending for ending in self._word_endings(cut_text) if ending[0] != next_key)
        ending = next(ending for ending in endings if self._allows(healing, cut_text + ending))
        for length in range(1, len(_DIGITS) + 1):
            suggestion = ending + _BODY.format(digits=_DIGITS[:length])
            if self._count(cut_text + suggestion) == FUNCTION_TOKENS:
                return ScriptedAnswer(
                    suggestion, self._tokenizer.encode([cut_text + suggestion + _NEXT_DEFINITION]).tolist()
                )
        raise BenchmarkError(f"the function does not come to {FUNCTION_TOKENS} tokens; give SmolLM2's tokenizer")

    def _word_endings(self, beginning: str) -> Iterator[str]:
        """As from a real model, the commonest tokens that finish the word come first."""
        vocabulary = self._tokenizer.vocabulary
        for token in sorted(vocabulary.sorted_ids[slice(*vocabulary.starting_with(beginning.encode()))].tolist()):
            ending = vocabulary.spellings[token][len(beginning) :]
            if ending.isalpha():
                yield ending.decode()
        yield from ("size", "length", "_size", "2")

    def _allows(self, healing: Healing, beginning: str) -> bool:
        """Whether the healing table lets the output start with this text's usual tokens."""
        if not healing.table:
            return True
        row = healing.table[0]
        for token in self._tokenizer.encode([beginning]).tolist():
            if token not in row.steps:
                return token in self._tokenizer.vocabulary.sorted_ids[slice(*row.finishing)]
            row = healing.table[row.steps[token]]
        return False

    def _fill(self, template: str, functions: list[str], tokens: int) -> str:
        """Takes out of `functions` those that fit, and pads a comment to make up the rest."""
        chosen, spare_tokens = "", tokens - self._count(template.format(functions="", padding=""))
        for function in list(functions):
            if self._functions[function] < spare_tokens:  # one to spare, for the join
                spare_tokens -= self._functions[function] + 1
                chosen += function
                functions.remove(function)
        missing_tokens = tokens - self._count(template.format(functions=chosen, padding=""))
        text = template.format(functions=chosen, padding=" pad" * missing_tokens)
        if self._count(text) != tokens:
            raise BenchmarkError(f"the context does not come to {tokens} tokens; give SmolLM2's tokenizer")
        return text

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode([text]))


def standard_functions() -> list[str]:
    """Real code, from some modules of the standard library."""
    return [text for name in _STANDARD_MODULES for text in _functions_of(name)]


def _functions_of(module: str) -> Iterator[str]:
    source = Path(sysconfig.get_path("stdlib"), f"{module}.py").read_text(encoding="utf-8")
    lines = source.split("\n")
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            yield "\n".join(lines[node.lineno - 1 : node.end_lineno]) + "\n\n\n"
