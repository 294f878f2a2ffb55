"""Counts what masking hides in a folder's text files, and what that costs. Ordinary code should lose very little.

A literal is any quoted text on one line. A masked value need not be one: it may be a word in a configuration file.
"""

import argparse
import json
import re
import time
from pathlib import Path

from kogd_lsp.privacy.exclusions.secret_files import secret_kind
from kogd_lsp.privacy.masking.masker import redact
from kogd_lsp.privacy.masking.placeholders import PLACEHOLDER

LITERAL = re.compile(r"""(["'`])(?:\\.|(?!\1)[^\\\n])*+\1""")
MAX_FILE_BYTES = 2**20


def measure(folder: Path, *, shows_lines: bool) -> dict[str, object]:
    files = characters = literals = masked_values = 0
    cpu_s = 0.0
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or ".git" in path.parts or secret_kind(path.absolute().as_posix()):
            continue
        if path.stat().st_size > MAX_FILE_BYTES or "\0" in (text := path.read_text("utf-8", "replace")):
            continue
        started_s = time.thread_time()
        masked = redact(text, path.name)
        cpu_s += time.thread_time() - started_s
        files, characters, literals = files + 1, characters + len(text), literals + len(LITERAL.findall(text))
        masked_values += len(PLACEHOLDER.findall(masked)) - len(PLACEHOLDER.findall(text))
        if shows_lines:
            for number, (line, masked_line) in enumerate(zip(text.split("\n"), masked.split("\n"), strict=True), 1):
                if line != masked_line:
                    print(f"{path}:{number}: {masked_line.strip()[:200]}")
    return {
        "folder": folder.name,
        "files": files,
        "literals": literals,
        "masked_values": masked_values,
        "cpu_us_per_1000_characters": round(cpu_s * 1e9 / max(characters, 1)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--lines", action="store_true", help="also print each changed line, as the model sees it")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        print(json.dumps(measure(folder, shows_lines=arguments.lines)))


if __name__ == "__main__":
    main()
