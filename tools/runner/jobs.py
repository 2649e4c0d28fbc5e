"""What the commands run. Each job takes the command's arguments, and returns an exit code."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tools.gpu.driver import why_no_gpu
from tools.harness.install import install
from tools.harness.paths import ENVIRONMENTS, ROOT
from tools.harness.processes import Failure, output_of, running

BIN = ENVIRONMENTS / "main/bin"

GPU_USAGE = """\
usage: tools/run gpu [--require | --rehearse]
Tests and benchmarks Jitney on cuda:0, and prints a Markdown table. With no GPU, it says that it skipped.
  --require   Fail if there is no GPU.
  --rehearse  Run the same code on the CPU with tiny models, to test the script itself.
Nothing is downloaded if PYTHON names an interpreter that has numpy, onnx and the CUDA libraries, and
ORT_DYLIB_PATH names ONNX Runtime's CUDA build.
Exits with 1 if a test fails, and with 3 if only a target is missed."""


def call(*command: str | Path, cwd: Path | None = ROOT) -> int:
    """Runs a program to its end. After Ctrl-C or SIGTERM, it is given time to stop its own servers."""
    with subprocess.Popen(command, cwd=cwd) as process:
        signals: list[int] = []

        def note(number: int, _frame: object) -> None:
            signals.append(number)
            # A terminal sends Ctrl-C to the program too.
            if number == signal.SIGTERM:
                process.send_signal(signal.SIGINT)

        handlers = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        code = process.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if signals:
        raise KeyboardInterrupt
    return code


def must(*command: str | Path) -> None:
    if code := call(*command):
        raise subprocess.CalledProcessError(code, " ".join(map(str, command)))


def choose_binary() -> str:
    """Sets JITNEY to a full path, after a release build if it names nothing."""
    if not os.environ.get("JITNEY"):
        must("cargo", "build", "--release", "--locked")
        os.environ["JITNEY"] = str(ROOT / "target/release/jitney")
    path = shutil.which(os.environ["JITNEY"])
    if not path:
        raise Failure(f"there is no program {os.environ['JITNEY']}")
    os.environ["JITNEY"] = os.path.abspath(path)
    return os.environ["JITNEY"]


def python(module: str, arguments: list[str], interpreter: str | Path = BIN / "python") -> int:
    """Stays in the caller's folder, so that an argument may be a relative path."""
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return call(interpreter, "-P", "-u", "-m", f"tools.{module}", *arguments, cwd=None)


def pytest(path: str, arguments: list[str]) -> int:
    # Some clients bring plugins, which would slow every other suite's start by seconds.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return call(BIN / "python", "-m", "pytest", "--quiet", f"tools/{path}", *arguments)


def layout(arguments: list[str]) -> int:
    return python("layout", arguments, sys.executable)


def lint(_arguments: list[str]) -> int:
    listed = output_of("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard", "*.py")
    files = [Path(name) for name in listed.splitlines() if (ROOT / name).exists()]
    sources = [it for it in files if not it.name.startswith("test_") and it.name != "conftest.py"]
    # The result must not depend on which groups of packages happen to be installed.
    strict = ["--strict", "--no-site-packages", "--ignore-missing-imports"]
    # Otherwise mypy takes the crate's folder onnx/ for the Python package.
    strict.append("--no-namespace-packages")
    codes = [
        call(BIN / "ruff", "check"),
        call(BIN / "ruff", "format", "--check"),
        call(BIN / "mypy", *strict, *sources, "tools/run"),
    ]
    return int(any(codes))


def deny(arguments: list[str]) -> int:
    program = shutil.which("cargo-deny") or install("cargo_deny") / "bin/cargo-deny"
    return call(program, "--locked", "check", *(arguments or ["licenses", "bans"]))


def compare(arguments: list[str]) -> int:
    # The old binary makes the load for both.
    if arguments and not arguments[0].startswith("-"):
        os.environ["JITNEY"] = arguments[0]
        choose_binary()
    return python("bench.compare", arguments)


