"""Groups and their rendezvous. The ranks here are threads."""

import contextlib
import dataclasses
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as distributed

from kogd_comm.collectives import Group, NoPeerMemoryError, RankLostError, rendezvous, share_memory
from kogd_comm.collectives.plain_data import decode, encode
from kogd_engine.decoding.sampling import SamplingParams
from tests.daemon.harness import eventually


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ThreadPoolExecutor(2) as pool:
        yield pool


def pair(pool, store):
    follower = pool.submit(rendezvous.join_group, store, 1, 2)
    return rendezvous.create_group(store, 2), follower.result()


def test_messages_of_any_length_arrive(pool):
    leader, follower = pair(pool, distributed.HashStore())
    for length in (0, *range(8160, 8180), 300_000):  # round the end of the first frame
        message = np.random.default_rng(length).bytes(length)
        heard = pool.submit(follower.broadcast, None)
        leader.broadcast(message)
        assert heard.result() == message


@pytest.mark.parametrize("columns", [3, 40_000], ids=["in one step", "round a ring"])
def test_sums_and_gathers(monkeypatch, columns):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store, parts = distributed.HashStore(), torch.randn(3, 2, columns, generator=torch.Generator().manual_seed(0))

    def work(rank):
        group = Group.join(store, rank, 3)
        pending = group.sum_later(parts[rank].clone())
        return group.gather(parts[rank]), group.sum(2 * parts[rank]), pending.wait(), group

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(work, range(3)))
    for gathered, doubled, total, _ in results:
        assert torch.equal(gathered, torch.cat(list(parts), dim=1)) and torch.equal(total, results[0][2])
        torch.testing.assert_close((total, doubled), (parts.sum(0), 2 * parts.sum(0)))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the threads' names in /proc")
def test_leaving_ends_the_threads_of_gloo(pool):
    def threads():
        with contextlib.suppress(OSError):  # one has just ended
            return {path for path in Path("/proc/self/task").glob("*/comm") if "gloo_runloop" in path.read_text()}
        return threads()

    before, groups = threads(), pair(pool, distributed.HashStore())
    assert list(pool.map(lambda group: group.broadcast(group.rank), groups)) == [0, 0] and threads() - before
    for group in groups:
        group.leave()
    eventually(lambda: not threads() - before)


@pytest.mark.parametrize("stranger", [0, 1, 2])
@pytest.mark.parametrize("answer", [torch.zeros_like, torch.clone], ids=["a guess", "an echo"])
def test_no_rank_joins_a_group_with_a_process_that_lacks_the_secret(monkeypatch, stranger, answer):
    """The stand-in has gloo connections to both real ranks, as if it had reached their ports first."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store, real_ranks = distributed.HashStore(), [rank for rank in range(3) if rank != stranger]
    store.set("secret", "in case rank 0 is the stand-in")
    with ThreadPoolExecutor(2) as pool:
        joins = [pool.submit(Group.join, store, rank, 3) for rank in real_ranks]
        gloo = distributed.ProcessGroupGloo(distributed.PrefixStore("gloo", store), stranger, 3, timedelta(minutes=1))
        for rank in real_ranks:
            gloo.recv([proof := torch.empty(32, dtype=torch.uint8)], rank, 0).wait()
            gloo.send([answer(proof)], rank, 0).wait()
        for join in joins:
            with pytest.raises(RankLostError, match=f"connected as rank {stranger} does not hold the group's secret"):
                join.result()


def test_only_plain_data_crosses():
    plain = [
        SamplingParams(0.5, seed=2**70),
        frozenset([1]),
        range(3),
        {"a": (b"", None, "\ud800")},
        ("range", 0, 1, 1),
    ]
    *heard, number, table = decode(encode([*plain, np.int64(3), np.eye(2, 3, dtype=np.uint8).T]))
    assert heard == plain and number == 3
    assert table.tolist() == [[1, 0], [0, 1], [0, 0]] and table.dtype == np.uint8 and table.flags.writeable
    foreign = dataclasses.make_dataclass("Foreign", [])()
    # Not even our own classes may be named: a pickle could call the objects that it makes of them.
    for content in (encode(foreign), *map(pickle.dumps, (os.getpid, SamplingParams(), np.zeros(1)))):
        with pytest.raises(pickle.UnpicklingError, match="not plain data"):
            decode(content)


def test_any_ranks_successor_ends_a_round_until_the_followers_are_dismissed(pool):
    store, first_is_over, second_is_over = distributed.HashStore(), threading.Event(), threading.Event()
    follower = pool.submit(rendezvous.join_group, store, 1, 2)
    rendezvous.create_group(store, 2, first_is_over.set), follower.result()
    assert not first_is_over.is_set()
    successor = pool.submit(rendezvous.join_group, store, 1, 2, second_is_over.set)
    assert first_is_over.wait(100)
    leader = rendezvous.create_group(store, 2)
    heard = pool.submit(successor.result().collect, "b")
    assert leader.collect("a") == heard.result() == ["a", "b"] and not second_is_over.is_set()
    rendezvous.create_group(store, 1)
    assert second_is_over.wait(100)

    waiting = pool.submit(rendezvous.join_group, store, 1, 2)
    rendezvous.dismiss(store)
    with pytest.raises(rendezvous.DismissedError):
        waiting.result()


def test_a_rank_that_never_arrives_is_named_and_the_next_round_goes_on(pool, monkeypatch):
    store = distributed.HashStore()
    with monkeypatch.context() as patch, pytest.raises(RankLostError, match="rank 1, 2 did not arrive"):
        patch.setattr(rendezvous, "_ARRIVAL_TIMEOUT", timedelta(milliseconds=10))
        rendezvous.create_group(store, 3)
    assert [group.rank for group in pair(pool, store)] == [0, 1]


def test_ranks_on_two_hosts_get_no_peer_memory(pool, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: str(threading.get_ident()))
    leader, follower = pair(pool, distributed.HashStore())
    theirs = pool.submit(share_memory, follower, 8, None)
    with pytest.raises(NoPeerMemoryError, match="several hosts"):
        share_memory(leader, 8, None)
    assert isinstance(theirs.exception(), NoPeerMemoryError)
