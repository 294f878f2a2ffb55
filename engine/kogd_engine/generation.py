"""One request as an iterator, with the batch to itself."""

from collections.abc import Callable, Generator
from typing import Literal, Self

from kogd_engine.scheduler.scheduler import Scheduler
from kogd_engine.scheduler.sequence import Sequence


class Generation:
    """An iterator of token ids, made by `Engine.generate`. Work begins at the first `next`; `close` cancels it."""

    def __init__(self, scheduler: Scheduler, seq: Sequence, cancelled: Callable[[], bool]) -> None:
        # The iterator knows nothing of this handle, so that dropping the handle ends the work at once.
        self._seq = seq
        self._tokens = _tokens(scheduler, seq, cancelled)

    @property
    def cached_tokens(self) -> int:
        """How much of the prompt came from the cache."""
        return self._seq.cached_tokens

    @property
    def finish_reason(self) -> Literal["stop", "length", "cancelled"]:
        """Why the iterator ended."""
        return self._seq.finish_reason

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return next(self._tokens)

    def close(self) -> None:
        self._tokens.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _tokens(scheduler: Scheduler, seq: Sequence, cancelled: Callable[[], bool]) -> Generator[int, None, None]:
    scheduler.add(seq)
    is_whole = False
    try:
        scheduler.admit()
        if cancelled():
            return
        while not seq.has_ended:
            step = scheduler.step()
            if seq.error is not None:
                raise seq.error
            for token in step.tokens.get(seq, ()):
                yield token
                if cancelled():
                    return
            if not step.rows and cancelled():
                return
        is_whole = True
    finally:
        scheduler.abort(seq)
        while not scheduler.is_idle:
            scheduler.step()
        if not is_whole:  # The run may have been ahead of its reader.
            seq.finish_reason = "cancelled"
