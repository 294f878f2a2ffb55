"""The host's side of a launch: its arguments going in, and tokens, yields and stalls through pinned memory."""

import time
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kogd_kernels.layout import HEALING_FREE, MAX_STOP_IDS
from kogd_kernels.mono.compiler import KernelError
from kogd_kernels.mono.interface import PHASES, TENSOR_NAMES, describe_stall, launch_structure
from kogd_kernels.mono.module import Module
from kogd_kernels.transfer import upload

MAX_PASSES = 1024
_PENDING = -1
_SPINS_BETWEEN_CHECKS = 20_000  # about a millisecond


@dataclass(frozen=True)
class DecodeRow:
    token: int  # the first to be fed
    position: int
    pages: Sequence[int]
    id_limit: int
    stop_ids: Collection[int] = ()
    temperature: float = 0.0  # zero is greedy
    top_k: int = 0
    top_p: float = 1.0
    seed_word: int = 0
    healing: torch.Tensor | None = None
    healing_state: int = HEALING_FREE
    forced_ids: Sequence[int] = ()
    logits: torch.Tensor | None = None  # float32 `[passes, vocabulary]`, filled if given


class Decoder:
    def __init__(self, module: Module, tensors: Mapping[str, torch.Tensor | None], stall_timeout_s: float) -> None:
        """It keeps only the addresses of the tensors, which go by `TENSOR_NAMES`, so the caller keeps them alive."""
        kv = tensors["kv"]
        assert kv is not None
        self._module, self._device, self._stall_timeout_s = module, kv.device, stall_timeout_s
        rows, blocks = module.specialisation.rows, module.specialisation.blocks
        self._exchange = torch.empty(module.exchange_bytes, dtype=torch.uint8, device=kv.device)
        self.phase_cycles = torch.zeros(blocks, len(PHASES), dtype=torch.int64, device=kv.device)  # if profiling
        self._host_tokens = torch.empty(rows, MAX_PASSES, dtype=torch.int32, pin_memory=kv.is_cuda)
        self._host_flags = torch.zeros(2, dtype=torch.int32, pin_memory=kv.is_cuda)
        self._tokens = [row.numpy().data for row in self._host_tokens]
        self._yield, self._stall = (flag.numpy().data for flag in self._host_flags.chunk(2))
        self._arguments: Any = launch_structure(rows)(
            **{name: _address(tensors[name]) for name in TENSOR_NAMES},
            exchange=_address(self._exchange),
            phase_cycles=_address(self.phase_cycles),
            yield_flag=_address(self._host_flags[0]),
            stall=_address(self._host_flags[1]),
            stall_timeout_ns=min(int(stall_timeout_s * 1e9), 2**63),
            page_count=kv.shape[1],
        )

    def decode(self, rows: Sequence[DecodeRow], passes: int) -> Generator[list[int], None, None]:
        """Yields each pass's tokens as they arrive, until a row stops. Closing it makes the kernel yield the GPU."""
        if not 0 < passes <= MAX_PASSES:
            raise ValueError(f"a launch takes 1 to {MAX_PASSES} passes, not {passes}")
        self._arguments.passes = passes
        tables = [
            self._describe(row, target, tokens, passes)
            for row, target, tokens in zip(rows, self._arguments.rows, self._host_tokens, strict=True)
        ]
        self._host_tokens.numpy()[:, :passes] = _PENDING
        self._yield[0] = self._stall[0] = 0
        self._exchange.zero_()  # An earlier launch's tags must not pass for this one's.
        self._module.launch(self._arguments)
        try:
            for index in range(passes):
                tokens = [self._await_token(slots, index) for slots in self._tokens]
                yield tokens
                if any(token in row.stop_ids for row, token in zip(rows, tokens, strict=True)):
                    return
        finally:
            self._yield[0] = 1
            self._spin_until(lambda: not self._module.is_running())
            del tables  # The kernel has read them until now.

    def _describe(self, row: DecodeRow, target: Any, tokens: torch.Tensor, passes: int) -> list[torch.Tensor | None]:
        """Fills in one row's arguments, and gives the tensors to which they point."""
        forced_ids = row.forced_ids[:passes]
        numbers = upload(torch.tensor([*row.pages, *forced_ids], dtype=torch.int32), self._device)
        is_healing = row.healing is not None and row.healing_state != HEALING_FREE
        healing = upload(row.healing, self._device) if is_healing and row.healing is not None else None
        target.pages, target.forced_ids = numbers.data_ptr(), numbers.data_ptr() + len(row.pages) * numbers.itemsize
        target.healing, target.tokens, target.logits = _address(healing), _address(tokens), _address(row.logits)
        target.forced_count = len(forced_ids)
        target.stop_ids[:] = [*row.stop_ids, *[-1] * (MAX_STOP_IDS - len(row.stop_ids))]
        for name in ("token", "position", "healing_state", "id_limit", "temperature", "top_k", "top_p", "seed_word"):
            setattr(target, name, getattr(row, name))
        return [numbers, healing]

    def _await_token(self, slots: memoryview, index: int) -> int:
        def has_arrived() -> bool:
            for _ in range(_SPINS_BETWEEN_CHECKS):
                if slots[index] != _PENDING:
                    return True
            return not self._module.is_running()

        self._spin_until(has_arrived)
        # Read after the token: a stall is reported before any token that it spoils.
        if self._stall[0]:
            raise KernelError(f"it waited over {self._stall_timeout_s:g} s in {describe_stall(self._stall[0])}")
        if slots[index] == _PENDING:
            raise KernelError("it ended before its last token")
        return slots[index]

    def _spin_until(self, is_done: Callable[[], bool]) -> None:
        # The kernel's own deadline comes first. This one is for a GPU on which the kernel never gets to run.
        patience_s = 2 * self._stall_timeout_s + 5
        deadline = time.monotonic() + patience_s
        while not is_done():
            if time.monotonic() > deadline:
                raise KernelError(f"the GPU gave no answer in {patience_s:g} s")


def _address(tensor: torch.Tensor | None) -> int | None:
    if tensor is None:
        return None
    if not tensor.is_contiguous():
        raise ValueError("the monokernel takes contiguous tensors")
    return tensor.data_ptr()
