"""Benchmarks of how good the answers are. They need trained weights."""
