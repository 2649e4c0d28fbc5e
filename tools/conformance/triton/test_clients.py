"""NVIDIA's tritonclient, unmodified."""

import asyncio
import queue
import shutil

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
import tritonclient.grpc as grpc
import tritonclient.grpc.aio as grpc_aio
import tritonclient.http as http
import tritonclient.http.aio as http_aio
from tritonclient.utils import InferenceServerException

from tools.conformance.triton_calls import infer, to_arrays, to_inputs
from tools.fixtures.small_models import TYPES, extremes, scores_inputs
from tools.harness.server import serve

each_transport = pytest.mark.parametrize("transport", [http, grpc], ids=["http", "grpc"])


@each_transport
def test_health_metadata_and_extensions(server, transport):
    as_json = {"as_json": True} if transport is grpc else {}
    with transport.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("scores", "1")
        assert not client.is_model_ready("nope")
        assert "statistics" in client.get_server_metadata(**as_json)["extensions"]
        assert client.get_model_metadata("scores", **as_json)["inputs"][1]["datatype"] == "INT64"
        config = client.get_model_config("scores", **as_json)
        assert config.get("config", config)["max_batch_size"] == 32
        assert "scores" in str(client.get_model_repository_index(**as_json))

        def rows():
            return int(
                client.get_inference_statistics("scores", **as_json)["model_stats"][0].get(
                    "inference_count", 0
                )
            )

        before = rows()
        client.infer("scores", to_inputs(transport, scores_inputs(2)))
        assert rows() == before + 3
        with pytest.raises(InferenceServerException) as refusal:
            client.get_model_metadata("nope")
        assert refusal.value.message().startswith("Request for unknown model")


@each_transport
@pytest.mark.parametrize("datatype", TYPES)
def test_every_datatype_as_binary(server, reference, transport, datatype):
    inputs = {"x": extremes(datatype)}
    reference(datatype).check(inputs, infer(transport, server.address, datatype, inputs), tolerance=0)


@pytest.mark.parametrize("datatype", TYPES)
def test_every_datatype_as_json(server, reference, datatype):
    inputs = {"x": extremes(datatype)}
    outputs = [http.InferRequestedOutput("y", binary_data=False)]
    with http.InferenceServerClient(server.address) as client:
        result = client.infer(datatype, to_inputs(http, inputs, binary_data=False), outputs=outputs)
    assert "data" in result.get_output("y")
    reference(datatype).check(inputs, to_arrays(result), tolerance=0)


@each_transport
def test_what_python_onnxruntime_cannot_take_comes_back_unchanged(server, transport):
    cases = {
        "BF16": np.array([[1.5, -3.0]], ml_dtypes.bfloat16),
        "BYTES": np.array([[b"\xff\xd8\x00not text", b""]], object),
    }
    for model, array in cases.items():
        assert infer(transport, server.address, model, {"x": array})["y"].tolist() == array.tolist()


@each_transport
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(server, reference, transport, algorithm):
    names = ["request_compression_algorithm", "response_compression_algorithm"]
    options = dict.fromkeys(names if transport is http else ["compression_algorithm"], algorithm)
    inputs = {"x": np.tile(extremes("FP32"), (1, 5000))}
    with transport.InferenceServerClient(server.address) as client:
        result = client.infer("FP32", to_inputs(transport, inputs), **options)
    reference("FP32").check(inputs, to_arrays(result))


@each_transport
def test_classification(server, reference, transport):
    inputs = scores_inputs(1)
    with transport.InferenceServerClient(server.address) as client:
        outputs = [transport.InferRequestedOutput("scores", class_count=2)]
        classes = client.infer("scores", to_inputs(transport, inputs), outputs=outputs).as_numpy("scores")
    scores = reference("scores").run(inputs)["scores"]
    found = np.array([[text.decode().split(":") for text in row] for row in classes], float)
    np.testing.assert_array_equal(found[..., 1], np.argsort(-scores)[:, :2])
    np.testing.assert_allclose(found[..., 0], -np.sort(-scores)[:, :2], atol=1e-5)


