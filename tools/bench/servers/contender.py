"""A running server. Several are up at once so that their runs can interleave, and idle ones are paused."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from email.message import Message
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TypedDict

import numpy as np

from .environment import CORES, WORK
from .peers import DEFAULTS, LAUNCHERS, SOURCES, Launch, Launcher, Place
from .usage import Usage
from .wire import Body
from .workloads import Array, Settings, Workload

START_SECONDS = 180
RETRIES = 100
CALLERS = 64
TOLERANCE = 1e-4
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchmarkError(Exception):
    """Something happened that would make the figures meaningless."""


class Answer(TypedDict):
    status: int
    seconds: float


@dataclass
class Server:
    name: str
    workload: Workload
    launch: Launch
    place: Place
    process: subprocess.Popen[bytes]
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
        self.send_signal(signal.SIGCONT)
        yield
        # This queues behind whatever the generator abandoned, so the next run starts with no backlog.
        self.infer(self.bodies[0])
        if self.launch.can_pause:
            self.send_signal(signal.SIGSTOP)

    def send_signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait_until_ready(self) -> None:
        started = time.monotonic()
        while True:
            try:
                self.infer(self.bodies[0])
                self.start_seconds = time.monotonic() - started
                return
            except OSError as error:
                if self.process.poll() is not None or time.monotonic() > started + START_SECONDS:
                    raise BenchmarkError(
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
            expected = self.workload.answers[index].ravel()
            if reply.shape != expected.shape or not np.allclose(reply, expected, TOLERANCE, TOLERANCE):
                raise BenchmarkError(f"{self.name} and ONNX Runtime disagree on request {index}")

    def stop(self) -> None:
        # An orderly exit comes first, since it frees shared memory.
        self.send_signal(signal.SIGCONT)
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=3)
        self.send_signal(signal.SIGKILL)
        self.process.wait()


def serve(name: str, workload: Workload, settings: Settings, *flags: str) -> AbstractContextManager[Server]:
    return start(name, LAUNCHERS[name], workload, settings, *flags)


@contextmanager
def start(
    name: str, launcher: Launcher, workload: Workload, settings: Settings, *flags: str
) -> Iterator[Server]:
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
    with (place.folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*launch.command, *flags],
            cwd=place.folder,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    server = Server(name, workload, launch, place, process)
    try:
        with server.awake():
            server.wait_until_ready()
            server.check_answers()
        yield server
    finally:
        server.stop()


def serve_jitney(workload: Workload, *flags: str) -> AbstractContextManager[Server]:
    """`jitney serve MODEL` with these flags and no others."""
    return serve(DEFAULTS, workload, workload.candidates[0], *flags)


def make_place(title: str) -> Place:
    (WORK / "servers").mkdir(parents=True, exist_ok=True)
    prefix = re.sub(r"\W+", "-", f"{title} ".lower(), flags=re.ASCII)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=WORK / "servers"))
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return Place(folder, first.getsockname()[1], second.getsockname()[1])
