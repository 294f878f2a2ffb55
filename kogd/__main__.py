"""`python -m kogd`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the current folder first, where a project's own `queue.py` would shadow Python's. So nothing that is
    # not loaded yet may be imported before this.
    first = sys.path[0]
    if not sys.flags.safe_path and os.path.isdir(first) and os.path.samefile(first, "."):  # noqa: PTH112, PTH121
        del sys.path[0]

    from kogd.cli import main

    main()
