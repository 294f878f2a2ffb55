"""With this folder on PYTHONPATH, a worker process runs `scripted_worker`, and is spared the import of torch."""

import sys

if "kogd.worker" in sys.orig_argv:
    from tests.daemon import scripted_worker

    sys.modules["kogd.worker.serving"] = scripted_worker
