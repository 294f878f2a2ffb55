"""GPU memory that every rank of one host can write to, by CUDA IPC."""

import ctypes
import socket
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from kogd_comm.collectives.group import Group

_HANDLE_BYTES = 64
_BLOCK_BYTES = 2**21  # IPC maps whole blocks, and the driver would put other data in the rest of one


class NoPeerMemoryError(Exception):
    """Raised on every rank, with the same reason."""


@dataclass(frozen=True)
class PeerMemory:
    own: torch.Tensor  # uint8
    addresses: list[int]  # where this process finds each rank's, its own among them


def share_memory(group: Group, size_bytes: int, device: torch.device) -> PeerMemory:
    """Zeroed on every rank before any returns. It is never freed, since a peer's kernel may still write to it."""
    if len(set(group.collect(socket.gethostname()))) > 1:
        raise NoPeerMemoryError("the ranks are on several hosts")
    from cuda.bindings import driver  # comes only with PyTorch's GPU builds

    with torch.cuda.device(device):
        torch.cuda.synchronize()  # makes PyTorch's context current for the driver
        # Not from PyTorch's allocator, whose expandable segments have no IPC handles.
        status, pointer = driver.cuMemAlloc(-(-size_bytes // _BLOCK_BYTES) * _BLOCK_BYTES)
        _agree(group, status, "allocate memory for its peers")
        layout = {"shape": (size_bytes,), "typestr": "|u1", "data": (int(pointer), False), "version": 2}
        own = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device).zero_()
        torch.cuda.synchronize()
        status, handle = driver.cuIpcGetMemHandle(pointer)
        _agree(group, status, "share its memory")
        addresses = []
        for rank, content in enumerate(group.collect(ctypes.string_at(handle.getPtr(), _HANDLE_BYTES))):
            status, address = driver.CUresult.CUDA_SUCCESS, pointer
            if rank != group.rank:
                theirs = driver.CUipcMemHandle()
                ctypes.memmove(theirs.getPtr(), content, _HANDLE_BYTES)
                flags = int(driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
                status, address = driver.cuIpcOpenMemHandle(theirs, flags)
            _agree(group, status, f"get peer access to rank {rank}'s GPU")
            addresses.append(int(address))
    return PeerMemory(own, addresses)


def _agree(group: Group, status: Any, action: str) -> None:
    for rank, failure in enumerate(group.collect(status.name if int(status) else None)):
        if failure:
            raise NoPeerMemoryError(f"rank {rank} cannot {action} ({failure})")
