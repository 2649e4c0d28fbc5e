"""tritonclient's system shared memory, used in each of the ways that Triton's example clients use it."""

import uuid
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
import tritonclient.utils.shared_memory as shm
from tritonclient.utils import InferenceServerException, serialize_byte_tensor, serialized_byte_size

from tools.conformance.triton_calls import to_inputs
from tools.fixtures.small_models import TYPES, extremes, scores_inputs


@pytest.fixture(params=[http, grpc], ids=["http", "grpc"])
def transport(request):
    return request.param


@pytest.fixture
def client(server, transport):
    with transport.InferenceServerClient(server.address) as opened:
        opened.unregister_system_shared_memory()
        opened.unregister_cuda_shared_memory()
        yield opened


@pytest.fixture
def region(client):
    """Makes and registers a region, and returns its handle."""
    with ExitStack() as regions:

        def make(name, size):
            key = f"/jitney-test-{uuid.uuid4()}"
            handle = shm.create_shared_memory_region(name, key, size)
            regions.callback(shm.destroy_shared_memory_region, handle)
            client.register_system_shared_memory(name, key, size)
            return handle

        yield make


def shape_of(result, name):
    output = result.get_output(name)
    return list(output["shape"] if isinstance(output, dict) else output.shape)


@pytest.mark.parametrize("datatype", TYPES)
def test_every_datatype_goes_in_and_comes_out(client, region, transport, datatype):
    array = extremes(datatype)
    packed = serialize_byte_tensor(array) if datatype == "BYTES" else array
    size = serialized_byte_size(packed) if datatype == "BYTES" else array.nbytes
    source, destination = region("in", size), region("out", size)
    shm.set_shared_memory_region(source, [packed])
    x, y = transport.InferInput("x", array.shape, datatype), transport.InferRequestedOutput("y")
    x.set_shared_memory("in", size)
    y.set_shared_memory("out", size)
    result = client.infer(datatype, [x], outputs=[y])
    found = shm.get_contents_as_numpy(destination, array.dtype, shape_of(result, "y")).tolist()
    assert found == (np.vectorize(str.encode, [object])(array) if datatype == "BYTES" else array).tolist()


def test_tensors_share_a_region_and_the_same_objects_go_with_and_without_it(
    client, region, transport, reference
):
    handle = region("all", 512)
    inputs = to_inputs(transport, scores_inputs(2))
    outputs = [transport.InferRequestedOutput(name) for name in ("scores", "best")]
    # The names that are in shared memory in each request, which all have three rows.
    for seed, shared in [
        (2, "features offset scores best"),
        (5, ""),
        (8, "features best"),
        (11, "offset scores"),
    ]:
        arrays = scores_inputs(seed)
        offsets = {name: 128 * at for at, name in enumerate(shared.split())}
        for tensor in inputs:
            array = arrays[tensor.name()]
            tensor.set_data_from_numpy(array)
            if tensor.name() in offsets:
                shm.set_shared_memory_region(handle, [array], offsets[tensor.name()])
                tensor.set_shared_memory("all", array.nbytes, offsets[tensor.name()])
        for output in outputs:
            output.unset_shared_memory()
            if output.name() in offsets:
                output.set_shared_memory("all", 128, offsets[output.name()])

        result = client.infer("scores", inputs, outputs=outputs)
        found = {
            name: shm.get_contents_as_numpy(handle, dtype, shape_of(result, name), offsets[name]).copy()
            if name in offsets
            else result.as_numpy(name)
            for name, dtype in [("scores", np.float32), ("best", np.int64)]
        }
        reference("scores").check(arrays, found)


def test_regions_are_listed_until_they_are_unregistered(client, region, transport):
    def listed(name=""):
        status = client.get_system_shared_memory_status(name)
        if transport is grpc:
            return {it.name: it.byte_size for it in status.regions.values()}
        return {it["name"]: it["byte_size"] for it in status}

    for name, size in {"a": 8, "b-ü c": 16, "d": 24}.items():
        region(name, size)
    with pytest.raises(InferenceServerException, match="in use"):
        region("a", 8)
    assert listed("d") == {"d": 24}
    client.unregister_system_shared_memory("d")
    assert listed() == {"a": 8, "b-ü c": 16}
    client.unregister_system_shared_memory()
    assert listed() == {}
    cuda = client.get_cuda_shared_memory_status()
    assert len(cuda.regions if transport is grpc else cuda) == 0
