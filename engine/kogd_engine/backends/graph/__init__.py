"""The `graph` back end: Triton kernels and cuBLAS, captured in CUDA graphs."""
