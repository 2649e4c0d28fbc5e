"""Reads the command line, installs what a command needs, and runs it."""

import os
import subprocess
import sys
import time

from tools.harness.install import install, install_program
from tools.harness.paths import ENVIRONMENTS, ROOT
from tools.harness.processes import Failure
from tools.runner.commands import COMMANDS, GROUPS, SECTIONS, Command
from tools.runner.jobs import choose_binary

USAGE = """\
usage: tools/run NAME [ARGUMENT...]    runs a command; a suite passes its arguments to pytest
       tools/run --prepare NAME...     only installs what the commands need

JITNEY names the binary to use. Without it, a release build is made."""


def listing() -> str:
    lines = [USAGE]
    for title, commands in SECTIONS.items():
        lines += ["", title, *(f"  {name:<13}{command.summary}" for name, command in commands.items())]
    return "\n".join(lines)


def prepare(command: Command) -> None:
    for program in command.programs.split():
        install_program(program)
    if command.packages:
        install(*command.packages.split())
    if command.exports:
        export_models(*command.exports.split())


def export_models(exporter: str, *imported: str) -> None:
    """Runs export_NAME.py into .venvs/NAME-models, unless its sources are unchanged since the last time."""
    module = exporter.removesuffix(".py")
    folder = ENVIRONMENTS / f"{module.removeprefix('export_')}-models"
    sources = b"".join((ROOT / "tools/fixtures" / name).read_bytes() for name in (exporter, *imported))
    record = folder / "exported"
    if not record.exists() or record.read_bytes() != sources:
        python = install("pytorch", "exporters") / "bin/python"
        subprocess.run([python, "-m", f"tools.fixtures.{module}", folder], cwd=ROOT, check=True)
        record.write_bytes(sources)


def run(command: Command, arguments: list[str]) -> int:
    prepare(command)
    if command.needs_binary and not {"-h", "--help"} & set(arguments):
        choose_binary()
    return command.run(arguments)


def run_group(names: list[str], arguments: list[str]) -> int:
    """One suite's failure does not stop the others."""
    lines, has_failed = [], False
    for name in names:
        print(f"== {name}", flush=True)
        start = time.monotonic()
        code = run(COMMANDS[name], arguments)
        has_failed |= code != 0
        lines.append(f"{name:<13}{'FAILED' if code else 'passed'} in {time.monotonic() - start:.0f} s")
    print(*lines, sep="\n")
    return int(has_failed)


def dispatch(name: str, arguments: list[str]) -> int:
    for word in arguments if name == "--prepare" else [name]:
        if word not in COMMANDS and word not in GROUPS:
            print(f"There is no command `{word}`.\n\n{listing()}", file=sys.stderr)
            return 2
    if name == "--prepare":
        for word in arguments:
            for member in GROUPS.get(word, [word]):
                prepare(COMMANDS[member])
        return 0
    return run_group(GROUPS[name], arguments) if name in GROUPS else run(COMMANDS[name], arguments)


def main(words: list[str]) -> int:
    if words in ([], ["-h"], ["--help"]):
        print(listing())
        return 0
    # Debian puts HAProxy there.
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"
    try:
        return dispatch(words[0], words[1:])
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
