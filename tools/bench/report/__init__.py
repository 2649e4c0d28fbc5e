"""Writes results.json into docs/performance.md."""
