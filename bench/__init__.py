"""The benchmarks. Run `python bench/decode.py`, or any other from the root: `python -m bench.engine.scaling`."""
