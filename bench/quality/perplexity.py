"""Perplexity on the code of Python's standard library, and how much quantising the model changes it and its tokens."""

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


def predictions(engine: Engine, passages: Sequence[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
    """At every place: the negative log-likelihood of the true id, and the likeliest id."""
    losses, best_ids = [], []
    for ids in passages:
        logits = engine.logits(ids[:-1]).cpu()
        losses.append(functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none"))
        best_ids.append(logits.argmax(dim=1))
    return torch.cat(losses), torch.cat(best_ids)


def measure(model: str, others: Sequence[str], device: str, dtype: str, predicted_tokens: int) -> None:
    """Each of the `others` is a format to convert the model to, or another release of it, such as a GGUF file."""
    engine = Engine.load(model, device, dtype, backend="torch")
    if not (tokenizer_path := engine.folder / "tokenizer.json").exists():
        raise EngineError(f"{model} has no tokenizer.json. Name a model that has one.")
    passage_tokens = min(_PASSAGE_TOKENS, engine.context_tokens)
    passages = library_passages(Tokenizer.from_file(str(tokenizer_path)), predicted_tokens, passage_tokens)
    losses, best_ids = predictions(engine, passages)
    print(f"{model}, {engine.dtype} on {engine.device}")
    print(f"{len(losses)} tokens from {len(passages)} modules of Python {platform.python_version()}'s library")
    print(f"as stored: perplexity {losses.mean().exp():.4f}", flush=True)
    for other in others:
        del engine  # the device may not hold both
        name, quantize = (model, other) if other in QUANTISATIONS else (other, None)
        engine = Engine.load(name, device, dtype, backend="torch", quantize=quantize)
        if quantize and engine.quantization != quantize:
            raise EngineError(f"{model} is stored as {engine.quantization}, so {quantize} leaves nothing to compare.")
        own_losses, own_ids = predictions(engine, passages)
        rises = own_losses - losses
        print(
            f"{other}: perplexity {own_losses.mean().exp():.4f} ({rises.mean().expm1():+.2%}), "
            f"standard error {rises.std() / len(rises) ** 0.5:.2%}; "
            f"the likeliest token changes at {int((own_ids != best_ids).sum())} places",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a folder or a Hugging Face id")
    parser.add_argument("--quantize", choices=QUANTISATIONS, nargs="+", default=[], help="also convert it to these")
    parser.add_argument(
        "--against", metavar="M", nargs="+", default=[], help="other releases of it, such as GGUF files"
    )
    parser.add_argument("--tokens", type=int, default=10_000, help="how many to predict, rounded up to whole passages")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="auto")
    options = parser.parse_args()
    try:
        measure(options.model, options.quantize + options.against, options.device, options.dtype, options.tokens)
    except EngineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
