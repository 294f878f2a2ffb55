"""The one loop that owns a request's pages, its prefill chunks and its cancellation."""

import contextlib
from collections.abc import Callable, Generator
from typing import Literal, Self

import numpy as np

from kogd_engine._backends import Backend, Row
from kogd_engine._devices import working_on
from kogd_engine._model import Model
from kogd_engine._prefix_cache import Lease, PrefixCache, TokenIds
from kogd_engine._sampling import Choice

# Pages are reserved this far ahead, so that a short answer does not evict for a long `max_tokens`.
PASSES_PER_ADVANCE = 256


class Generation:
    """An iterator of token ids, made by `Engine.generate`. Work begins at the first `next`; `close` cancels it."""

    def __init__(self, run: "Run") -> None:
        # The state lives apart from this handle, so that dropping the handle ends the work at once.
        self._run = run
        self._tokens = run.tokens()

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
        with working_on(self._run.model.device):
            return next(self._tokens)

    def close(self) -> None:
        with working_on(self._run.model.device):
            self._tokens.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Run:
    """One request on its way through a back end."""

    def __init__(
        self,
        model: Model,
        backend: Backend,
        cache: PrefixCache,
        *,
        prompt: TokenIds,
        max_tokens: int,
        choice: Choice,
        user: str,
        cancelled: Callable[[], bool],
    ) -> None:
        self.model, self._backend, self._cache = model, backend, cache
        self._choice, self._user, self._cancelled = choice, user, cancelled
        self._ids = np.concatenate([prompt, np.zeros(max_tokens, dtype=np.int32)])
        self._known = len(prompt)  # how many of the ids there are so far
        self._written = 0  # how many of those have their keys and values in the cache
        self.cached_tokens = 0
        self.finish_reason: Literal["stop", "length", "cancelled"] = "cancelled"

    def tokens(self) -> Generator[int, None, None]:
        # The prompt's last token is always fed again: the cache keeps no logits.
        lease = self._cache.resume(self._user, self._ids[: self._known - 1])
        self._written = self.cached_tokens = lease.cached_tokens
        try:
            if self._prefill(lease):
                yield from self._decode(lease)
        finally:
            self._cache.commit(lease, self._ids[: self._written])

    def _prefill(self, lease: Lease) -> bool:
        """Feeds all but the last chunk, which goes with the first pass if there is one. False if cancelled."""
        chunk_tokens = self._backend.chunk_tokens
        left_for_decode = chunk_tokens if self._known < len(self._ids) else 0
        while not self._cancelled():
            if self._known - self._written <= left_for_decode:
                return True
            end = min(self._written + chunk_tokens, self._known)
            for _ in self._backend.advance([self._row(lease, end, passes=0)], 0):
                pass
            self._written = end
        return False

    def _decode(self, lease: Lease) -> Generator[int, None, None]:
        while passes := min(len(self._ids) - self._known, PASSES_PER_ADVANCE):
            with contextlib.closing(self._backend.advance([self._row(lease, self._known, passes)], passes)) as advance:
                for ((token,),), _ in advance:
                    self._written = self._known
                    if token in self._choice.stop_ids:
                        self.finish_reason = "stop"
                        return
                    self._ids[self._known] = token
                    self._known += 1
                    yield token
                    if self._cancelled():
                        return
        self.finish_reason = "length"

    def _row(self, lease: Lease, end: int, passes: int) -> Row:
        self._cache.reserve(lease, end + max(passes - 1, 0))
        return Row(self._ids[self._written : end], self._written, lease.pages, self._choice)
