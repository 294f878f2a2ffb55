"""The baseline: the text on each side of the cursor, in Qwen's FIM format, with no token healing and no filters."""

import hashlib
import json
import re
from pathlib import Path

from tokenizers import Tokenizer

from bench.harness import BenchmarkError
from bench.quality.holes import Hole
from kogd_comm.wire.messages import Work
from kogd_engine import Engine, EngineError
from kogd_lsp.documents.document import indent_width

_MARKERS = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
_SUFFIX_SHARE = 4  # one part in this many, as in llama.cpp's /infill
_OUTPUT_TOKENS = Work().max_tokens


class PlainFimBaseline:
    """Answers are kept in `cache`, if given, under a digest of the model's name and the prompt."""

    def __init__(self, model: str, device: str, dtype: str, budget_bytes: int, cache: Path | None) -> None:
        try:
            self._engine = Engine.load(model, device=device, dtype=dtype)
        except EngineError as error:
            raise BenchmarkError(str(error)) from None
        self._tokenizer = Tokenizer.from_file(str(self._engine.folder / "tokenizer.json"))
        self._control_ids = {token.content: id_ for id_, token in self._tokenizer.get_added_tokens_decoder().items()}
        if not self._control_ids.keys() >= set(_MARKERS):
            raise BenchmarkError(f"{model} lacks Qwen's FIM markers; name a model that has them")
        self._name, self._budget_bytes, self._cache = f"{model} {dtype}", budget_bytes, cache
        saved = cache.read_text("utf-8").splitlines() if cache and cache.exists() else []
        self._answers: dict[str, str] = dict(map(json.loads, saved))

    def answer(self, hole: Hole) -> str:
        ids = self._prompt(hole)
        key = hashlib.sha256(json.dumps([self._name, hole.kind, ids]).encode()).hexdigest()
        if key not in self._answers:
            self._answers[key] = self._generate(hole, ids)
            if self._cache:
                with self._cache.open("a", encoding="utf-8") as file:
                    print(json.dumps([key, self._answers[key]]), file=file)
        return self._answers[key]

    def _prompt(self, hole: Hole) -> list[int]:
        after = hole.after.encode()[: self._budget_bytes // _SUFFIX_SHARE]
        before = hole.before.encode()[len(after) - self._budget_bytes :]
        prefix, suffix = (
            self._tokenizer.encode(text.decode(errors="ignore"), add_special_tokens=False).ids
            for text in (before, after)
        )
        room = self._engine.context_tokens - min(_OUTPUT_TOKENS, self._engine.context_tokens // 4) - len(_MARKERS)
        suffix = suffix[: room // 2]
        opening, between, middle = (self._control_ids[name] for name in _MARKERS)
        return [opening, *prefix[len(suffix) - room :], between, *suffix, middle]

    def _generate(self, hole: Hole, prompt: list[int]) -> str:
        """Up to the end of the line, or for a body up to the first line that is indented less."""
        indent = indent_width(hole.before.rpartition("\n")[2])
        ids: list[int] = []
        text = ""
        for token in self._engine.generate(prompt, _OUTPUT_TOKENS, stop_ids=sorted(self._control_ids.values())[:16]):
            if token in self._control_ids.values():
                break
            ids.append(token)
            text = self._tokenizer.decode(ids)
            if hole.kind == "line" and "\n" in text:
                return text.partition("\n")[0]
            for line in re.finditer(r"\n([ \t]*)\S", text):
                if indent_width(line[1]) < indent:
                    return text[: line.start()].rstrip()
        return text.rstrip()
