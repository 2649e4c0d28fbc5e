"""The stubs of tensorflow-serving-api, unmodified, and the REST API as its tutorials use it."""

import grpc
import pytest
import requests
import tensorflow as tf
from google.protobuf import json_format
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

from tools.conformance.documentation import examples, run_example
from tools.fixtures.small_models import TYPES, extremes, scores_inputs


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return prediction_service_pb2_grpc.PredictionServiceStub(channel)


@pytest.mark.parametrize("model", [*TYPES, "scores"])
@pytest.mark.parametrize("size", [1, None], ids=["typed", "packed"])
def test_predict(stub, reference, model, size):
    # `make_tensor_proto` uses the typed fields for one element, and `tensor_content` for more.
    inputs = scores_inputs(2) if model == "scores" else {"x": extremes(model)[-(size or 2) :, :size]}
    request = predict_pb2.PredictRequest(
        model_spec={"name": model, "version": {"value": 1}, "signature_name": "serving_default"},
        inputs={name: tf.make_tensor_proto(array) for name, array in inputs.items()},
    )
    response = stub.Predict(request, timeout=30)
    assert response.model_spec == request.model_spec
    reference(model).check(inputs, {name: tf.make_ndarray(proto) for name, proto in response.outputs.items()})


def test_metadata_and_status_agree_between_grpc_and_rest(server, channel, stub):
    spec = {"name": "scores"}
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec=spec, metadata_field=["signature_def"]
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    features = signatures.signature_def["serving_default"].inputs["features"]
    assert (features.dtype, tf.TensorShape(features.tensor_shape).as_list()) == (tf.float32, [None, 4])
    over_rest = requests.get(f"{server.url}/v1/models/scores/metadata").json()["metadata"]["signature_def"]
    assert json_format.ParseDict(over_rest, type(signatures)()) == signatures

    request = get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    status = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request)
    assert status.model_version_status[0].state == get_model_status_pb2.ModelVersionStatus.AVAILABLE
    assert json_format.Parse(requests.get(f"{server.url}/v1/models/scores").text, type(status)()) == status


def test_the_example_methods_say_what_to_use(stub):
    calls = [
        (stub.Classify, classification_pb2.ClassificationRequest()),
        (stub.Regress, regression_pb2.RegressionRequest()),
        (stub.MultiInference, inference_pb2.MultiInferenceRequest()),
    ]
    for method, request in calls:
        with pytest.raises(grpc.RpcError, match="use Predict") as refusal:
            method(request)
        assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_rest_in_both_forms(server, reference):
    inputs, url = scores_inputs(2), f"{server.url}/v1/models/scores:predict"
    columns = {name: array.tolist() for name, array in inputs.items()}
    reference("scores").check(inputs, requests.post(url, json={"inputs": columns}).json()["outputs"])
    instances = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows = requests.post(url, json={"instances": instances}).json()["predictions"]
    reference("scores").check(inputs, {name: [row[name] for row in rows] for name in rows[0]})


@pytest.mark.parametrize("example", examples("tf_serving"), ids=str)
def test_the_manuals_examples(server, example):
    run_example(example, server)
