"""Jitney against its peers. `bench/run` starts it, and docs/performance.md describes the method."""

import os

# Before anything imports onnxruntime. The servers inherit these.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    OTEL_SDK_DISABLED="true",
    OPENBLAS_NUM_THREADS="1",
)
