"""grpcurl with no proto file, and NVIDIA's perf_analyzer."""

import base64
import json
import os
import re

import numpy as np
import pytest

from tools.conformance.documentation import examples, run_example
from tools.fixtures import small_models
from tools.fixtures.small_models import scores_inputs
from tools.harness.install import perf_analyzer_command
from tools.harness.paths import PROGRAMS
from tools.harness.processes import output_of
from tools.harness.server import serve


def grpcurl(server, *words, message=None):
    data = [] if message is None else ["-d", json.dumps(message)]
    return output_of(PROGRAMS / "grpcurl", "-plaintext", *data, server.address, *words, timeout=120)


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
    "options",
    [
        "-i http",
        "-i http --async",
        "-i grpc --async",
        "-i grpc --streaming --async",
        "-i http --shared-memory system",
        "-i grpc --async --shared-memory system",
        "-i grpc --streaming --async --shared-memory system",
    ],
)
def test_perf_analyzer_prints_server_side_times(server, options):
    # Any three windows count as stable, since this checks the protocol and not the speed.
    load = ["--concurrency-range", "8", "--measurement-interval", "400", "--stability-percentage", "999"]
    flags = ["-m", "scores", "-u", server.address, *load, *options.split()]
    report = output_of(*perf_analyzer_command(), *flags, timeout=120)
    times = re.search(r"queue (\d+) usec .* compute infer (\d+) usec", report)
    assert times and int(times[1]) > 0 and int(times[2]) > 0, report


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_perf_analyzer_prints_the_times_of_a_pipeline_s_steps(tmp_path, protocol):
    config = tmp_path / "jitney.toml"
    config.write_text('models.whole.steps = [{ model = "FP32", outputs = { y = "features" } }, "scores"]')
    load = ["--concurrency-range", "8", "--measurement-interval", "400", "--stability-percentage", "999"]
    with serve(*small_models.write(tmp_path), "--config", config) as server:
        flags = ["-m", "whole", "--shape", "x:4", "-u", server.address, "-i", protocol, *load]
        report = output_of(*perf_analyzer_command(), *flags, timeout=120)
    for step in ["FP32", "scores"]:
        assert re.search(rf"{step}, version: ?\S*\s+Inference count: [1-9]", report), report


@pytest.mark.parametrize("example", examples("cli_clients"), ids=str)
def test_the_manuals_examples(server, example, monkeypatch):
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
    run_example(example, server)
