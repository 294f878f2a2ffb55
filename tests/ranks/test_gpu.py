"""Two processes on one card, through the real engine. They take turns on it, so this shows nothing about speed."""

import contextlib
import random
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as distributed

from bench.harness.random_model import over_ranks, random_model, shard_model
from kogd_comm.collectives import Group
from kogd_engine import Engine
from kogd_engine.backends.selection import BackendRequest
from kogd_engine.backends.torch.backend import plain_logits, with_own_cache
from kogd_engine.diagnostics import kernel_check
from kogd_engine.diagnostics.kernel_check import check_backend
from tests.kernels.machines import named_config, skip_unless_hopper
from tests.ranks.processes import ranks

pytestmark = pytest.mark.gpu

DEVICE = torch.device("cuda", 0)
IDS = np.random.default_rng(0).integers(4096, size=150, dtype=np.int32)
CONFIGS = {
    "dense": named_config("Qwen2.5-Coder-1.5B", layers=2, vocabulary_size=4096),
    "lanes": named_config("laneformer-2b-it", layers=3, vocabulary_size=4096, windowed_layers=frozenset({0})),
}


@contextlib.contextmanager
def engine_of(group, name):
    """With the whole model. Few prefill sizes keep the start short."""
    whole = random_model(CONFIGS[name], DEVICE, torch.bfloat16, pages=16)
    with (
        mock.patch("kogd_engine.backends.graph.backend.PREFILL_TOKEN_COUNTS", (64,)),
        over_ranks(Path(), shard_model(whole, group.rank, 2, group), BackendRequest(stall_timeout_s=20)) as core,
    ):
        yield core and Engine(core), whole


def follow_late(group, name):
    """Each of its launches is late by up to several of the card's turns, or on time."""
    from kogd_kernels.mono.decoder import MonoDecoder

    start, delays = MonoDecoder.start, random.Random(0)

    def start_late(*arguments):
        time.sleep(delays.choice([0, delays.uniform(0, 0.05)]))
        start(*arguments)

    with mock.patch.object(MonoDecoder, "start", start_late), engine_of(group, name):
        pass


def follow_with_wrong_sums(group, name):
    from kogd_kernels.mono.self_test import SelfTest

    finish = SelfTest.finish

    def finish_wrongly(test):
        sums, token = finish(test)
        return sums + 1, token

    with mock.patch.object(SelfTest, "finish", finish_wrongly), engine_of(group, name):
        pass


def assert_right(engine, whole):
    """Against the model in one piece, and then by the kernel check."""
    in_float32 = with_own_cache(whole, 1, torch.float32)
    for prompt, options in ((IDS[:100], {}), (IDS[:70], {}), (np.tile(IDS[:9], 5), {"draft": True})):
        with engine.generate(prompt, 200, **options) as generation:  # closed early, so rank 0 must end the launch
            tokens = [next(generation) for _ in range(6)]
        logits = plain_logits(in_float32, np.array([*prompt, *tokens[:-1]], dtype=np.int32))[len(prompt) - 1 :]
        shortfalls = (logits.max(dim=1).values - logits[range(6), tokens]) / logits.std(dim=1)
        assert shortfalls.max() < 4 * kernel_check.TOLERANCE, shortfalls
    verdict = check_backend(engine._core, IDS.tolist(), 12)
    assert verdict.passed, verdict


@pytest.mark.parametrize("name", CONFIGS)
def test_mono_over_two_processes_of_which_one_is_late(name):
    skip_unless_hopper()
    with ranks(2, follow_late, name) as (group, _), engine_of(group, name) as (engine, whole):
        assert engine.backend == "mono", engine.backend_reason
        assert_right(engine, whole)


def test_a_failed_self_test_leaves_it_to_graph():
    skip_unless_hopper()
    with ranks(2, follow_with_wrong_sums, "dense") as (group, _), engine_of(group, "dense") as (engine, whole):
        assert engine.backend == "graph" and "self-test on rank 1 (its sums differ)" in engine.backend_reason
        assert_right(engine, whole)


def test_nccl_is_taken_and_can_be_captured(monkeypatch):
    """With one rank, which is all that one card allows."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=lo")
    group = Group.join(distributed.HashStore(), 0, 1)
    group.use_device(DEVICE)
    assert group._nccl is not None
    numbers, graph = torch.ones(2, 8, device=DEVICE), torch.cuda.CUDAGraph()
    group.gather(numbers)
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        pending = group.sum_later(2 * numbers)
        gathered = group.gather(pending.wait())
    numbers.fill_(3)
    graph.replay()
    assert gathered.tolist() == [[6] * 8] * 2
    graph.reset()  # NCCL waits for the graphs that hold its work
    group._nccl.shutdown()
