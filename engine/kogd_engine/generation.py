"""One request as an iterator, with the batch to itself."""

from collections.abc import Callable, Generator
from typing import Literal, Self

from kogd_engine.scheduler.scheduler import Batch
from kogd_engine.scheduler.sequence import Run


class Generation:
    """An iterator of token ids, made by `Engine.generate`. Work begins at the first `next`; `close` cancels it."""

    def __init__(self, batch: Batch, run: Run, cancelled: Callable[[], bool]) -> None:
        # The iterator knows nothing of this handle, so that dropping the handle ends the work at once.
        self._run = run
        self._tokens = _tokens(batch, run, cancelled)

    @property
    def cached_tokens(self) -> int:
        """How much of the prompt came from the cache."""
        return self._run.cached_tokens

    @property
    def finish_reason(self) -> Literal["stop", "length", "cancelled"]:
        """Why the iterator ended."""
        return self._run.finish_reason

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


def _tokens(batch: Batch, run: Run, cancelled: Callable[[], bool]) -> Generator[int, None, None]:
    batch.join(run)
    is_whole = False
    try:
        batch.admit()
        if cancelled():
            return
        while not run.has_ended:
            step = batch.step()
            if run.error is not None:
                raise run.error
            for token in step.tokens.get(run, ()):
                yield token
                if cancelled():
                    return
            if not step.rows and cancelled():
                return
        is_whole = True
    finally:
        batch.cancel(run)
        while not batch.is_idle:
            batch.step()
        if not is_whole:  # The run may have been ahead of its reader.
            run.finish_reason = "cancelled"
