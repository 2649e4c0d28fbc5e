"""The CPU time and memory of a server's processes, from /proc."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Fields of /proc/PID/stat, numbered as in proc(5).
SESSION, USER_TICKS, SYSTEM_TICKS, RESIDENT_PAGES = 6, 14, 15, 24


class Usage:
    """Follows the processes that `leader` has started so far, so make it once the server is ready."""

    def __init__(self, leader: int) -> None:
        everyone = Path("/proc").glob("[0-9]*")
        self.processes = [process for process in everyone if total([process], SESSION) == leader]

    def cpu_seconds_over(self, seconds: float) -> float:
        before = total(self.processes, USER_TICKS, SYSTEM_TICKS)
        time.sleep(seconds)
        return (total(self.processes, USER_TICKS, SYSTEM_TICKS) - before) * TICK_SECONDS

    def resident_bytes(self) -> int:
        return total(self.processes, RESIDENT_PAGES) * PAGE_BYTES

    def peak_bytes(self) -> int:
        return self.total_of("status", "VmHWM")

    def proportional_bytes(self) -> int:
        return self.total_of("smaps_rollup", "Pss")

    def total_of(self, file: str, key: str) -> int:
        lines = (line.split() for it in self.processes for line in (it / file).read_text().splitlines())
        return sum(1024 * int(words[1]) for words in lines if words[0] == f"{key}:")


def total(processes: Iterable[Path], *fields: int) -> int:
    result = 0
    for process in processes:
        with suppress(OSError):
            # The second field is a name in brackets, which may hold anything.
            from_third = (process / "stat").read_bytes().rpartition(b")")[2].split()
            result += sum(int(from_third[field - 3]) for field in fields)
    return result
