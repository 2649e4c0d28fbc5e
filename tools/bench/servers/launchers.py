"""How to start each server. All listen on loopback only."""

import json
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from os import environ
from pathlib import Path
from typing import Any

from tools.bench.python_models.workloads import Functions, function_file, interpreter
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
    if isinstance(workload, Functions):
        arguments = [*map(function_file, workload.names), f"--python={interpreter()}", *flags]
        if workload.steps:
            file = place.folder / "jitney.toml"
            file.write_text(f"[models.{workload.model}]\nsteps = {json.dumps(workload.steps)}\n")
            arguments.append(f"--config={file}")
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

    repository = place.folder / "repository"
    for name, config in triton_configs(workload, settings).items():
        version = repository / name / "1"
        version.mkdir(parents=True)
        shutil.copy(SOURCES / "triton_model.py", version / "model.py")
        shutil.copy(SOURCES / "shared_model.py", version)
        (repository / name / "config.pbtxt").write_text(config)

    command: list[str | Path] = [
        binary,
        f"--model-repository={repository}",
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
        **thread_limit(workload, settings),
    }
    # Its Python backend has been seen to crash after a pause, and it is quiet while idle.
    return Launch(
        command, infer_route(workload), oip_format(workload), place.grpc_port, environment, can_pause=False
    )


def thread_limit(workload: Workload, settings: Settings) -> dict[str, str]:
    """Keeps NumPy's threads from fighting the workers for the cores, as Jitney does by itself."""
    return {"OMP_NUM_THREADS": str(settings.threads)} if isinstance(workload, Functions) else {}


def triton_configs(workload: Workload, settings: Settings) -> dict[str, str]:
    """Each model's file, by its name."""
    if not isinstance(workload, Functions):
        return {workload.model: python_backend(workload.signature, settings, has_batcher=True)}
    has_batcher = settings.max_batch_size > 1
    configs = {name: python_backend(it, settings, has_batcher) for name, it in workload.signatures.items()}
    return configs | ({workload.model: ensemble(workload, settings)} if workload.steps else {})


def python_backend(signature: dict[str, Any], settings: Settings, has_batcher: bool) -> str:
    batcher = [
        "dynamic_batching {",
        f"  max_queue_delay_microseconds: {settings.wait_micros}",
        f"  default_queue_policy {{ max_queue_size: {settings.max_queue_size} }}",
        "}",
    ]
    lines = [
        'backend: "python"',
        *triton_tensors(signature, settings),
        *(batcher if has_batcher else []),
        f"instance_group {{ kind: KIND_CPU count: {settings.workers} }}",
    ]
    return "\n".join(lines)


def ensemble(workload: Functions, settings: Settings) -> str:
    def step(model: str, signature: dict[str, Any]) -> str:
        tensors = [
            *(("input", it["name"]) for it in signature["inputs"]),
            ("output", signature["output"]["name"]),
        ]
        maps = " ".join(f'{role}_map {{ key: "{name}" value: "{name}" }}' for role, name in tensors)
        return f'  step {{ model_name: "{model}" model_version: -1 {maps} }}'

    steps = [step(*it) for it in workload.signatures.items()]
    return "\n".join(
        [
            'platform: "ensemble"',
            *triton_tensors(workload.signature, settings),
            "ensemble_scheduling {",
            *steps,
            "}",
        ]
    )


def triton_tensors(signature: dict[str, Any], settings: Settings) -> list[str]:
    def tensor(role: str, spec: dict[str, Any]) -> str:
        name, datatype, dims = spec["name"], spec["datatype"], spec["shape"][1:]
        return f'{role} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} }}'

    return [
        f"max_batch_size: {settings.max_batch_size}",
        *(tensor("input", spec) for spec in signature["inputs"]),
        tensor("output", signature["output"]),
    ]


def mosec(workload: Workload, settings: Settings, place: Place) -> Launch:
    command = mosec_command(
        "mosec_server.py", place, interpreter() if isinstance(workload, Functions) else None
    )
    body = Format.BYTES if workload.is_heavy else Format.LIST
    return Launch(command, "/inference", body, environment=thread_limit(workload, settings))


def mosec_command(script: str, place: Place, python: Path | None = None) -> list[str | Path]:
    flags = ["--address=127.0.0.1", f"--port={place.port}", "--timeout=30000", "--log-level=warning"]
    return [python or install("mosec", "runtime", "onnx") / "bin" / "python", SOURCES / script, *flags]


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
