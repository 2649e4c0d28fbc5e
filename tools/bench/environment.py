"""Where things are, and a virtual environment for each peer."""

import datetime
import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
# Models, logs and the servers' files.
WORK = ROOT / "target" / "bench"
CORES = len(os.sched_getaffinity(0))
JITNEY = os.environ.get("JITNEY", "jitney")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@cache
def install(name: str, *options: str) -> Path:
    """Installs requirements/NAME.txt, and returns the environment's folder."""
    venv = ROOT / ".venvs" / f"bench-{name}"
    uv = [sys.executable, "-m", "uv", "--quiet", "--native-tls"]
    output_of(*uv, "venv", "--allow-existing", "--python", sys.executable, venv)
    requirements = BENCH / "requirements" / f"{name}.txt"
    output_of(*uv, "pip", "install", "--compile-bytecode", "--python", venv, "-r", requirements, *options)
    return venv


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    today = datetime.datetime.now(datetime.UTC).date()
    return f"{output_of(JITNEY, '--version')} on {CORES} cores of {processor}, {today}"
