"""The parts of `loadtest/bench.py`."""
