"""The GPU architectures that the monokernel is compiled for. Their instructions are in cuda/arch/."""

from typing import NamedTuple


class GpuArchitecture(NamedTuple):
    target: str  # for NVRTC
    shared_bytes: int  # the most that one block may have
    block_threads: int
    consumer_registers: int  # of each thread, once the producer's warpgroup has given up all but its own
    producer_registers: int


SM_90 = GpuArchitecture("sm_90a", 227 * 1024, block_threads=384, consumer_registers=224, producer_registers=56)
ARCHITECTURES = {(9, 0): SM_90}  # by compute capability
