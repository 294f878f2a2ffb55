"""Has kogd write the last function of primes.py, and prints it with its timings. `make demo` runs this."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

EXAMPLE = Path(__file__).with_name("primes.py")


def kogd(*arguments: str) -> Any:
    """Progress and errors go to the terminal, as they would from the command itself."""
    run = subprocess.run([sys.executable, "-m", "kogd", *arguments, "--json"], stdout=subprocess.PIPE)
    if run.returncode:
        sys.exit(run.returncode)
    return json.loads(run.stdout)


def describe(timings: dict[str, float]) -> str:
    return f"first token in {timings['first_token_ms']:,.0f} ms, whole function in {timings['total_ms']:,.0f} ms"


def main() -> None:
    source = EXAMPLE.read_text()
    lines = source.splitlines()
    place = f"{os.path.relpath(EXAMPLE)}:{len(lines)}:{len(lines[-1]) + 1}"
    print(f"$ kogd complete {place}", flush=True)

    started_at_s = time.perf_counter()
    first = kogd("complete", place)  # starts the daemon, which fetches and loads the model
    waited_s = time.perf_counter() - started_at_s - first["timings"]["total_ms"] / 1000
    if not first["text"]:
        sys.exit("The model had no suggestion; `kogd status` says which model it is, and KOGD_MODEL names another.")
    print("\n" + first["document"][source.rindex("\ndef ") + 1 :], flush=True)

    again, status = kogd("complete", place), kogd("status")
    print(f"Model:     {status['model']} on {status['device']}, {status['backend']} back end")
    print(f"Start-up:  {waited_s:.1f} s")
    print(f"Request:   {describe(first['timings'])}")
    print(f"Repeated:  {describe(again['timings'])}")
    print(f"\nThe daemon stays warm for the next request. `{Path(sys.executable).with_name('kogd')} stop` ends it.")


if __name__ == "__main__":
    main()
