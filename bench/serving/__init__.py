"""Benchmarks of a real daemon: latency, several users, overload, a slow link and speculative decoding."""
