"""The GPU tests and benchmark, which `tools/run gpu` starts."""
