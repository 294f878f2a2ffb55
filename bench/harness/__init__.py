"""What the benchmarks and the tests share: random models, private daemons and scripted clients."""


class BenchmarkError(Exception):
    """The benchmark cannot go on, or did not measure what it claims to. The message is one line."""
