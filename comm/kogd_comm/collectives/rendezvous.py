"""How ranks find each other: in a file on one host, or in torchrun's store across hosts.

torchrun's store outlives the ranks, so they meet in numbered rounds. Each new rank 0 opens one and ends the one before.
"""

from __future__ import annotations  # a torch that was built without `distributed` must still serve as a lone rank

import contextlib
import itertools
import os
import socket
import sys
import threading
from collections.abc import Callable
from datetime import timedelta

import psutil
import torch.distributed as distributed

from kogd_comm.collectives.group import Group, RankLostError

_ARRIVAL_TIMEOUT = timedelta(minutes=2)  # for the others to import torch
_STORE_TIMEOUT = timedelta(seconds=15)  # it is there before any rank, so silence means that it has gone
_LONGEST_WAIT = timedelta(days=20)  # the store hands its timeout to poll(), in 31 bits of milliseconds


class DismissedError(Exception):
    """The daemon has stopped, so there will be no further round."""


def local_store(path: str) -> distributed.Store:
    """Also keeps gloo's and NCCL's sockets on the loopback interface, out of other hosts' reach."""
    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": f"={loopback}"}
    return distributed.FileStore(path, -1)


def torchrun_store() -> distributed.Store:
    """Also points gloo at the interface that leads to rank 0. It would go by the host's name, often a loopback one."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    try:
        store = distributed.TCPStore(host, port, is_master=False, timeout=_STORE_TIMEOUT)
    except distributed.DistError as error:
        raise RankLostError(f"torchrun's store at {host}:{port} gives no answer") from error
    store.set_timeout(_ARRIVAL_TIMEOUT)
    if interface := _interface_towards(host, port):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return distributed.PrefixStore(f"kogd/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)


def create_group(store: distributed.Store, size: int, on_over: Callable[[], None] | None = None) -> Group:
    """Called by rank 0. Here and in `join_group`, a thread calls `on_over` once any rank has been replaced."""
    round_store, arrivals = _open_round(store), [f"arrived/{rank}" for rank in range(1, size)]
    try:
        round_store.wait(arrivals, _ARRIVAL_TIMEOUT)
    except RuntimeError as error:
        absent = ", ".join(str(rank) for rank, key in enumerate(arrivals, 1) if not round_store.check([key]))
        raise RankLostError(f"rank {absent} did not arrive within {_ARRIVAL_TIMEOUT.seconds} s") from error
    round_store.set("verdict", "go")
    return _join(round_store, 0, size, on_over)


def join_group(store: distributed.Store, rank: int, size: int, on_over: Callable[[], None] | None = None) -> Group:
    """Called by the other ranks. Waits, without a deadline, for a rank 0 to call `create_group`."""
    try:
        for number in itertools.count(max(1, store.add("round", 0))):
            round_store = _round(store, number)
            is_open = not round_store.check(["verdict"])
            round_store.set(f"arrived/{rank}", "")
            _wait_for(round_store, "verdict")
            if (verdict := round_store.get("verdict")) == b"dismissed":
                raise DismissedError
            if verdict == b"go" and is_open:
                break
            round_store.set("over", "")  # that round began with this rank's previous process, which has died
    except distributed.DistError as error:  # the store has gone with rank 0's torchrun
        raise DismissedError from error
    return _join(round_store, rank, size, on_over)


def dismiss(store: distributed.Store) -> None:
    _open_round(store).set("verdict", "dismissed")


def _round(store: distributed.Store, number: int) -> distributed.Store:
    return distributed.PrefixStore(str(number), store)


def _open_round(store: distributed.Store) -> distributed.Store:
    number = store.add("round", 1)
    for key in ("verdict", "over"):
        _round(store, number - 1).set(key, "over")
    return _round(store, number)


def _wait_for(round_store: distributed.Store, key: str) -> None:
    while not round_store.check([key]):
        with contextlib.suppress(distributed.DistStoreError):
            round_store.wait([key], _LONGEST_WAIT)


def _join(round_store: distributed.Store, rank: int, size: int, on_over: Callable[[], None] | None) -> Group:
    if on_over is not None:
        own_connection = round_store.clone()  # type: ignore[attr-defined]  # a wait blocks its whole connection
        threading.Thread(target=_watch, args=(own_connection, on_over), daemon=True).start()
    return Group.join(round_store, rank, size)


def _watch(round_store: distributed.Store, on_over: Callable[[], None]) -> None:
    """A rank that is idle, or waits in NCCL or for a host that has lost power, would not notice by itself."""
    with contextlib.suppress(distributed.DistError):
        _wait_for(round_store, "over")
    on_over()


def _interface_towards(host: str, port: int) -> str | None:
    for family, kind, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
        with socket.socket(family, kind) as probe:
            if probe.connect_ex(address) == 0:  # it only chooses a route: nothing is sent
                own = probe.getsockname()[0]
                names = (name for name, found in psutil.net_if_addrs().items() if own in (a.address for a in found))
                return next(names, None)
    return None
