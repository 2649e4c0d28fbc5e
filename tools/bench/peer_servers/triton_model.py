"""A model for Triton's Python backend. Its dynamic batcher hands over requests of one shape."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from shared_model import load


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.model = load(arguments["model_name"])

    def execute(self, requests: list[Any]) -> list[Any]:
        columns = [
            np.concatenate(
                [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            )
            for name in self.model.input_names
        ]
        rows = self.model.run(columns)[:, np.newaxis]
        return [triton.InferenceResponse([triton.Tensor(self.model.output_name, row)]) for row in rows]
