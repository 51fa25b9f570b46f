"""Benchmarks of warm against heap: `python3 -m bench`, `bench.demo` and `bench.report`."""
