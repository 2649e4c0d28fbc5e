"""KServe's Python SDK, unmodified."""

import asyncio

import pytest
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype

from tools.fixtures.small_models import TYPES, extremes, scores_inputs


def request_for(model, arrays, binary):
    inputs = [
        InferInput(name, list(array.shape), from_np_dtype(array.dtype)) for name, array in arrays.items()
    ]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array, binary_data=binary)
    return InferRequest(model, inputs, request_id="mine")


async def over_rest(server, request):
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    try:
        assert await client.is_server_live(server.url) and await client.is_server_ready(server.url)
        assert await client.is_model_ready(server.url, request.model_name)
        return await client.infer(server.url, request, model_name=request.model_name)
    finally:
        await client.close()


async def over_grpc(server, request):
    async with InferenceGRPCClient(server.address) as client:
        assert await client.is_server_live() and await client.is_server_ready()
        assert await client.is_model_ready(request.model_name)
        return await client.infer(request)


# The SDK itself sends FP16 only as binary data.
CASES = [
    (model, binary) for model in [*TYPES, "scores"] for binary in [False, True] if binary or model != "FP16"
]


@pytest.mark.parametrize("call", [over_rest, over_grpc])
@pytest.mark.parametrize(("model", "binary"), CASES)
def test_answers_match(server, reference, call, model, binary):
    inputs = scores_inputs(2) if model == "scores" else {"x": extremes(model)}
    response = asyncio.run(call(server, request_for(model, inputs, binary)))
    assert (response.id, response.model_name) == ("mine", model)
    reference(model).check(inputs, {output.name: output.as_numpy() for output in response.outputs})


@pytest.mark.parametrize("call", [over_rest, over_grpc])
def test_an_errors_text_reaches_the_caller(server, call):
    with pytest.raises(Exception, match="must have datatype FP32, but got INT8"):
        asyncio.run(call(server, request_for("FP32", {"x": extremes("INT8")}, binary=False)))
