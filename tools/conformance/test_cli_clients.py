"""grpcurl with no proto file, and NVIDIA's perf_analyzer."""

import base64
import json
import os
import re
import subprocess

import numpy as np
import pytest

from tools.conformance.documentation import examples, run_example
from tools.fixtures.small_models import scores_inputs
from tools.harness.paths import ROOT

TOOLS = ROOT / ".venvs/tools"


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout


def grpcurl(server, *words, message=None):
    data = [] if message is None else ["-d", json.dumps(message)]
    return output_of(TOOLS / "bin/grpcurl", "-plaintext", *data, server.address, *words)


def test_grpcurl_finds_the_services_by_reflection(server):
    assert "tensorflow.serving.PredictionService" in grpcurl(server, "list").split()
    assert "raw_input_contents = 7" in grpcurl(server, "describe", "inference.ModelInferRequest")
    assert json.loads(grpcurl(server, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    message = {"model_spec": {"name": "scores"}, "metadata_field": ["signature_def"]}
    assert "DT_FLOAT" in grpcurl(
        server, "tensorflow.serving.PredictionService/GetModelMetadata", message=message
    )


def test_grpcurl_infers_with_typed_contents(server, reference):
    inputs = scores_inputs(1)
    tensors = [
        {
            "name": name,
            "datatype": kind.upper(),
            "shape": array.shape,
            "contents": {f"{kind}_contents": array.ravel().tolist()},
        }
        for (name, array), kind in zip(inputs.items(), ["fp32", "int64"], strict=True)
    ]
    message = {"model_name": "scores", "inputs": tensors}
    reply = json.loads(grpcurl(server, "inference.GRPCInferenceService/ModelInfer", message=message))
    scores, best = map(base64.b64decode, reply["rawOutputContents"])
    outputs = {
        "scores": np.frombuffer(scores, np.float32).reshape(-1, 3),
        "best": np.frombuffer(best, np.int64),
    }
    reference("scores").check(inputs, outputs)


@pytest.mark.parametrize(
    "options", ["-i http", "-i http --async", "-i grpc --async", "-i grpc --streaming --async"]
)
def test_perf_analyzer_prints_server_side_times(server, options):
    glibc = TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = [glibc / "ld-linux-x86-64.so.2", "--library-path", f"{glibc}:{TOOLS / 'lib'}"]
    program = TOOLS / "perf/perf_analyzer/bin/perf_analyzer"
    program.chmod(0o755)
    # Any three windows count as stable, since this checks the protocol and not the speed.
    load = ["--concurrency-range", "8", "--measurement-interval", "400", "--stability-percentage", "999"]
    report = output_of(*loader, program, "-m", "scores", "-u", server.address, *load, *options.split())
    times = re.search(r"queue (\d+) usec .* compute infer (\d+) usec", report)
    assert times and int(times[1]) > 0 and int(times[2]) > 0, report


@pytest.mark.parametrize("example", examples("tools"), ids=str)
def test_the_manuals_examples(server, example, monkeypatch):
    monkeypatch.setenv("PATH", str(TOOLS / "bin"), prepend=os.pathsep)
    run_example(example, server)
