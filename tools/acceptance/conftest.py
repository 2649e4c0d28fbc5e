"""The command under test, and servers to point it at."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import pytest

from tools.harness.paths import JITNEY, ROOT
from tools.harness.server import serve

SCHEMA = ROOT / "loadtest/results.schema.json"


def forbid_unknown_fields(node):
    """The published schema leaves room for later fields, but today's must all be in it."""
    if "properties" in node:
        node["additionalProperties"] = False
    return node


@pytest.fixture(scope="session")
def validate():
    schema = json.loads(SCHEMA.read_text(), object_hook=forbid_unknown_fields)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).validate


class Loadtest(subprocess.Popen):
    def __init__(self, arguments, path, validate, stderr):
        command = [JITNEY, "loadtest", *arguments, "--json", path]
        environment = {**os.environ, "TERM": "xterm"}
        super().__init__(command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment)
        self.path, self.validate = path, validate

    def results(self, exit_code=0):
        self.report, self.log = self.communicate(timeout=180)
        print(self.report, self.log)
        assert self.returncode == exit_code
        results = json.loads(self.path.read_text())
        self.validate(results)
        return results


@pytest.fixture
def loadtest(tmp_path, validate):
    started = []

    def start(url, flags, *arguments, stderr=subprocess.PIPE):
        path = tmp_path / f"{len(started)}.json"
        started.append(Loadtest([url, *flags.split(), *arguments], path, validate, stderr))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def demo():
    with serve("--demo") as server:
        yield server


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self):
        self.reply(200, {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 1]}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        error = self.server.script()
        if error:
            self.reply(500, {"error": error})
        else:
            self.reply(200, {"outputs": request["inputs"]})

    def reply(self, status, body):
        encoded = json.dumps(body).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 1024


@pytest.fixture
def scripted():
    """Starts a server that calls `script` for each request, and fails it with the text that this returns."""
    servers = []

    def start(script):
        server = ScriptedServer(("127.0.0.1", 0), Handler)
        server.script = script
        servers.append(server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