@pytest.mark.parametrize("transport", [http_aio, grpc_aio], ids=["http", "grpc"])
def test_asyncio_callers_share_batches(server, reference, transport):
    requests = [scores_inputs(seed) for seed in range(64)]

    async def call_all():
        async with transport.InferenceServerClient(server.address) as client:
            calls = [client.infer("scores", to_inputs(transport, inputs), priority=1) for inputs in requests]
            return await asyncio.gather(*calls)

    runs_before = server.metric("batch_rows_count", "scores")
    for inputs, result in zip(requests, asyncio.run(call_all()), strict=True):
        reference("scores").check(inputs, to_arrays(result))
    assert server.metric("batch_rows_count", "scores") - runs_before < len(requests)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(server, reference):
    requests = [scores_inputs(seed) for seed in range(20)]
    del requests[7]["offset"]
    replies = queue.Queue()
    with grpc.InferenceServerClient(server.address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for number, inputs in enumerate(requests):
            client.async_stream_infer("scores", to_inputs(grpc, inputs), request_id=str(number))
        for number, inputs in enumerate(requests):
            reply = replies.get(timeout=30)
            if number == 7:
                assert "missing input `offset`" in reply.message()
            else:
                assert reply.get_response().id == str(number)
                reference("scores").check(inputs, to_arrays(reply))


def test_an_asyncio_stream(server, reference):
    requests = [scores_inputs(seed) for seed in range(8)]

    async def send():
        for inputs in requests:
            yield {"model_name": "scores", "inputs": to_inputs(grpc_aio, inputs)}

    async def receive():
        async with grpc_aio.InferenceServerClient(server.address) as client:
            return [result async for result, _ in client.stream_infer(send())]

    for inputs, result in zip(requests, asyncio.run(receive()), strict=True):
        reference("scores").check(inputs, to_arrays(result))


@each_transport
def test_an_oversized_request_hears_why(server, transport):
    with pytest.raises(InferenceServerException, match="max_request_size"):
        infer(transport, server.address, "UINT8", {"x": np.zeros((1, 65 << 20), np.uint8)})


@each_transport
def test_loading_and_unloading_with_keys(folder, server, transport, tmp_path, monkeypatch):
    (tmp_path / "scores" / "3").mkdir(parents=True)
    shutil.copy(folder / "scores.onnx", tmp_path / "scores" / "3" / "model.onnx")
    monkeypatch.setenv("JITNEY_API_KEY", "caller")
    monkeypatch.setenv("JITNEY_ADMIN_KEY", "admin")
    caller, admin = ({"authorization": f"Bearer {key}"} for key in ("caller", "admin"))
    with (
        serve(f"--model-repository={tmp_path}", "--model-control-mode=explicit") as explicit,
        transport.InferenceServerClient(explicit.address) as client,
    ):
        assert client.is_server_ready() and not client.is_model_ready("scores", headers=caller)
        with pytest.raises(InferenceServerException, match="admin key"):
            client.load_model("scores", headers=caller)
        client.load_model("scores", headers=admin)
        client.infer("scores", to_inputs(transport, scores_inputs(0)), model_version="3", headers=caller)
        client.unload_model("scores", headers=admin)
        assert not client.is_model_ready("scores", headers=caller)


@each_transport
@pytest.mark.parametrize("max_batch_size", [0, 4])
def test_a_client_learns_from_the_config_what_to_send(transport, max_batch_size, tmp_path):
    """The steps of an image client: read the layout and the sizes, send an image, and ask for labels."""
    graph = "(float[N, C, H, W] image) => (float[N, C] means) {"
    graph += " means = ReduceMean<axes = [2, 3], keepdims = 0>(image) }"
    (tmp_path / "colour" / "1").mkdir(parents=True)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> graph {graph}')
    onnx.save(model, tmp_path / "colour" / "1" / "model.onnx")
    (tmp_path / "colour" / "labels.txt").write_text("red\ngreen\nblue\n")
    reshapes = (
        ["", ""] if max_batch_size else ["reshape { shape: [1, 3, 4, 6] }", "reshape { shape: [1, 3] }"]
    )
    (tmp_path / "colour" / "config.pbtxt").write_text(f"""
        max_batch_size: {max_batch_size}
        input {{ name: "image" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [3, 4, 6] {reshapes[0]} }}
        output {{ name: "means" data_type: TYPE_FP32 dims: [3] label_filename: "labels.txt" {reshapes[1]} }}
    """)
    as_json = {"as_json": True} if transport is grpc else {}
    with serve(tmp_path) as server, transport.InferenceServerClient(server.address) as client:
        config = client.get_model_config("colour", **as_json)
        config = config.get("config", config)
        assert config.get("max_batch_size", 0) == max_batch_size
        assert config["input"][0]["format"] == "FORMAT_NCHW"
        image = np.zeros([int(size) for size in config["input"][0]["dims"]], np.float32)
        image[1] = 9
        inputs = to_inputs(transport, {"image": image[None] if max_batch_size else image})
        result = client.infer(
            "colour", inputs, outputs=[transport.InferRequestedOutput("means", class_count=1)]
        )
    expected = [b"9.000000:1:green"]
    assert result.as_numpy("means").tolist() == ([expected] if max_batch_size else expected)
