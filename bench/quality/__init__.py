"""Benchmarks of how good the answers are. They need trained weights."""


class QualityError(Exception):
    """The run cannot give honest figures. The message is one line that names the cause and the cure."""
