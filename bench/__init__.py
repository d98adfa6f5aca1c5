"""Benchmarks. Run them as modules from the root of the repository, such as `python -m bench.standin`."""
