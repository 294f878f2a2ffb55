"""The compiled monokernel, loaded on a GPU."""

import ctypes
from typing import Protocol

import torch
from cuda.bindings import driver

from kogd_kernels.mono.compiler import checked, compile_monokernel
from kogd_kernels.mono.interface import Specialisation

# One rank's `Launch`, or those of all the ranks that share the grid.
Arguments = ctypes.Structure | ctypes.Array[ctypes.Structure]


class KernelModule(Protocol):
    specialisation: Specialisation
    exchange_bytes: int
    peer_bytes: int

    def launch(self, arguments: Arguments) -> None:
        """Returns at once; the kernel runs after the work that is already queued."""

    def is_running(self) -> bool: ...


class CudaModule:
    def __init__(self, specialisation: Specialisation) -> None:
        """Loads the kernel on the current device."""
        self.specialisation = specialisation
        torch.cuda.synchronize()  # makes PyTorch's context current for the driver
        module = checked(driver.cuModuleLoadData(compile_monokernel(specialisation)))
        self._function = checked(driver.cuModuleGetFunction(module, b"decode"))
        shared_limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(self._function, shared_limit, specialisation.arch.shared_bytes))
        sizes = (ctypes.c_uint64 * 2)()
        sizes_on_device = checked(driver.cuModuleGetGlobal(module, b"buffer_bytes"))
        checked(driver.cuMemcpyDtoH(ctypes.addressof(sizes), *sizes_on_device))
        self.exchange_bytes, self.peer_bytes = sizes

    def launch(self, arguments: Arguments) -> None:
        self._stream, arch = torch.cuda.current_stream(), self.specialisation.arch
        pointers = (ctypes.c_void_p * 1)(ctypes.addressof(arguments))
        layout = (self.specialisation.grid_blocks, 1, 1, arch.block_threads, 1, 1, arch.shared_bytes)
        # Blocks wait for each other, so they must all be resident at once, or not start.
        launch = driver.cuLaunchCooperativeKernel
        checked(launch(self._function, *layout, self._stream.cuda_stream, ctypes.addressof(pointers)))

    def is_running(self) -> bool:
        return not self._stream.query()
