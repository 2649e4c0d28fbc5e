"""Runs `jitney loadtest`, and reads its results."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tools.harness.paths import JITNEY
from tools.harness.processes import Failure

# One of the `runs` in loadtest/results.schema.json.
Level = dict[str, Any]
THRESHOLD_CROSSED = 3


def loadtest(url: str, *flags: str, may_fail: bool = False) -> list[Level]:
    """The results of each level. A server that does not pass is a failure, unless `may_fail` is on."""
    with tempfile.NamedTemporaryFile() as results:
        command = [JITNEY, "loadtest", url, f"--json={results.name}", *flags]
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode and not (may_fail and ended.returncode == THRESHOLD_CROSSED):
            output = ended.stdout + ended.stderr
            raise Failure(f"`jitney loadtest {' '.join(flags)}` exited with {ended.returncode}:\n{output}")
        levels: list[Level] = json.loads(Path(results.name).read_text())["runs"]
    return levels
