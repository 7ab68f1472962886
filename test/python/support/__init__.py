"""References and programs that the tests and the benchmarks share."""
