"""Triton kernels for prefill, and for decode where the monokernel cannot run."""
