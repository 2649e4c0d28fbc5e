"""Everything that tests or measures Jitney from outside. `tools/run` lists the commands."""

import os

# This runs before any library is imported, and every program that a tool starts inherits it.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
