"""How often token healing rules out the tokens that the tokenizer itself chooses for the finished code."""

import argparse
import random
from pathlib import Path

from bench.harness import BenchmarkError
from bench.harness.reporting import scratch_folder
from kogd.prompts.token_healing import heal
from kogd.prompts.tokenizer import Tokenizer
from kogd_lsp.languages import language_for

FILES, POSITIONS_PER_FILE = 200, 100
_AFTER_CHARACTERS = 80


def allows_natural_tokens(tokenizer: Tokenizer, before: str, after: str) -> bool:
    """Whether a model that is prompted with `before` may write the tokens of `before + after`."""
    ids, natural = tokenizer.encode([before]), tokenizer.encode([before + after]).tolist()
    healing = heal(ids, tokenizer)
    kept = len(ids) - healing.cut_tokens
    if ids[:kept].tolist() != natural[:kept]:
        return False
    if not healing.table:  # the text ends where a token does, whatever follows
        return True
    row = healing.table[0]
    for token in natural[kept:]:
        if token not in row.steps:
            break
        row = healing.table[row.steps[token]]
    return token in tokenizer.vocabulary.sorted_ids[slice(*row.finishing)]


def measure(tokenizer: Tokenizer, folders: list[Path], seed: int) -> list[bool]:
    """One result for each random position, with the text of its line before it as the prompt."""
    generator, results = random.Random(seed), []
    paths = sorted(path for folder in folders for path in folder.rglob("*") if language_for(path.name).grammar)
    for path in generator.sample(paths, min(FILES, len(paths))):
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        for at in generator.sample(range(len(text)), min(POSITIONS_PER_FILE, len(text))):
            if before := text[text.rfind("\n", 0, at) + 1 : at]:
                results.append(allows_natural_tokens(tokenizer, before, text[at : at + _AFTER_CHARACTERS]))
    if not results:
        raise BenchmarkError("the folders hold no code in a language with a grammar; name others")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--tokenizer", metavar="FOLDER", type=Path, required=True, help="holds a tokenizer.json")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with scratch_folder():
        results = measure(Tokenizer.load(arguments.tokenizer), arguments.folders, arguments.seed)
    print(f"ruled out at {results.count(False)} of {len(results)} positions: {results.count(False) / len(results):.2%}")


if __name__ == "__main__":
    main()
