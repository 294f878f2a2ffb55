"""The result of a check, printed as one line."""

from dataclasses import dataclass
from typing import Literal

from kogd_comm.terminal import printable_line


@dataclass(frozen=True)
class Finding:
    outcome: Literal["ok", "note", "skip", "FAIL"]
    text: str


def print_finding(name: str, finding: Finding) -> None:
    text = printable_line(finding.text)  # it may quote a server
    print(f"{finding.outcome:<4}  {name:<12}  {text}", flush=True)


def failed_check(line: str) -> str | None:
    """The check's name, if this is the line of one that failed."""
    return line.split("  ")[1] if line.startswith("FAIL  ") else None
