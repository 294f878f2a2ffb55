"""`python -m kogd.worker.download MODEL`: fetches a model's files for the daemon. A refusal goes to stdout."""

import os
import sys

from kogd.processes import exit_with_parent
from kogd_engine import EngineError
from kogd_engine.loading.sources import fetch_description, fetch_weights

if __name__ == "__main__":
    exit_with_parent()
    try:
        fetch_weights(sys.argv[1], fetch_description(sys.argv[1]), lambda stage, done, total: None)
    except EngineError as error:
        print(error, flush=True)
        os._exit(1)  # a download's threads may still be running
