"""Loads each model named on the command line, and prints what happened. The hub reads its settings on import."""

import json
import sys

from kogd_engine import Engine, EngineError


def load(name):
    progress = []
    try:
        engine = Engine.load(name, progress=lambda *report: progress.append(report))
    except EngineError as error:
        return {"error": type(error).__name__, "message": str(error)}
    return {"folder": str(engine.folder), "progress": progress, "tokens": list(engine.generate([1, 2, 3], 4))}


if __name__ == "__main__":
    print(json.dumps([load(name) for name in sys.argv[1:]]))
