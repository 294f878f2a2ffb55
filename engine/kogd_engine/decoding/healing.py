"""Token healing: a small state machine that says which ids may begin the output."""

from collections.abc import Sequence

import numpy as np
import torch

from kogd_engine.core import HealingState
from kogd_engine.errors import EngineError
from kogd_engine.validation import checked_ids
from kogd_kernels.layout import HEALING_FORBIDDEN, HEALING_FREE

MAX_HEALING_STATES = 64


def healing_table(states: Sequence[HealingState], vocabulary_size: int, id_limit: int) -> torch.Tensor:
    """The states in the form that `kogd_kernels.layout` describes, on the CPU."""
    if len(states) > MAX_HEALING_STATES:
        raise EngineError(f"Healing has {len(states)} states, and the limit is {MAX_HEALING_STATES}. Cut back less.")
    table = np.full((len(states), vocabulary_size), HEALING_FORBIDDEN, dtype=np.uint8)
    for entries, state in zip(table, states, strict=True):
        if not len(state.finishing_ids) and not state.steps:
            raise EngineError("A healing state allows no token. Leave out the steps that lead to it.")
        entries[checked_ids(state.finishing_ids, id_limit, "Healing ids")] = HEALING_FREE
        next_states = checked_ids(list(state.steps.values()), len(states), "Healing's next states")
        entries[checked_ids(list(state.steps), id_limit, "Healing ids")] = next_states
    return torch.from_numpy(table)
