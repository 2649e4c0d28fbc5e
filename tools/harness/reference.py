"""Says what the right answers are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Arrays = Mapping[str, Any]


class Reference:
    """A model in Python's onnxruntime, which runs each request alone."""

    def __init__(self, path: str | Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.output_names: list[str] = [output.name for output in self.session.get_outputs()]

    def run(self, inputs: Arrays) -> dict[str, Any]:
        return dict(zip(self.output_names, self.session.run(None, dict(inputs)), strict=True))

    def check(self, inputs: Arrays, outputs: Arrays, tolerance: float = 1e-5) -> None:
        expected = self.run(inputs)
        assert outputs.keys() == expected.keys()
        for name, output in outputs.items():
            assert_same(output, expected[name], tolerance)


def assert_same(found: Any, expected: Any, tolerance: float = 0) -> None:
    found = np.asarray(found)
    assert found.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found.astype(expected.dtype), expected, rtol=0, atol=tolerance)
    else:
        # Clients differ on whether a string comes back as text or as bytes.
        values = [value.decode() if isinstance(value, bytes) else value for value in found.ravel().tolist()]
        assert values == expected.ravel().tolist()
