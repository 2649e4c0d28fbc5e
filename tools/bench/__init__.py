"""Jitney against its peers. `tools/run bench` starts it, and docs/performance.md describes the method."""

import os

# This runs before numpy is imported, and the servers inherit it.
os.environ.update(OTEL_SDK_DISABLED="true", OPENBLAS_NUM_THREADS="1")
