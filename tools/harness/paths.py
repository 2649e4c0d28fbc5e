"""Where things are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
ENVIRONMENTS = ROOT / ".venvs"
# The programs that come from conda-forge.
PROGRAMS = ENVIRONMENTS / "programs/bin"
# The benchmarks' models, logs and servers' files.
WORK = ROOT / "target/bench"
# `tools/run` sets this to the binary under test.
JITNEY = os.environ.get("JITNEY", "jitney")
