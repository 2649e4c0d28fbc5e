"""What the worker asks of the operating system. Where a call only adds protection, it may fail."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
import stat
import sys

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
# systemd and `pkill` signal every process, and the server needs its workers while it drains or reloads.
SERVERS_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
# The server watches what a run really uses. The limit here only refuses at once what could never fit.
TIMES_MODEL_MEMORY = 2
ALLOCATOR_SLACK = 256 << 20
IS_LINUX = sys.platform == "linux"


def set_name(name: bytes) -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(PR_SET_NAME, name)


def adopt_orphans() -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)


def children() -> set[int]:
    with contextlib.suppress(OSError), open("/proc/thread-self/children") as listing:
        return set(map(int, listing.read().split()))
    return set()


def survive_signals() -> None:
    """A handler is used, since the programs that a model starts would inherit an order to ignore them."""
    for number in SERVERS_SIGNALS:
        signal.signal(number, lambda *_: None)


def restore_signals() -> None:
    for number in SERVERS_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def become_runner(parent: int) -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(0)
    set_name(b"jitney-runner")
    survive_signals()
    set_soft_limit(resource.RLIMIT_CORE, 0)
    # A system that is out of memory should kill a runner first, since it is the cheapest to replace.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def limit_allocations(model_memory: int) -> None:
    with open("/proc/self/statm") as statm:
        now = int(statm.read().split()[5]) * resource.getpagesize()
    set_soft_limit(resource.RLIMIT_DATA, now + model_memory * TIMES_MODEL_MEMORY + ALLOCATOR_SLACK)


def set_soft_limit(kind: int, limit: int) -> None:
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))


def open_files() -> set[int]:
    """The sockets, pipes and files that forks could not share. Appending to a log is safe."""
    found = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        # The listing's own descriptor has been closed.
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            is_log = stat.S_ISREG(status.st_mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
            is_output = os.path.samestat(status, os.fstat(2)) or os.path.samestat(status, os.stat(os.devnull))
            if not is_log and not is_output:
                found.add(descriptor)
    return found


def why_forks_are_unsafe(open_before: set[int]) -> str | None:
    """To follow "since"."""
    if len(os.listdir("/proc/self/task")) > 1:
        return "loading it starts threads"
    if open_files() - open_before:
        return "loading it leaves a file or a connection open"
    return None
