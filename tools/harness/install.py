"""Installs the packages of pins.toml, and Debian's programs. It needs only the standard library."""

import os
import platform
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.harness.paths import ENVIRONMENTS, ROOT
from tools.harness.processes import Failure

PIP = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--root-user-action=ignore"]
PERF_ANALYZER_GLIBC = (2, 38)


@dataclass(frozen=True)
class Environment:
    installer: str
    folder: Path
    groups: dict[str, list[str]]

    def provide(self, names: list[str]) -> None:
        """Adds these groups to the environment, and does nothing if it has them."""
        record = self.folder / f"{self.installer}-pins.txt"
        installed = set(record.read_text().split()) if record.exists() else set()
        wanted = {pin for name in names for pin in self.groups[name]}
        if wanted <= installed:
            return
        # The resolver sees the earlier groups too, so a conflict is an error and not a silent change.
        declared = {pin for pins in self.groups.values() for pin in pins}
        pins = sorted(wanted | (installed & declared))
        print(f"Installing {', '.join(names)} into {self.folder}", file=sys.stderr)
        subprocess.run([*self.install_command(), *pins], check=True)
        record.write_text("\n".join(pins))

    def install_command(self) -> list[str | Path]:
        if self.installer == "conda":
            if not shutil.which("micromamba"):
                raise Failure(f"{self.folder} comes from conda-forge, so install micromamba first")
            verb = "install" if (self.folder / "conda-meta").exists() else "create"
            channel = ["--override-channels", "--channel=conda-forge"]
            return ["micromamba", verb, "--yes", "--quiet", f"--prefix={self.folder}", *channel]
        if self.installer == "wheel":
            any_glibc = f"--platform=manylinux_2_38_{platform.machine()}"
            return [sys.executable, *PIP, "--no-deps", "--upgrade", any_glibc, f"--target={self.folder}"]
        python = self.folder / "bin/python"
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", self.folder], check=True)
        return [python, *PIP]


@cache
def environments() -> list[Environment]:
    pins = tomllib.loads((ROOT / "tools/pins.toml").read_text())
    # conda goes first, since pip may add to an environment that it makes.
    return [
        Environment(installer, ENVIRONMENTS / name, groups)
        for installer in ("conda", "wheel", "pip")
        for name, groups in pins[installer].items()
    ]


def install(*groups: str) -> Path:
    """Installs groups of pins.toml, and returns the folder of the first one's environment."""
    folders: dict[str, Path] = {}
    for environment in environments():
        names = [name for name in groups if name in environment.groups]
        environment.provide(names)
        folders |= dict.fromkeys(names, environment.folder)
    if unknown := [name for name in groups if name not in folders]:
        raise Failure(f"pins.toml has no group {', '.join(unknown)}")
    return folders[groups[0]]


def install_program(name: str) -> None:
    """Installs Debian's package of that name. With an init system, Debian also starts its service."""
    if shutil.which(name) or (name == "chromium" and os.environ.get("CHROMIUM")):
        return
    if os.getuid() != 0 or not shutil.which("apt-get"):
        raise Failure(f"install `{name}` with your package manager")
    quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for words in (["update"], ["install", "--yes", "--no-install-recommends", name]):
        subprocess.run(["apt-get", "-qq", *words], env=quiet, stdout=subprocess.DEVNULL, check=True)


def perf_analyzer_command() -> list[str | Path]:
    """NVIDIA's perf_analyzer, under conda-forge's glibc if the system's is too old for it."""
    program = install("perf_analyzer") / "perf_analyzer/bin/perf_analyzer"
    program.chmod(0o755)
    libraries = install("cudart") / "lib"
    if tuple(map(int, platform.libc_ver()[1].split("."))) >= PERF_ANALYZER_GLIBC:
        return ["env", f"LD_LIBRARY_PATH={libraries}", program]
    folder = install("glibc")
    [loader] = folder.glob("*/sysroot/lib64/ld-linux-*")
    return [loader, "--library-path", f"{loader.parent}:{libraries}", program]


def site_packages(folder: Path) -> Path:
    return next(folder.glob("lib/python*/site-packages"))
