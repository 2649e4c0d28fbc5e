"""The tests of `jitney export`."""
