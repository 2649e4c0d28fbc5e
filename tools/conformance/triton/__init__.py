"""NVIDIA's tritonclient against the server."""
