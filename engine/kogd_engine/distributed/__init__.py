"""Tensor parallelism: rank 0 leads, and broadcasts its calls to the followers."""
