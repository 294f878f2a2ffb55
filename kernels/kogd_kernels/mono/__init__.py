"""The monokernel, a persistent kernel that runs the whole decode loop: its sources, compiler and host side."""
