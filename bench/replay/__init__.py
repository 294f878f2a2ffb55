"""The parts of latency.py: real processes on random weights, made to say real code."""


class ReplayError(Exception):
    """The run cannot go on, or is not what it claims to be. The message is one line."""
