"""Tests `jitney loadtest` as a process, on a real clock and in a real browser."""
