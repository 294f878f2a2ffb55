"""Samples real rewrites and new function bodies from pinned pairs of releases, to measure speculative decoding on.

pip fetches the wheels and checks their hashes. They are only read, never installed.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import msgspec

from bench.harness.speculation.cases import SpeculationCase, SpeculationCases, bodies, cases_path, rewrites

RELEASES = Path(__file__).parents[1] / "harness/speculation/releases.toml"
SEED = 0
DRAWN = {"reported": 36, "tuning": 150}


def sources(package: str, version: str, digest: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        requirement = Path(folder, "requirement.txt")
        requirement.write_text(f"{package}=={version} --hash=sha256:{digest}\n")
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}", f"--requirement={requirement}"]
        if subprocess.run([sys.executable, "-m", "pip", "download", *options], check=False).returncode:
            sys.exit(f"speculation_cases: pip cannot fetch {package} {version}; its reason is above")
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            # Tests repeat one another, which would flatter the proposer.
            names = (name for name in wheel.namelist() if name.endswith(".py") and "/tests/" not in name)
            return {name: wheel.read(name).decode().replace("\r\n", "\n") for name in names}


def draw(group: str) -> SpeculationCases:
    all_rewrites: list[SpeculationCase] = []
    all_bodies: list[SpeculationCase] = []
    for package, releases in tomllib.loads(RELEASES.read_text())[group].items():
        old, new = (sources(package, *release) for release in releases)
        all_rewrites += rewrites(old, new)
        all_bodies += bodies(old, new)

    def sample(found: list[SpeculationCase]) -> list[SpeculationCase]:
        return random.Random(SEED).sample(found, min(DRAWN[group], len(found)))

    return SpeculationCases(sample(all_rewrites), sample(all_bodies), len(all_rewrites), len(all_bodies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--group", choices=list(DRAWN), default="reported", help="default: %(default)s")
    group = parser.parse_args().group
    cases, path = draw(group), cases_path(group)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(msgspec.json.encode(cases))
    print(
        f"{path}: {len(cases.rewrites)} of {cases.found_rewrites} rewrites, "
        f"{len(cases.bodies)} of {cases.found_bodies} bodies"
    )


if __name__ == "__main__":
    main()
