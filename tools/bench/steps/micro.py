"""Runs the Criterion benchmarks, and collects their medians."""

import json
import os
import shutil
import subprocess
from typing import Any

from tools.harness.measuring import describe_machine
from tools.harness.paths import ROOT, WORK

BENCHMARKS = ["queue", "rows", "codecs"]


def run_micro() -> dict[str, Any]:
    folder = WORK / "criterion"
    shutil.rmtree(folder, ignore_errors=True)
    command = ["cargo", "bench", "--workspace", "--locked", *(f"--bench={name}" for name in BENCHMARKS)]
    brief = ["--warm-up-time=0.5", "--measurement-time=2", "--sample-size=10"]
    subprocess.run(
        [*command, "--", *brief], cwd=ROOT, env=os.environ | {"CRITERION_HOME": str(folder)}, check=True
    )

    seconds: dict[str, dict[str, float]] = {}
    for path in sorted(folder.glob("*/*/new/benchmark.json"), key=os.path.getmtime):
        name = json.loads(path.read_text())
        nanoseconds = json.loads(path.with_name("estimates.json").read_text())["median"]["point_estimate"]
        seconds.setdefault(name["group_id"], {})[name["function_id"]] = nanoseconds / 1e9
    return {"machine": describe_machine(), "seconds": seconds}
