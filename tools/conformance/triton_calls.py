"""Arrays in and arrays out, through either of tritonclient's transports."""

from types import ModuleType
from typing import Any

from tritonclient.utils import np_to_triton_dtype

from tools.harness.reference import Arrays


def to_inputs(transport: ModuleType, arrays: Arrays, **options: bool) -> list[Any]:
    inputs = []
    for name, array in arrays.items():
        inputs.append(transport.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **options)
    return inputs


def to_arrays(result: Any) -> dict[str, Any]:
    response = result.get_response()
    if isinstance(response, dict):
        names = [output["name"] for output in response["outputs"]]
    else:
        names = [output.name for output in response.outputs]
    return {name: result.as_numpy(name) for name in names}


def infer(transport: ModuleType, address: str, model: str, arrays: Arrays) -> dict[str, Any]:
    with transport.InferenceServerClient(address) as client:
        return to_arrays(client.infer(model, to_inputs(transport, arrays)))
