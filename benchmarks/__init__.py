"""Benchmarks. Each module runs with `python -m`, on loopback, and stops by itself."""
