"""The CPU time and memory of a server's processes, on Linux."""

import os
import time
from contextlib import suppress
from pathlib import Path


class Usage:
    """Follows `leader` and the processes now in its session, so make it once the server is ready."""

    def __init__(self, leader: int) -> None:
        everyone = (int(folder.name) for folder in Path("/proc").glob("[0-9]*"))
        self.pids = [pid for pid in everyone if leader in (pid, session_of(pid))]

    def cpu_seconds(self) -> float:
        """User and system time so far."""
        return sum(map(cpu_seconds_of, self.pids))

    def cpu_seconds_over(self, seconds: float) -> float:
        before = self.cpu_seconds()
        time.sleep(seconds)
        return self.cpu_seconds() - before

    def resident_bytes(self) -> int:
        return self.total_of("status", "VmRSS")

    def peak_bytes(self) -> int:
        return self.total_of("status", "VmHWM")

    def proportional_bytes(self) -> int:
        return self.total_of("smaps_rollup", "Pss")

    def total_of(self, file: str, key: str) -> int:
        total = 0
        for pid in self.pids:
            # A peer's helper process may have ended.
            with suppress(FileNotFoundError, ProcessLookupError):
                lines = map(str.split, Path(f"/proc/{pid}/{file}").read_text().splitlines())
                total += sum(1024 * int(words[1]) for words in lines if words[0] == f"{key}:")
        return total


def session_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getsid(pid)
    return None


def cpu_seconds_of(pid: int) -> float:
    """This is the clock of clock_getcpuclockid(3). It counts nanoseconds, where /proc counts in 10 ms."""
    with suppress(OSError):
        return time.clock_gettime(~pid << 3 | 2)
    return 0
