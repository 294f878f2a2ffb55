"""Shortens the busy wait of PyTorch's CPU threads. It takes effect only if it is imported before torch.

After each operation, GNU OpenMP's threads spin for milliseconds by default. Beside other busy processes they so use up
their time slices, and every operation then waits for the one thread that is off its core. Sleeping at once would cost
an idle machine a wake-up for each operation, so they spin just long enough to bridge the gap between two.
"""

import os

if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
