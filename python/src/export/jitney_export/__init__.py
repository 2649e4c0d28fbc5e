"""Exports a model from the hub to ONNX. `jitney export` runs this package in an environment of its own."""
