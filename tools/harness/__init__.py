"""What the suites and benchmarks share."""
