"""Triton's Python backend: the `triton_python_backend_utils` that a model imports, and its caller."""
