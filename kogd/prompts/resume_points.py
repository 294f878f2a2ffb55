"""Where a later prompt is likely to diverge from this one. Recurrent models snapshot their state at these points."""

import itertools
from collections.abc import Iterable, Sequence, Sized

_LEAST_GAP_TOKENS = 32  # feeding these again costs no more than the snapshot would
_GAP_GROWTH = 4


def ends_of(pieces: Iterable[Sized], start: int) -> list[int]:
    return list(itertools.accumulate(map(len, pieces), initial=start))[1:]


def thinned(points: Sequence[int]) -> list[int]:
    """The last of the ascending points, and ever fewer before it, since most changes are near the end.

    Each snapshot takes tens of megabytes, and cuts the prefill in two.
    """
    kept, distance = list(points[-1:]), _LEAST_GAP_TOKENS
    for point in reversed(points):
        if points[-1] - point >= distance:
            kept.append(point)
            distance = _GAP_GROWTH * (points[-1] - point)
    return kept


def within(points: Iterable[int], prompt_tokens: int) -> tuple[int, ...]:
    """In order, without those that would save next to nothing. A prompt's last token is always fed again."""
    return tuple(sorted({point for point in points if _LEAST_GAP_TOKENS <= point < prompt_tokens}))
