"""Perplexity on the code of Python's standard library, and how much quantising the model raises it."""

import argparse
import math
import platform
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch.nn import functional

from kogd_engine import Engine, EngineError
from kogd_engine.models.config import QUANTISATIONS

_PASSAGE_TOKENS = 512
_LEAST_FILE_BYTES = 30_000  # the second half of such a file fills a passage with any tokenizer


def library_passages(tokenizer: Tokenizer, predicted_tokens: int, passage_tokens: int) -> list[list[int]]:
    """One passage from each of several modules. All ids but a passage's first are there to be predicted."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in sorted(library.glob("[a-z]*.py")) if path.stat().st_size >= _LEAST_FILE_BYTES]
    count = math.ceil(predicted_tokens / (passage_tokens - 1))
    if not 0 < count <= len(paths):
        raise EngineError(f"--tokens must be between 1 and {len(paths) * (passage_tokens - 1)} with this library.")
    passages = []
    for index in range(count):
        lines = paths[index * len(paths) // count].read_text(encoding="utf-8").splitlines(keepends=True)
        # A module begins with its licence and its manual, which are not code.
        passages.append(tokenizer.encode("".join(lines[len(lines) // 2 :])).ids[:passage_tokens])
    return passages


def token_losses(engine: Engine, passages: Sequence[list[int]]) -> torch.Tensor:
    """The negative log-likelihood of every predicted id."""
    return torch.cat(
        [
            functional.cross_entropy(engine.logits(ids[:-1]).cpu(), torch.tensor(ids[1:]), reduction="none")
            for ids in passages
        ]
    )


def measure(model: str, quantize: str | None, device: str, dtype: str, predicted_tokens: int) -> None:
    engine = Engine.load(model, device, dtype, backend="torch")
    if quantize and engine.quantization:
        raise EngineError(f"{model} is stored quantised, so there is nothing to compare. Leave out --quantize.")
    if not (tokenizer_path := engine.folder / "tokenizer.json").exists():
        raise EngineError(f"{model} has no tokenizer.json. Name a model that has one.")
    passage_tokens = min(_PASSAGE_TOKENS, engine.context_tokens)
    passages = library_passages(Tokenizer.from_file(str(tokenizer_path)), predicted_tokens, passage_tokens)
    losses = token_losses(engine, passages)
    print(f"{model}, {engine.dtype} on {engine.device}")
    print(f"{len(losses)} tokens from {len(passages)} modules of Python {platform.python_version()}'s library")
    print(f"as stored: perplexity {losses.mean().exp():.4f}", flush=True)
    if quantize:
        del engine  # the device may not hold both
        quantised = token_losses(Engine.load(model, device, dtype, backend="torch", quantize=quantize), passages)
        print(f"{quantize}: perplexity {quantised.mean().exp():.4f} ({(quantised - losses).mean().expm1():+.2%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a folder or a Hugging Face id")
    parser.add_argument("--quantize", choices=QUANTISATIONS, help="also measure the model converted to this format")
    parser.add_argument("--tokens", type=int, default=10_000, help="how many to predict, rounded up to whole passages")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="auto")
    options = parser.parse_args()
    try:
        measure(options.model, options.quantize, options.device, options.dtype, options.tokens)
    except EngineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
