"""tritonclient on a pipeline."""

import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import np_to_triton_dtype

from tools.fixtures import small_models
from tools.harness.reference import Reference
from tools.harness.server import serve

STEPS = """[{ model = "FP32", version = 1, outputs = { y = "features" } }, "scores"]"""


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    small_models.write(folder)
    (folder / "jitney.toml").write_text(f"models.whole.steps = {STEPS}")
    with serve(folder / "FP32.onnx", folder / "scores.onnx", "--config", folder / "jitney.toml") as server:
        yield server.address, Reference(folder / "scores.onnx")


@pytest.mark.parametrize("triton", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_it_answers_as_its_steps_do(pipeline, triton):
    (address, reference), inputs = pipeline, small_models.scores_inputs(1)
    tensors = []
    for name, array in [("x", inputs["features"]), ("offset", inputs["offset"])]:
        tensors.append(triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array)
    with triton.InferenceServerClient(address) as client:
        result = client.infer("whole", tensors)
    reference.check(inputs, {"scores": result.as_numpy("scores"), "best": result.as_numpy("best").ravel()})


def test_grpc_gives_its_steps_in_triton_s_own_message(pipeline):
    with tritonclient.grpc.InferenceServerClient(pipeline[0]) as client:
        first, second = client.get_model_config("whole").config.ensemble_scheduling.step
    assert (first.model_name, first.model_version, second.model_version) == ("FP32", 1, -1)
    assert (dict(first.input_map), dict(first.output_map)) == ({"x": "x"}, {"y": "features"})
