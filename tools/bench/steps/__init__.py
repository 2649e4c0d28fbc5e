"""The steps of the benchmark. Each adds its figures to results.json."""
