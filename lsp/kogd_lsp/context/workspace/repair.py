"""Blanks out the blocks of a file that do not parse, since one syntax error can hide a whole class from its tree."""

import re
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

from kogd_lsp.languages import Language, parsing

_BLOCK_START = re.compile(rb"^([ \t]*+)(?![\n)\]}{]|end\b|\Z)", re.MULTILINE)
_MOST_BLOCKS = 400
_DEADLINE_S = 1.0  # of CPU time, after which the remaining blocks stay as they are


def without_broken_blocks(language: Language, source: bytes, pause: Callable[[], None]) -> bytes:
    """Blocks are told apart by indentation: the top-level ones, and their members. All offsets stay as they were."""
    end_s = time.thread_time() + _DEADLINE_S

    def parses(text: bytes) -> bool:
        pause()
        if time.thread_time() > end_s:
            return True
        tree = parsing.parse(language, text, pause=pause)
        return tree is not None and not tree.root_node.has_error

    repaired = bytearray(source)
    for start, end in _blocks(source, 0, len(source)):
        if parses(source[start:end]):
            continue
        body_start = source.find(b"\n", start, end) + 1 or end
        last_line = source.rfind(b"\n", start, start + len(source[start:end].rstrip())) + 1
        body_end = last_line if last_line > body_start and not source[last_line : last_line + 1].isspace() else end
        members = list(_blocks(source, body_start, body_end))
        header, closer = source[start : members[0][0] if members else end], source[body_end:end]
        broken = [(first, last) for first, last in members if not parses(header + source[first:last] + closer)]
        for first, last in broken if len(broken) < len(members) else [(start, end)]:
            repaired[first:last] = re.sub(rb"[^\n]", b" ", source[first:last])
    return bytes(repaired)


def _blocks(source: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    lines = list(_BLOCK_START.finditer(source, start, end))
    starts = [line.start() for line in lines if len(line[1]) <= len(lines[0][1])]
    return pairwise([*starts[:_MOST_BLOCKS], end])
