"""How to start each server. All listen on loopback only."""

import json
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from os import environ
from pathlib import Path
from typing import Any

from tools.bench.wire import Format
from tools.bench.workloads import Settings, Workload
from tools.harness.install import install, site_packages
from tools.harness.measuring import CORES

SOURCES = Path(__file__).resolve().parents[1] / "peer_servers"


@dataclass(frozen=True)
class Place:
    """What one server may use."""

    folder: Path
    port: int
    grpc_port: int


@dataclass(frozen=True)
class Launch:
    # For Jitney, this is only what follows `jitney serve`.
    command: list[str | Path]
    route: str
    format: Format
    grpc_port: int | None = None
    environment: dict[str, str] = field(default_factory=dict)
    can_pause: bool = True
    is_jitney: bool = False


Launcher = Callable[[Workload, Settings, Place], Launch]


def jitney_defaults(workload: Workload, _settings: Settings, place: Place) -> Launch:
    return jitney_with(workload, place)


def jitney(workload: Workload, settings: Settings, place: Place) -> Launch:
    return jitney_with(
        workload,
        place,
        f"--num-batch-threads={settings.workers}",
        f"--intra-op-threads={settings.threads}",
        f"--max-batch-size={settings.max_batch_size}",
        f"--batch-timeout-micros={settings.wait_micros}",
    )


def jitney_with(workload: Workload, place: Place, *flags: str) -> Launch:
    arguments: list[str | Path] = [workload.path, *flags]
    return Launch(arguments, infer_route(workload), oip_format(workload), place.port, is_jitney=True)


def triton(workload: Workload, settings: Settings, place: Place) -> Launch:
    venv = install("triton_server")
    home = site_packages(venv) / "pytriton" / "tritonserver"
    binary = home / "bin" / "tritonserver"
    binary.chmod(0o755)
    # The wheel has a stub for each version of Python, and the backend looks for one beside itself.
    stub = home / "backends" / "python" / "triton_python_backend_stub"
    if not stub.exists():
        shutil.copy(home / "python_backend_stubs" / sysconfig.get_python_version() / stub.name, stub)
        stub.chmod(0o755)

    model = place.folder / "repository" / workload.model
    (model / "1").mkdir(parents=True)
    shutil.copy(SOURCES / "triton_model.py", model / "1" / "model.py")
    shutil.copy(SOURCES / "shared_model.py", model / "1")
    (model / "config.pbtxt").write_text(triton_config(workload, settings))

    command: list[str | Path] = [
        binary,
        f"--model-repository={model.parent}",
        f"--backend-directory={home / 'backends'}",
        "--disable-auto-complete-config",
        "--allow-metrics=false",
        "--log-info=false",
        "--exit-timeout-secs=1",
        "--http-address=127.0.0.1",
        f"--http-port={place.port}",
        f"--http-thread-count={CORES}",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={place.grpc_port}",
    ]
    environment = {
        "PATH": f"{venv / 'bin'}:{environ['PATH']}",
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    # Its Python backend has been seen to crash after a pause, and it is quiet while idle.
    return Launch(
        command, infer_route(workload), oip_format(workload), place.grpc_port, environment, can_pause=False
    )


def triton_config(workload: Workload, settings: Settings) -> str:
    def tensor(role: str, spec: dict[str, Any]) -> str:
        name, datatype, dims = spec["name"], spec["datatype"], spec["shape"][1:]
        return f'{role} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} }}'

    lines = [
        'backend: "python"',
        f"max_batch_size: {settings.max_batch_size}",
        "dynamic_batching {",
        f"  max_queue_delay_microseconds: {settings.wait_micros}",
        f"  default_queue_policy {{ max_queue_size: {settings.max_queue_size} }}",
        "}",
        f"instance_group {{ kind: KIND_CPU count: {settings.workers} }}",
        *(tensor("input", spec) for spec in workload.signature["inputs"]),
        tensor("output", workload.signature["output"]),
    ]
    return "\n".join(lines)


def mosec(workload: Workload, _settings: Settings, place: Place) -> Launch:
    command = mosec_command("mosec_server.py", place)
    return Launch(command, "/inference", Format.BYTES if workload.is_heavy else Format.LIST)


def mosec_command(script: str, place: Place) -> list[str | Path]:
    flags = ["--address=127.0.0.1", f"--port={place.port}", "--timeout=30000", "--log-level=warning"]
    return [install("mosec", "runtime", "onnx") / "bin" / "python", SOURCES / script, *flags]


def litserve(workload: Workload, _settings: Settings, _place: Place) -> Launch:
    command: list[str | Path] = [
        install("litserve", "runtime", "onnx") / "bin" / "python",
        SOURCES / "litserve_server.py",
    ]
    return Launch(command, "/predict", Format.BASE64 if workload.is_heavy else Format.LIST)


def mlserver(workload: Workload, settings: Settings, place: Place) -> Launch:
    server = {
        "host": "127.0.0.1",
        "http_port": place.port,
        "grpc_port": place.grpc_port,
        # One worker is faster inside the server's own process.
        "parallel_workers": 0 if settings.workers == 1 else settings.workers,
        "debug": False,
        "gzip_enabled": False,
        "metrics_endpoint": None,
    }
    model = {
        "name": workload.model,
        "implementation": "mlserver_runtime.Runtime",
        "inputs": workload.signature["inputs"],
        "outputs": [workload.signature["output"]],
        # It joins requests without looking at their shapes.
        "max_batch_size": 1 if workload.has_mixed_shapes else settings.max_batch_size,
        "max_batch_time": settings.wait_ms / 1000,
    }
    (place.folder / "settings.json").write_text(json.dumps(server))
    (place.folder / "model-settings.json").write_text(json.dumps(model))
    command: list[str | Path] = [install("mlserver") / "bin" / "mlserver", "start", place.folder]
    return Launch(command, infer_route(workload), Format.OIP_JSON, place.grpc_port)


def infer_route(workload: Workload) -> str:
    return f"/v2/models/{workload.model}/infer"


def oip_format(workload: Workload) -> Format:
    return Format.OIP_BINARY if workload.is_heavy and not workload.insists_on_json else Format.OIP_JSON


DEFAULTS = "Jitney, defaults"
TUNED = "Jitney, tuned"
PEERS = ["Triton", "mosec", "LitServe", "MLServer"]
LAUNCHERS: dict[str, Launcher] = dict(
    zip([DEFAULTS, TUNED, *PEERS], [jitney_defaults, jitney, triton, mosec, litserve, mlserver], strict=True)
)
