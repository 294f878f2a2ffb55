"""Continuous batching: which sequences run in each step, and which wait or are preempted."""
