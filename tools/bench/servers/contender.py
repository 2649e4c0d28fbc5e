"""A running server. Several are up at once so that their runs can interleave, and idle ones are paused."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass
from email.message import Message
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tools.bench.servers.launchers import DEFAULTS, LAUNCHERS, SOURCES, Launch, Launcher, Place
from tools.bench.wire import Array, Body
from tools.bench.workloads import TOLERANCE, Settings, Workload
from tools.harness.measuring import CORES
from tools.harness.paths import JITNEY, WORK
from tools.harness.processes import HTTP, Failure, Process, free_port, running, signal_group
from tools.harness.server import serve
from tools.harness.usage import Usage

# Each server has a folder here, with its files and its log.
FOLDERS = WORK / "servers"
START_SECONDS = 180
RETRIES = 100
CALLERS = 64
# Of the answer's norm, for a model that runs in 8 bits. Another request's answer would be off by far more.
INEXACT_TOLERANCE = 0.4


class Answer(TypedDict):
    status: int
    seconds: float


@dataclass
class Contender:
    name: str
    workload: Workload
    launch: Launch
    place: Place
    process: Process
    # From the start of the process to its first answer.
    start_seconds: float = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.place.port}"

    @cached_property
    def bodies(self) -> list[Body]:
        return [self.launch.format.encode(request) for request in self.workload.requests]

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.process.pid)

    def post(self, body: Body) -> tuple[Message, bytes]:
        request = urllib.request.Request(self.url + self.launch.route, body.data, body.headers)
        with HTTP.open(request, timeout=60) as reply:
            return reply.headers, reply.read()

    def infer(self, body: Body) -> Array:
        return self.launch.format.decode(*self.post(body))

    def probe(self, body: Body) -> Answer:
        """Times one request, whatever its status."""
        status, start = 200, time.perf_counter()
        try:
            self.infer(body)
        except urllib.error.HTTPError as error:
            status = error.code
        return {"status": status, "seconds": time.perf_counter() - start}

    def infer_once_admitted(self, body: Body) -> Array:
        """A server that is set up to shed load may refuse part of a burst."""
        for _ in range(RETRIES):
            try:
                return self.infer(body)
            except urllib.error.HTTPError as error:
                if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                    raise
                time.sleep(0.1)
        return self.infer(body)

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Some servers poll while idle, which would take CPU from the one being measured."""
        signal_group(self.process, signal.SIGCONT)
        yield
        # This queues behind whatever the generator abandoned, so the next run starts with no backlog.
        self.infer(self.bodies[0])
        if self.launch.can_pause:
            signal_group(self.process, signal.SIGSTOP)

    def wait_until_ready(self, started: float) -> None:
        while True:
            try:
                self.infer(self.bodies[0])
                self.start_seconds = time.monotonic() - started
                return
            except OSError as error:
                if self.process.poll() is not None or time.monotonic() > started + START_SECONDS:
                    raise Failure(
                        f"{self.name} did not start ({error}); see {self.place.folder}/log"
                    ) from None
                time.sleep(0.01)

    def check_answers(self) -> None:
        """Sends requests together, so that they share batches. This is also the warm-up."""
        count = len(self.bodies)
        indices = [index % count for index in range(max(count, min(self.workload.connections, CALLERS)))]
        with ThreadPoolExecutor(CALLERS) as callers:
            replies = list(callers.map(self.infer_once_admitted, (self.bodies[index] for index in indices)))
        for index, reply in zip(indices, replies, strict=True):
            if not self.agrees(reply, self.workload.answers[index].ravel()):
                raise Failure(f"{self.name} gave a wrong answer to request {index}")

    def agrees(self, reply: Array, expected: Array) -> bool:
        if reply.shape != expected.shape:
            return False
        if self.workload.is_exact:
            return bool(np.allclose(reply, expected, TOLERANCE, self.workload.tolerance))
        return bool(np.linalg.norm(reply - expected) <= INEXACT_TOLERANCE * np.linalg.norm(expected))


def serve_named(
    name: str, workload: Workload, settings: Settings, *flags: str
) -> AbstractContextManager[Contender]:
    return start(name, LAUNCHERS[name], workload, settings, *flags)


@contextmanager
def start(
    name: str, launcher: Launcher, workload: Workload, settings: Settings, *flags: str, binary: str = JITNEY
) -> Iterator[Contender]:
    """Starts a server, checks its answers, and yields it paused."""
    place = make_place(f"{name} {workload.name} {settings}")
    launch = launcher(workload, settings, place)
    config = {
        "path": str(workload.path),
        "binary": workload.is_heavy,
        "port": place.port,
        "cores": CORES,
        "connections": workload.connections,
    }
    environment = {
        **os.environ,
        **launch.environment,
        "PYTHONPATH": str(SOURCES),
        "BENCH_CONFIG": json.dumps(config | asdict(settings) | workload.signature),
    }
    command = [*launch.command, *flags]
    with ExitStack() as stack:
        log = stack.enter_context((place.folder / "log").open("wb"))
        # In a session of its own, a server can be paused and measured together with its helper processes.
        options: dict[str, Any] = {
            "cwd": place.folder,
            "env": environment,
            "stderr": log,
            "start_new_session": True,
        }
        started = time.monotonic()
        if launch.is_jitney:
            process = stack.enter_context(serve(*command, port=place.port, binary=binary, **options)).process
        else:
            process = stack.enter_context(running(*command, stdout=log, **options))
        server = Contender(name, workload, launch, place, process)
        with server.awake():
            server.wait_until_ready(started)
            server.check_answers()
        yield server


def serve_jitney(workload: Workload, *flags: str, binary: str = JITNEY) -> AbstractContextManager[Contender]:
    """`jitney serve MODEL` with these flags and no others."""
    return start(DEFAULTS, LAUNCHERS[DEFAULTS], workload, workload.candidates[0], *flags, binary=binary)


def make_place(title: str) -> Place:
    FOLDERS.mkdir(parents=True, exist_ok=True)
    prefix = re.sub(r"\W+", "-", f"{title} ".lower(), flags=re.ASCII)
    return Place(Path(tempfile.mkdtemp(prefix=prefix, dir=FOLDERS)), free_port(), free_port())


def run_to_the_end(main: Callable[[], None]) -> None:
    """Runs a benchmark so that its servers are stopped however it ends."""
    # The servers have sessions of their own, so only an orderly exit stops them.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    # A flood holds thousands of connections open, and the servers inherit this.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    shutil.rmtree(FOLDERS, ignore_errors=True)
    try:
        main()
    except (Failure, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}\n{getattr(error, 'stdout', None) or ''}".strip())
    except KeyboardInterrupt:
        sys.exit(130)
