"""Benchmarks of the engine and its kernels alone, with no daemon."""
