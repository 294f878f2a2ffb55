"""The host's side of a launch: its arguments, and the tokens, stop flag and stall report in pinned memory."""

import time
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch

from kogd_kernels.layout import HEALING_FREE, MAX_ROWS, MAX_STOP_IDS
from kogd_kernels.mono import interface
from kogd_kernels.mono.compiler import KernelError
from kogd_kernels.mono.interface import REPORT_ENDS_LAUNCH, REPORT_ENDS_PASS, REPORT_REQUEST_SHIFT, REPORT_ROWS_SHIFT
from kogd_kernels.mono.module import KernelModule
from kogd_kernels.transfer import TableBuffer

MAX_TOKENS = 1024  # for one request in one launch
_PENDING = -1
# Linux may wake a token's readers on the core that sent it, where a spin would keep them waiting for milliseconds.
_POLL_PAUSE_S = 10e-6  # timers add some 50 microseconds
_SEQUENCE_FIELDS = ("token", "position", "state", "snapshot", "healing_state")
_SAMPLING_FIELDS = ("id_limit", "temperature", "top_k", "top_p", "seed_word")


class ProposerInputs(NamedTuple):
    history: npt.NDArray[np.int32]  # it ends with the prompt's last token
    draft_limits: bytes  # how many draft tokens pay, by batch size, trust, preference and match length
    state: Sequence[int]


@dataclass(frozen=True)
class LaunchRequest:
    token: int  # the prompt's last
    position: int
    pages: Sequence[int]
    id_limit: int
    stop_ids: Collection[int] = ()
    temperature: float = 0.0  # zero is greedy
    top_k: int = 0
    top_p: float = 1.0
    seed_word: int = 0
    healing: npt.NDArray[np.uint8] | None = None
    healing_state: int = HEALING_FREE
    forced_ids: Sequence[int] = ()
    logits: torch.Tensor | None = None  # float32 `[max_tokens, vocabulary]`; this rank's ids are filled, if it is given
    proposer: ProposerInputs | None = None
    state: int = 0  # the slot of its recurrent state
    # The uncached ids before `token`. A lone request may have any number. A batch's must fit its first pass.
    prefill_ids: Sequence[int] = ()
    snapshot: int = -1  # a slot that gets the recurrent state after `prefill_ids`, if there are any


class Peers(NamedTuple):
    """The buffers into which tensor-parallel ranks write. Each is `peer_buffer_bytes` long, and starts as zeros."""

    rank: int
    own: torch.Tensor
    addresses: Sequence[int]  # of every rank's, as this rank sees them


def peer_buffer_bytes(module: KernelModule) -> int:
    """Two halves, which launches take in turn. A peer may start first, so a half is cleared one launch ahead."""
    return 2 * module.peer_bytes


