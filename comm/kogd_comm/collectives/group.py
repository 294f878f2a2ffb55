"""A tensor-parallel process group: gloo carries its messages and CPU tensors, and NCCL its GPU tensors."""

from __future__ import annotations  # a torch that was built without `distributed` must still serve as a lone rank

import contextlib
import hmac
import os
import secrets
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as distributed

from kogd_comm.collectives.plain_data import decode, encode

Message = TypeVar("Message")

_NEVER = timedelta(days=10_000)  # torch has no infinite timeout
_CONNECTION_TIMEOUT = timedelta(minutes=1)
_PROOF_TAG = 0
_LENGTH = struct.Struct("<Q")
_ONE_STEP_BYTES = 2**17  # up to here, sending each rank a whole copy is faster than a ring
_FRAME_BYTES = 8192  # a message that fits, as most do, crosses in one step


class RankLostError(Exception):
    """Another rank has ended, or cannot be reached. The group is of no more use."""


class RankLateError(RankLostError):
    """Another rank has missed the deadline."""


@dataclass(frozen=True)
class PendingSum:
    tensor: torch.Tensor
    _finish: Callable[[], object] = lambda: None

    def wait(self) -> torch.Tensor:
        self._finish()
        return self.tensor


class Group:
    """`Group()` is a lone rank, which needs no process group. All ranks must make the same calls in the same order."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self.deadline_s: float | None = None  # for each wait of the host; None while ranks load, each at its own pace
        self._store: distributed.Store | None = None
        self._gloo: Any = None
        self._nccl: Any = None

    @classmethod
    def join(cls, store: distributed.Store, rank: int, size: int) -> Self:
        """Returns once every other rank has joined, and has proved that it can read `store`.

        It sets no global state, so a process may be in several groups.
        """
        group = cls()
        group.rank, group.size, group._store = rank, size, store
        with _losing_ranks(cause="the ranks cannot connect to each other"):
            if rank == 0:
                store.set("secret", secrets.token_hex(32))
            gloo = distributed.ProcessGroupGloo(distributed.PrefixStore("gloo", store), rank, size, _CONNECTION_TIMEOUT)
            _authenticate_peers(gloo, store.get("secret"), rank, size)
        gloo._set_default_timeout(_NEVER)
        group._gloo = gloo
        return group

    def leave(self) -> None:
        """Ends gloo's threads, after the last call. One that still frees a tensor as Python ends aborts the process."""
        self._gloo = None

    def use_device(self, device: torch.device) -> None:
        """Hands GPU tensors to NCCL, if each rank has a GPU of its own. NCCL refuses ranks that share one."""
        if self._store is None or self._nccl is not None:
            return
        cards = self.collect(str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None)
        if None in cards or len(set(cards)) < self.size or not distributed.is_nccl_available():
            return
        os.environ.setdefault("NCCL_RAS_ENABLE", "0")  # a diagnostic service that listens on a port of its own
        options = distributed.ProcessGroupNCCL.Options()
        with torch.cuda.device(device), _losing_ranks(cause="NCCL cannot connect the ranks"):
            store = distributed.PrefixStore("nccl", self._store)
            self._nccl = distributed.ProcessGroupNCCL(store, self.rank, self.size, options)
            self.sum(torch.zeros(1, device=device)).item()  # NCCL connects on first use, which a capture must not be

    @property
    def can_be_captured(self) -> bool:
        """Whether a CUDA graph can hold `sum`, `sum_later` and `gather`. gloo takes GPU tensors through the host."""
        return self.size == 1 or self._nccl is not None

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """All-reduce, in place, of a contiguous tensor. Every rank gets the same bits."""
        return self.sum_later(tensor).wait()

    def sum_later(self, tensor: torch.Tensor) -> PendingSum:
        """Starts `sum`. The tensor must be left alone until `wait`."""
        if self._gloo is None:
            return PendingSum(tensor)
        assert tensor.is_contiguous()
        if self.size > 2 and _is_small(tensor):
            everyones = self._send_to_all(tensor)
            return PendingSum(tensor, lambda: tensor.copy_(everyones().sum(dim=0)))
        work = self._carrier(tensor).allreduce([tensor])
        return PendingSum(tensor, lambda: self._finish(work, tensor))

    def gather(self, tensor: torch.Tensor) -> torch.Tensor:
        """All-gather of tensors of one shape, concatenated along the last dimension."""
        if self._gloo is None:
            return tensor
        if _is_small(tensor):
            return torch.cat(self._send_to_all(tensor)().unbind(), dim=-1)
        parts = [tensor.new_empty(tensor.shape) for _ in range(self.size)]
        self._finish(self._carrier(tensor).allgather([parts], [tensor.contiguous()]), tensor)
        return torch.cat(parts, dim=-1)

    def broadcast(self, message: Message, source: int = 0) -> Message:
        """Broadcasts rank `source`'s message, of plain data. What the other ranks pass is ignored."""
        if self._gloo is None:
            return message
        body = encode(message) if self.rank == source else b""
        content = bytearray((_LENGTH.pack(len(body)) + body).ljust(_FRAME_BYTES, b"\0"))
        head, rest = content[:_FRAME_BYTES], content[_FRAME_BYTES:]
        self._spread(head, source)
        if (excess := _LENGTH.size + _LENGTH.unpack_from(head)[0] - _FRAME_BYTES) > 0:
            rest = rest or bytearray(excess)
            self._spread(rest, source)
        return message if self.rank == source else decode((head + rest)[_LENGTH.size :])

    def collect(self, message: Message) -> list[Message]:
        """All-gather of plain data. It is meant for start-up, and is not fast."""
        return [self.broadcast(message, source) for source in range(self.size)]

    def _send_to_all(self, tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
        """An all-gather in one step, unlike gloo's rings. Calling the result waits, and gives the stacked tensors."""
        copies = tensor.expand(self.size, *tensor.shape).contiguous()
        received = torch.empty_like(copies)
        work = self._gloo.alltoall_base(received, copies, [], [])

        def everyones() -> torch.Tensor:
            _wait(work, self.deadline_s)
            return received

        return everyones

    def _carrier(self, tensor: torch.Tensor) -> Any:
        return self._nccl if tensor.is_cuda and self._nccl is not None else self._gloo

    def _finish(self, work: Any, tensor: torch.Tensor) -> None:
        if self._carrier(tensor) is self._nccl:
            work.wait()  # the stream waits, not the host, so it is for the host's supervisor to notice a hang
        else:
            _wait(work, self.deadline_s)

    def _spread(self, content: bytearray, source: int) -> None:
        _wait(self._gloo.broadcast(torch.frombuffer(content, dtype=torch.uint8), source), self.deadline_s)


def _authenticate_peers(gloo: Any, secret: bytes, rank: int, size: int) -> None:
    """gloo keeps one TCP connection for each pair of ranks, and takes the first caller that names the pair's number.

    So every connection must carry a proof of its own, which a collective, relayed by other ranks, would not ensure.
    A proof names its sender and its receiver, so it is of no use when sent back or passed on, and the secret is new
    for each group. gloo never reconnects, so whoever passes stays the peer.
    """

    def proof(sender: int, receiver: int) -> bytearray:
        return bytearray(hmac.digest(secret, f"{sender} to {receiver}".encode(), "sha256"))

    heard = {peer: bytearray(len(proof(peer, rank))) for peer in range(size) if peer != rank}
    transfers = []
    for peer, content in heard.items():
        transfers.append(gloo.recv([torch.frombuffer(content, dtype=torch.uint8)], peer, _PROOF_TAG))
        transfers.append(gloo.send([torch.frombuffer(proof(rank, peer), dtype=torch.uint8)], peer, _PROOF_TAG))
    for transfer in transfers:
        transfer.wait(_CONNECTION_TIMEOUT)
    for peer, content in heard.items():
        if not hmac.compare_digest(content, proof(peer, rank)):
            raise RankLostError(f"the process that connected as rank {peer} does not hold the group's secret")


def _is_small(tensor: torch.Tensor) -> bool:
    return not tensor.is_cuda and tensor.nbytes <= _ONE_STEP_BYTES


def _wait(work: Any, deadline_s: float | None) -> None:
    with _losing_ranks(deadline_s):
        work.wait(_NEVER if deadline_s is None else timedelta(seconds=deadline_s))


@contextlib.contextmanager
def _losing_ranks(deadline_s: float | None = None, cause: str = "a rank has ended") -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if deadline_s is not None and "timed out" in str(error).lower():
            raise RankLateError(f"a rank gave no answer for {deadline_s:g} s") from error
        raise RankLostError(cause) from error
