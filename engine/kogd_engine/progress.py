"""How loading reports its progress."""

from collections.abc import Callable

# (stage, done, total): "download" and "load" count bytes, "compile" counts steps.
Progress = Callable[[str, int, int], None]


def no_progress(stage: str, done: int, total: int) -> None:
    pass
