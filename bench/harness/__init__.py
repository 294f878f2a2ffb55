"""What the benchmarks and the tests share: random models, private daemons and scripted clients."""


class ReplayError(Exception):
    """The run cannot go on, or is not what it claims to be. The message is one line."""