def soak(arguments: list[str]) -> int:
    os.environ.setdefault("SOAK_SECONDS", "1200")
    test = ["--test", "server", "soak", "--", "--nocapture"]
    return call("cargo", "test", "--workspace", "--locked", *test, *arguments)


def install_and_test(arguments: list[str]) -> int:
    """Installs Jitney outside the checkout in both ways. The git URL has only what is committed."""
    with tempfile.TemporaryDirectory() as place:
        must(sys.executable, "-m", "venv", f"{place}/wheel")
        must(f"{place}/wheel/bin/pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", place, ".")
        must(f"{place}/wheel/bin/pip", "install", "--quiet", *Path(place).glob("jitney-*.whl"))

        # It has its own target folder, since Cargo would take an older build of the checkout for this one.
        folders = [f"--root={place}/git", f"--target-dir={place}/target"]
        source = [f"--git=file://{ROOT}", f"--rev={output_of('git', '-C', ROOT, 'rev-parse', 'HEAD')}"]
        must("cargo", "install", "--locked", "--quiet", *folders, *source, "jitney")

        os.environ["INSTALLED"] = place
        codes = [pytest(f"conformance/test_{name}.py", arguments) for name in ("install", "examples")]
        return max(codes)


def fuzz(targets: list[str]) -> int:
    """Runs the targets side by side. It needs nightly Rust, and `cargo install cargo-fuzz`."""
    cargo_fuzz, corpus = ["cargo", "+nightly", "fuzz"], ROOT / "fuzz/corpus"
    # The code under test has no `unsafe`, so overflow checks and assertions find what a sanitizer would.
    options = [f"--fuzz-dir={ROOT}/fuzz", "--sanitizer=none", "--debug-assertions", "--codegen-units=16"]
    seconds = os.environ.get("FUZZ_SECONDS", "600")
    limits = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=30", "-malloc_limit_mb=256"]
    targets = targets or output_of(*cargo_fuzz, "list", options[0]).split()
    for target in targets:
        must(*cargo_fuzz, "build", *options, target)
    (corpus / "onnx_graph").mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "models/demo/digits.onnx", corpus / "onnx_graph")

    with ExitStack() as stack:
        runs = {}
        for target in targets:
            (corpus / target).mkdir(exist_ok=True)
            inputs = [corpus / target, *(ROOT / "fuzz/seeds").glob(target)]
            command = [*cargo_fuzz, "run", *options, target, *inputs, "--", *limits]
            log = stack.enter_context((corpus / f"{target}.log").open("wb"))
            runs[target] = stack.enter_context(running(*map(str, command), stderr=log, cwd=ROOT))
        codes = [run.wait() for run in runs.values()]
    for target in targets:
        text = (corpus / f"{target}.log").read_text(errors="replace")
        print(f"{target}:", *re.findall(r"^(?:Done|SUMMARY|.*panicked).*", text, re.MULTILINE))
    return int(any(codes))


def gpu(arguments: list[str]) -> int:
    """Looks for a GPU before it installs or builds anything."""
    if arguments not in ([], ["--require"], ["--rehearse"]):
        print(GPU_USAGE)
        return 0 if arguments in (["-h"], ["--help"]) else 2
    is_real = arguments != ["--rehearse"]
    if is_real and (reason := why_no_gpu()):
        print(f"SKIPPED the GPU tests and benchmark: {reason}.")
        return int(arguments == ["--require"])

    groups = ["onnx", "cuda"] if is_real else ["onnx"]
    interpreter = os.environ.get("PYTHON") or install(*groups) / "bin/python"
    binary = choose_binary()
    if not os.environ.get("ORT_DYLIB_PATH"):
        print(output_of(binary, "runtime", "install", *(["--gpu"] if is_real else [])), file=sys.stderr)

    # NVIDIA's wheels put their libraries where the loader does not look.
    packages = output_of(interpreter, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    folders = [*map(str, Path(packages).glob("nvidia/*/lib")), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return python("gpu", arguments, interpreter)
