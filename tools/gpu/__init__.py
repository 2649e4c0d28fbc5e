"""The GPU tests and benchmark. `bench/gpu` starts them."""

import os

# Before ONNX Runtime's library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
