"""The process that holds a model, and so all GPU state. It serves requests through an `EngineCore`."""

import kogd_engine  # noqa: F401, since it sets up the CPU's threads, which must happen before anything imports torch
