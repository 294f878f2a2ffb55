"""The decode loop of the back ends that return to the host after every pass."""

from collections.abc import Callable, Iterator, Sequence

import torch

from kogd_engine._backends import Passes, Row

# Feeds one token at one position of a row, and gives the logits that follow.
Step = Callable[[int, int], torch.Tensor]


def decode_on_host(rows: Sequence[Row], steps: Sequence[Step], passes: int) -> Passes:
    """The first pass feeds each row's last id."""
    for tokens in zip(*(_decode(row, step, passes) for row, step in zip(rows, steps, strict=True)), strict=True):
        yield list(tokens)
        if any(token in row.choice.stop_ids for row, token in zip(rows, tokens, strict=True)):
            return


def _decode(row: Row, step: Step, passes: int) -> Iterator[int]:
    token, first_position = int(row.ids[-1]), row.position + len(row.ids) - 1
    for index in range(passes):
        logits = step(token, first_position + index)
        if row.logits is not None:
            row.logits[index] = logits
        token = row.choice.choose(logits, first_position + index)
        row.choice.accept(token)
        yield token
