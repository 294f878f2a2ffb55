"""Ranks, as threads joined by gloo, stay in step whatever their logits and however rank 0 ends."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kogd_comm.collectives import Group
from kogd_engine.backends.contract import Row, never
from kogd_engine.backends.host_loop import advance_on_host
from kogd_engine.decoding.sampling import Sampler, SamplingParams


class Disagreeing:
    """Each rank's logits favour its own number, and each step needs both ranks."""

    max_rows = 8

    def __init__(self, group):
        self.group, self.fed = group, []

    def step(self, segments):
        self.fed += segments[0].ids.tolist()
        self.group.sum(torch.zeros(1))
        return torch.eye(2)[[self.group.rank]]

    def commit(self, counts):
        assert counts == [1]


@pytest.mark.parametrize(("ending", "passes"), [("budget", 5), ("asked", 1), ("closed", 2)])
def test_followers_take_the_tokens_and_the_end_of_rank_zero(monkeypatch, ending, passes):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()

    def serve(rank):
        group = Group.join(store, rank, 2)
        group.deadline_s = 60
        stepper, row = Disagreeing(group), Row(np.array([1], dtype=np.int32), 0, [0], Sampler(SamplingParams(), 2))
        advance = advance_on_host(stepper, group, [row], 5, never if rank else lambda: ending == "asked")
        taken = [next(advance), next(advance)] if ending == "closed" and not rank else list(advance)
        advance.close()
        return [done.tokens for done in taken], stepper.fed, group.broadcast(f"the next call, on rank {rank}")

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(serve, range(2)))
    assert results == [([[[0]]] * passes, [1] + [0] * (passes - 1), "the next call, on rank 0")] * 2
