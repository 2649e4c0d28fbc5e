"""A real model from the hub, under concurrent callers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tritonclient.grpc
import tritonclient.http
from huggingface_hub import hf_hub_download

from tools.conformance.triton_calls import infer
from tools.harness.reference import Reference
from tools.harness.server import serve

REPOSITORY, MODEL = "Xenova/all-MiniLM-L6-v2", "all-MiniLM-L6-v2"
CALLERS = 32


@pytest.fixture(scope="module")
def server():
    with serve(f"hf:{REPOSITORY}") as running:
        yield running


def tokens(seed):
    ids = np.array([[101, *np.random.default_rng(seed).integers(1000, 20000, 14 + 16 * (seed % 2)), 102]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def over_json(server, inputs):
    tensors = [
        {"name": k, "datatype": "INT64", "shape": v.shape, "data": v.tolist()} for k, v in inputs.items()
    ]
    reply = requests.post(f"{server.url}/v2/models/{MODEL}/infer", json={"inputs": tensors}).json()
    return {output["name"]: np.reshape(output["data"], output["shape"]) for output in reply["outputs"]}


def over_binary(server, inputs):
    return infer(tritonclient.http, server.address, MODEL, inputs)


def over_grpc(server, inputs):
    return infer(tritonclient.grpc, server.address, MODEL, inputs)


@pytest.mark.parametrize("call", [over_json, over_binary, over_grpc])
def test_callers_share_batches_and_get_their_own_answers(server, call):
    # Offline, so this also shows that the server left the file where Python's library looks.
    reference = Reference(hf_hub_download(REPOSITORY, "onnx/model.onnx", local_files_only=True))
    inputs = [tokens(seed) for seed in range(4 * CALLERS)]
    runs_before = server.metric("batch_rows_count", MODEL)
    with ThreadPoolExecutor(CALLERS) as callers:
        outputs = list(callers.map(lambda request: call(server, request), inputs))

    assert server.metric("batch_rows_count", MODEL) - runs_before < len(inputs)
    for request, reply in zip(inputs, outputs, strict=True):
        reference.check(request, reply, tolerance=1e-4)
