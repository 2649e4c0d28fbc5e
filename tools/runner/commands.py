"""Every command: what it is for, what it needs, and what it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tools.runner import jobs

# The groups of pins.toml that every suite needs.
BASE = "pytest onnx runtime"
BENCH = "bench onnx pillow runtime"


@dataclass(frozen=True)
class Command:
    summary: str
    # This takes the command's arguments, and returns its exit code.
    run: Callable[[list[str]], int]
    # Groups of pins.toml.
    packages: str = ""
    # Debian's packages.
    programs: str = ""
    # Files in tools/fixtures: an exporter of models, and then the files that it imports.
    exports: str = ""
    needs_binary: bool = True


def suite(summary: str, path: str, packages: str = "", programs: str = "", exports: str = "") -> Command:
    # Each suite has a process of its own, since tritonclient and kserve define the same protobuf messages.
    return Command(summary, partial(jobs.pytest, path), f"{BASE} {packages}", programs, exports)


def script(summary: str, module: str, packages: str, programs: str = "") -> Command:
    return Command(summary, partial(jobs.python, module), packages, programs)


CONFORMANCE = {
    "triton": suite("NVIDIA's tritonclient", "conformance/triton", "tritonclient"),
    "docs": suite("The examples in the manual", "conformance/test_docs.py", "tritonclient"),
    "hub": suite("MiniLM from the hub, under concurrent callers", "conformance/test_hub.py", "tritonclient"),
    "zoo": suite(
        "Real models with no configuration",
        "conformance/test_zoo.py",
        "tritonclient",
        exports="export_zoo.py small_transformers.py",
    ),
    "kserve": suite("The kserve SDK", "conformance/test_kserve.py", "kserve"),
    "tf_serving": suite("TF Serving's own stubs", "conformance/test_tf_serving.py", "tf_serving"),
    "openapi": suite("Schemathesis on /openapi.json", "conformance/test_openapi.py", "schemathesis"),
    "cli_clients": suite(
        "grpcurl and perf_analyzer", "conformance/test_cli_clients.py", "grpcurl perf_analyzer cudart glibc"
    ),
    "embeddings": suite(
        "The openai SDK and LangChain, against sentence-transformers",
        "conformance/test_embeddings.py",
        "openai",
        exports="export_embeddings.py text_families.py texts.py",
    ),
    "images": suite(
        "InferenceClient on pictures, against transformers and timm",
        "media/test_images.py",
        "pillow",
        exports="export_pictures.py pictures.py",
    ),
    "records": suite("MLflow's client, on /invocations", "media/test_records.py", "mlflow"),
    "text_models": suite(
        "Four exported text models, against their own libraries",
        "text/test_libraries.py",
        exports="export_text.py texts.py",
    ),
    "text_clients": suite(
        "InferenceClient, Cohere's SDK, LiteLLM, LlamaIndex and Haystack",
        "text/test_clients.py",
        "openai text_clients",
        exports="export_text.py texts.py",
    ),
    "examples": suite("The Python models and the pipeline in examples/", "conformance/test_examples.py"),
    "status_page": suite("The status page in Chromium", "status_page", "browser", "chromium"),
}

DEPLOY = {
    "prometheus": suite("Metrics, alerts and the dashboard", "deploy/test_prometheus.py", "", "prometheus"),
    "triton_names": suite(
        "The rules that record Triton's metrics", "deploy/test_triton_names.py", "", "prometheus"
    ),
    "haproxy": suite("A rolling restart behind HAProxy", "deploy/test_haproxy.py", "", "haproxy"),
    "kubernetes": suite("The manifests, on a real API server", "deploy/test_kubernetes.py", "kubernetes"),
}

OTHER_TESTS = {
    "export": suite(
        "`jitney export`, against each model's own library",
        "export",
        exports="export_originals.py texts.py",
    ),
    "acceptance": suite("`jitney loadtest` on a real clock", "acceptance", "browser", "chromium"),
    "install": Command(
        "Installing from a wheel and from git, with two release builds",
        jobs.install_and_test,
        BASE,
        needs_binary=False,
    ),
    "soak": Command("Every kind of trouble at once, for SOAK_SECONDS (1200)", jobs.soak),
    "fuzz": Command(
        "Each fuzz target, or those named, for FUZZ_SECONDS (600)", jobs.fuzz, needs_binary=False
    ),
    "gpu": Command("The GPU's tests and benchmark; see --help", jobs.gpu, needs_binary=False),
}

CHECKS = {
    "lint": Command("ruff and mypy, on all Python", jobs.lint, "lint", needs_binary=False),
    "deny": Command("cargo-deny's checks of licences and bans", jobs.deny, needs_binary=False),
    "layout": Command("Import cycles, layers and folder sizes", jobs.layout, needs_binary=False),
    "selftest": Command(
        "The tests of these tools", partial(jobs.pytest, "tests"), f"{BASE} bench", needs_binary=False
    ),
}

MEASUREMENTS = {
    "bench": script("The benchmarks of docs/performance.md; see --help", "bench", BENCH, "wrk"),
    "compare": Command(
        "Two binaries, interleaved: OLD NEW [WORKLOAD...]", jobs.compare, BENCH, needs_binary=False
    ),
    "instructions": Command(
        "Instructions for one request, in each BINARY",
        partial(jobs.python, "bench.instructions"),
        BENCH,
        "valgrind",
        needs_binary=False,
    ),
    "scraping": script("What a scrape of /metrics costs", "deploy.measure_scraping", "onnx"),
    "spreading": script("Batch sizes behind a balancer", "deploy.measure_spreading", "onnx", "haproxy"),
    "screenshot": script("Retakes docs/status-page.png", "status_page.screenshot", "browser", "chromium"),
}

SECTIONS = {
    "Conformance suites (`conformance` runs them all)": CONFORMANCE,
    "Deployment suites (`deploy` runs them all)": DEPLOY,
    "Other tests": OTHER_TESTS,
    "Checks": CHECKS,
    "Measurements": MEASUREMENTS,
}
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}
GROUPS = {"conformance": list(CONFORMANCE), "deploy": list(DEPLOY)}
