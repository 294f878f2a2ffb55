"""The monokernel: its CUDA sources, their compiler and the host side of a launch."""
