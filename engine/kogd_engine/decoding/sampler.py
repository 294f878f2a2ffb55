"""What sampling and token healing have in common on every core, whichever library holds the logits."""

import abc
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Generic, TypeVar, cast

import numpy as np
import numpy.typing as npt

from kogd_engine.core import HealingState
from kogd_engine.decoding.penalties import Penalties
from kogd_engine.errors import EngineError
from kogd_engine.validation import checked_count, checked_ids, checked_number
from kogd_kernels.layout import HEALING_FORBIDDEN, HEALING_FREE, MAX_STOP_IDS

Array = TypeVar("Array")  # a PyTorch tensor or a NumPy array

MAX_HEALING_STATES = 64
_WORD_MASK = 0xFFFFFFFF
_MIN_TEMPERATURE = 1e-4  # below it, the noise would vanish in float32, or the scores would overflow
_MAX_TEMPERATURE = 10**6  # already uniform; past float32's range, forbidden ids would score NaN
_MIN_TOP_P = 1e-7  # the likeliest token alone has more probability, and float32 could round less to zero


@dataclass(frozen=True)
class SamplingParams:
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0
    min_p: float = 0.0

    def __post_init__(self) -> None:
        checked_number(self.temperature, 0, _MAX_TEMPERATURE, "The temperature")
        checked_number(self.min_p, 0, 1, "min_p")
        checked_count(self.top_k, 0, "top_k")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise EngineError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")
        if not isinstance(self.seed, Integral):
            raise EngineError(f"The seed must be a whole number, not {self.seed!r}.")

    @property
    def greedy(self) -> bool:
        return self.temperature < _MIN_TEMPERATURE or self.top_k == 1 or self.top_p < _MIN_TOP_P

    @property
    def min_score(self) -> float:
        """How far below the best token's, after the temperature, `min_p` lets a logit be."""
        return math.log(self.min_p) if self.min_p else -math.inf

    @property
    def seed_word(self) -> int:
        high, low = divmod(int(self.seed), 2**32)
        return int(_scramble(_scramble(high & _WORD_MASK) ^ low))


@dataclass
class BaseSampler(abc.ABC, Generic[Array]):
    """Samples one sequence's tokens, and tracks its progress through token healing and forced ids."""

    params: SamplingParams
    id_limit: int
    stop_ids: frozenset[int] = frozenset()
    healing: npt.NDArray[np.uint8] | None = None  # see `healing_entries`
    healing_state: int = HEALING_FREE
    forced_ids: Sequence[int] = ()  # replace the sampled ids; for replays and checks
    penalties: Penalties | None = None

    def __post_init__(self) -> None:
        if len(self.stop_ids) > MAX_STOP_IDS:
            raise EngineError(f"There are {len(self.stop_ids)} stop ids, and the limit is {MAX_STOP_IDS}.")

    @property
    def is_healing(self) -> bool:
        return self.healing is not None and self.healing_state != HEALING_FREE

    @property
    def healing_row(self) -> npt.NDArray[np.uint8] | None:
        """The healing table's entries for the next token, if it is constrained."""
        return self.healing[self.healing_state] if self.healing is not None and self.is_healing else None

    @property
    def needs_host(self) -> bool:
        """Whether the monokernel cannot sample for it, having neither penalties nor min-p."""
        return self.penalties is not None or (self.params.min_p > 0 and not self.params.greedy)

    @abc.abstractmethod
    def sample(self, logits: Array, position: int) -> int:
        """The token after `position`, among the ids that healing and `id_limit` allow."""

    @abc.abstractmethod
    def array_like(self, logits: Array, values: npt.NDArray[Any]) -> Array:
        """`values` in the library and on the device that hold `logits`."""

    def choose(self, logits: Array, position: int, drafts_before: Sequence[int] = ()) -> int:
        """As `sample` after the penalties, unless an id is forced."""
        if self.penalties is not None:
            penalties = functools.reduce(Penalties.after, drafts_before, self.penalties)
            logits = penalties.applied_to(logits, functools.partial(self.array_like, logits))
        healed = self
        if drafts_before and self.is_healing:
            healed = replace(self, healing_state=self._healing_states(drafts_before)[-1])
        token, index = healed.sample(logits, position), len(drafts_before)
        return self.forced_ids[index] if index < len(self.forced_ids) else token

    def allowed_drafts(self, drafts: list[int]) -> list[int]:
        """Those before the first that healing forbids."""
        return drafts[: len(self._healing_states(drafts))] if self.is_healing else drafts

    def _healing_states(self, tokens: Sequence[int]) -> list[int]:
        """The state after each token, up to the first that is forbidden."""
        assert self.healing is not None
        states, state = [], self.healing_state
        for token in tokens:
            if state != HEALING_FREE and (state := int(self.healing[state, token])) == HEALING_FORBIDDEN:
                break
            states.append(state)
        return states

    def verify(self, logits: Array, position: int, drafts: Sequence[int]) -> list[int]:
        """Returns the accepted draft tokens and one more token, or fewer if one is a stop id.

        `logits` has a row for the token at `position`, and one for each draft token. Each row is sampled exactly as it
        would be in a pass of its own, so speculative decoding does not change the output.
        """
        tokens = []
        for index, draft in enumerate([*drafts, None]):
            tokens.append(self.choose(cast(Any, logits)[index], position + index, drafts[:index]))
            if tokens[-1] != draft or draft in self.stop_ids:
                break
        return tokens

    def accept(self, token: int) -> None:
        self.forced_ids = self.forced_ids[1:]
        if self.penalties is not None:
            self.penalties = self.penalties.after(token)
        if self.healing is not None and self.is_healing:
            # A forbidden id can only have been forced, and it ends healing too.
            self.healing_state = min(int(self.healing[self.healing_state, token]), HEALING_FREE)


def healing_entries(states: Sequence[HealingState], vocabulary_size: int, id_limit: int) -> npt.NDArray[np.uint8]:
    """Token healing's state machine, as the table that `kogd_kernels.layout` describes."""
    if len(states) > MAX_HEALING_STATES:
        raise EngineError(f"Healing has {len(states)} states, and the limit is {MAX_HEALING_STATES}. Cut back less.")
    table = np.full((len(states), vocabulary_size), HEALING_FORBIDDEN, dtype=np.uint8)
    for entries, state in zip(table, states, strict=True):
        if not len(state.finishing_ids) and not state.steps:
            raise EngineError("A healing state allows no token. Leave out the steps that lead to it.")
        entries[checked_ids(state.finishing_ids, id_limit, "Healing ids")] = HEALING_FREE
        if state.steps:
            next_states = checked_ids(list(state.steps.values()), len(states), "Healing's next states")
            entries[checked_ids(list(state.steps), id_limit, "Healing ids")] = next_states
    return table


def noise_bits(ids: Array, seed_word: int, position: int) -> Array:
    """23 random bits for each of the 64-bit `ids`.

    They depend on seed, position and id alone, so a sequence that pauses and resumes draws the same tokens.
    """
    key = _scramble(seed_word ^ _scramble(position))
    return cast(Array, _scramble(_scramble(ids) ^ key) >> 9)


def _scramble(words: Any) -> Any:
    """A bijective 32-bit integer hash. The multiplier is small enough for products to fit a signed 64-bit tensor."""
    for _ in range(2):
        words = ((words >> 16) ^ words) * 0x45D9F3B & _WORD_MASK
    return (words >> 16) ^ words