class MonoDecoder:
    def __init__(
        self,
        module: KernelModule,
        tensors: Mapping[str, torch.Tensor | None],
        stall_timeout_s: float,
        peers: Peers | None = None,
    ) -> None:
        """The tensors are keyed by `TENSOR_NAMES`. Only their addresses are kept, so the caller keeps them alive."""
        kv, specialisation = tensors["kv"], module.specialisation
        assert kv is not None
        self.specialisation = specialisation
        self._module, self._device, self._stall_timeout_s = module, kv.device, stall_timeout_s
        if peers is None:
            assert specialisation.sizes.ranks == 1 or specialisation.is_looped_back
            own = torch.zeros(peer_buffer_bytes(module), dtype=torch.uint8, device=kv.device)
            peers = Peers(0, own, [own.data_ptr()] * specialisation.sizes.ranks)
        self._peers, self._halves, self._half = peers, peers.own.chunk(2), 0
        self._has_peers = specialisation.sizes.ranks * specialisation.sizes.slices > 1
        self._exchange = torch.empty(module.exchange_bytes, dtype=torch.uint8, device=kv.device)
        # Filled if the kernel was built to profile.
        self.phase_cycles = kv.new_zeros(specialisation.blocks, len(interface.PHASES), dtype=torch.int64)
        self._host_reports = torch.empty(specialisation.rows * MAX_TOKENS, dtype=torch.int32, pin_memory=kv.is_cuda)
        self._host_flags = torch.zeros(2, dtype=torch.int32, pin_memory=kv.is_cuda)
        self._reports = self._host_reports.numpy()
        self._stop, self._stall = (flag.numpy().data for flag in self._host_flags.chunk(2))
        self._tables = TableBuffer(kv.device)
        self._logits: list[torch.Tensor | None] = []  # the kernel writes to them until it ends
        self._shared_prefill_rows = 0  # of the launch's first pass that gives a token
        self.arguments: Any = interface.launch_structure(specialisation.rows, specialisation.sizes.ranks)(
            **{name: _address(tensors.get(name)) for name in interface.TENSOR_NAMES},
            exchange=_address(self._exchange),
            phase_cycles=_address(self.phase_cycles),
            reports=_address(self._host_reports),
            stop_flag=_address(self._host_flags[0]),
            stall=_address(self._host_flags[1]),
            stall_timeout_ns=min(int(stall_timeout_s * 1e9), 2**63),
            rank=peers.rank,
            page_count=kv.shape[1],
            state_slots=0 if (states := tensors.get("states")) is None else states.shape[1],
        )

    def start(self, requests: Sequence[LaunchRequest], max_tokens: int) -> None:
        """Launches. Every rank must be given the same requests, and must then exhaust `passes` or close it."""
        if not 0 < max_tokens <= MAX_TOKENS or not 0 < len(requests) <= self.specialisation.rows:
            raise ValueError(f"a launch cannot take {len(requests)} requests of {max_tokens} tokens")
        prefill_rows = sum(len(request.prefill_ids) for request in requests)
        if len(requests) > 1 and len(requests) + prefill_rows > self.specialisation.rows:
            raise ValueError(f"a pass cannot take {len(requests)} requests and {prefill_rows} more prompt tokens")
        self._shared_prefill_rows = prefill_rows % self.specialisation.rows
        self.arguments.max_tokens, self.arguments.request_count = max_tokens, len(requests)
        self._logits = [request.logits for request in requests]
        tables = [
            (target, name, table)
            for request, target in zip(requests, self.arguments.requests, strict=False)
            for name, table in self._describe(request, target, max_tokens).items()
        ]
        for (target, name, _), address in zip(tables, self._tables.upload([each[2] for each in tables]), strict=True):
            setattr(target, name, address)
        self._reports[: len(requests) * max_tokens] = _PENDING
        self._stop[0] = self._stall[0] = 0
        self._exchange.zero_()  # An earlier launch's tags must not be mistaken for this one's.
        if self._has_peers:
            offset = self._half * self._module.peer_bytes
            self.arguments.peer_buffers[:] = [first + offset for first in self._peers.addresses]
            self._half ^= 1
            self._halves[self._half].zero_()
        self._module.launch(self.arguments)

    def passes(self, should_end: Callable[[], bool]) -> Generator[tuple[list[list[int]], int], None, None]:
        """Yields each request's new tokens and the pass's rows, as they arrive. Closing it ends the launch.

        The rows of `prefill_ids` are not counted, nor are the passes that have no others.
        """
        reports, report, index, prefill_rows = self._reports.data, 0, 0, self._shared_prefill_rows
        try:
            while not report & REPORT_ENDS_LAUNCH:
                tokens: list[list[int]] = [[] for _ in range(self.arguments.request_count)]
                report = 0
                while not report & REPORT_ENDS_PASS:
                    report = self._await_report(reports, index, should_end)
                    tokens[(report >> REPORT_REQUEST_SHIFT) % MAX_ROWS].append(report % (1 << REPORT_REQUEST_SHIFT))
                    index += 1
                yield tokens, (report >> REPORT_ROWS_SHIFT) % MAX_ROWS + 1 - prefill_rows
                prefill_rows = 0
                self._stop_if(should_end)
        finally:
            self._stop[0] = 1
            self._wait_until(lambda: not self._module.is_running())

    def _describe(self, request: LaunchRequest, target: Any, max_tokens: int) -> dict[str, npt.NDArray[Any]]:
        """Fills in the target's numbers, and returns the tables to which its other fields must point."""
        forced_ids, proposer = request.forced_ids[:max_tokens], request.proposer
        lists = {"pages": request.pages, "prefill_ids": request.prefill_ids, "forced_ids": forced_ids}
        tables: dict[str, npt.NDArray[Any]] = {name: np.array(each, dtype=np.int32) for name, each in lists.items()}
        target.prefill_count = len(request.prefill_ids)
        target.history = target.healing = None
        if proposer is not None:
            history = np.concatenate([proposer.history, np.zeros(max_tokens, dtype=np.int32)])
            tables |= {"draft_limits": np.frombuffer(proposer.draft_limits, dtype=np.uint8), "history": history}
            target.history_length, target.proposer_state[:] = len(proposer.history), proposer.state
        if request.healing is not None and request.healing_state != HEALING_FREE:
            tables["healing"] = request.healing
        target.logits, target.forced_count = _address(request.logits), len(forced_ids)
        target.stop_ids[:] = [*request.stop_ids, *[-1] * (MAX_STOP_IDS - len(request.stop_ids))]
        for name in _SEQUENCE_FIELDS + _SAMPLING_FIELDS:
            setattr(target, name, getattr(request, name))
        return tables

    def _stop_if(self, should_end: Callable[[], bool]) -> None:
        if should_end():
            self._stop[0] = 1

    def _await_report(self, reports: memoryview, index: int, should_end: Callable[[], bool]) -> int:
        def has_arrived() -> bool:
            if reports[index] != _PENDING:
                return True
            self._stop_if(should_end)  # The kernel reads the flag near a pass's end, so this one can still be the last.
            return not self._module.is_running()

        self._wait_until(has_arrived)
        # Read after the token: a stall is reported before any token that it corrupts.
        if self._stall[0]:
            location = interface.describe_stall(self._stall[0])
            raise KernelError(f"it waited over {self._stall_timeout_s:g} s in {location}")
        if reports[index] == _PENDING:
            raise KernelError("it ended before its last token")
        return reports[index]

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        # The kernel's own deadline comes first. This one is for a GPU on which the kernel never gets to run.
        timeout_s = 2 * self._stall_timeout_s + 5
        deadline = time.monotonic() + timeout_s
        while not is_done():
            if time.monotonic() > deadline:
                raise KernelError(f"the GPU gave no answer in {timeout_s:g} s")
            time.sleep(_POLL_PAUSE_S)


def _address(tensor: torch.Tensor | None) -> int | None:
    if tensor is None:
        return None
    if not tensor.is_contiguous():
        raise ValueError("the monokernel takes contiguous tensors")
    return tensor.data_ptr()
