"""The CPU time and memory of a server's processes, on Linux."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Stat(NamedTuple):
    parent: int
    session: int
    # The CPU time of the children that it has waited for.
    children_seconds: float


class Usage:
    """Sums over `leader`, its session and all their descendants, as they are at each call."""

    def __init__(self, leader: int) -> None:
        self.leader = leader

    def processes(self) -> dict[int, Stat]:
        everyone = all_processes()
        found = {pid: stat for pid, stat in everyone.items() if self.leader in (pid, stat.session)}
        while more := {pid: it for pid, it in everyone.items() if it.parent in found and pid not in found}:
            found |= more
        return found

    def cpu_seconds(self) -> float:
        """User and system time so far."""
        return sum(cpu_seconds_of(pid) + stat.children_seconds for pid, stat in self.processes().items())

    def cpu_seconds_over(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return self.cpu_seconds() - before

    def peak_bytes(self) -> int:
        """An upper bound, since each process counts the pages that it shares."""
        return self.total_of("status", "VmHWM")

    def proportional_bytes(self) -> int:
        return self.total_of("smaps_rollup", "Pss")

    def total_of(self, file: str, key: str) -> int:
        total = 0
        for pid in self.processes():
            # It may have ended since it was listed.
            with suppress(FileNotFoundError, ProcessLookupError):
                lines = map(str.split, Path(f"/proc/{pid}/{file}").read_text().splitlines())
                total += sum(1024 * int(words[1]) for words in lines if words[0] == f"{key}:")
        return total


def all_processes() -> dict[int, Stat]:
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            # These are the fields from the third on. The name before them may hold anything.
            fields = file.read().rpartition(b")")[2].split()
            ticks = int(fields[13]) + int(fields[14])
            found[int(pid)] = Stat(int(fields[1]), int(fields[3]), ticks / os.sysconf("SC_CLK_TCK"))
    return found


def cpu_seconds_of(pid: int) -> float:
    """This is the clock of clock_getcpuclockid(3). It counts nanoseconds, where /proc counts in 10 ms."""
    with suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0
