"""A `TritonPythonModel`, which gets a list of requests.

Such a model often reads an option from a request's first row, so no two callers ever share a request. The
server merges only requests of one row, and each row is made a request again here.
"""

from __future__ import annotations

import asyncio
import inspect
import json
import os
from typing import Any

import numpy as np

from ..channel import Channel, Fault
from ..model import Model
from ..spec import Spec
from ..tensors import Array, Buffer
from .config import Config, ModelConfig, spec_of, using_decoupled_model_transaction_policy
from .errors import no_decoupling, to_fault
from .requests import InferenceRequest, InferenceResponse, caller
from .tensor import Tensor, with_bytes


class TritonModel(Model):
    def __init__(self, model_class: Any, manifest: dict[str, Any], instance: int, gpu: int | None) -> None:
        self.config = config = completed(model_class, manifest["config"])
        self.is_batched = config["max_batch_size"] > 0
        self.inputs = [spec_of(it, self.is_batched) for it in config["input"] if not it.get("optional")]
        self.optional_inputs = [spec_of(it, self.is_batched) for it in config["input"] if it.get("optional")]
        self.outputs = [spec_of(it, self.is_batched) for it in config["output"]]
        self.input_names = [spec.name for spec in self.inputs + self.optional_inputs]
        self.output_names = [spec.name for spec in self.outputs]
        # It holds open files, so each runner makes its own.
        self.loop: asyncio.AbstractEventLoop | None = None

        self.model = model_class()
        if not hasattr(self.model, "execute"):
            raise Fault("its TritonPythonModel has no `execute`")
        self.has_finalize = hasattr(self.model, "finalize")
        if hasattr(self.model, "initialize"):
            self.model.initialize(
                {
                    "model_config": json.dumps(config),
                    "model_instance_kind": "CPU" if gpu is None else "GPU",
                    "model_instance_name": f"{config['name']}_0_{instance}",
                    "model_instance_device_id": str(gpu or 0),
                    "model_repository": os.path.dirname(os.path.dirname(manifest["path"])),
                    "model_version": str(manifest["version"]),
                    "model_name": config["name"],
                }
            )

    def run(self, inputs: list[Array | None], channel: Channel, buffer: Buffer) -> list[Array]:
        """The last input is there if the run is one whole request, and holds its parameters."""
        named = [(name, it) for name, it in zip(self.input_names, inputs) if it is not None]
        parameters = inputs[len(self.input_names)]
        if parameters is not None or not self.is_batched:
            request = self.request(named)
            request._parameters = "{}" if parameters is None else parameters.item().decode()
            # Like Triton, this hands over whatever shape the model gave.
            return self.outputs_of(self.execute([request], channel, buffer)[0])

        rows = range(len(named[0][1]) if named else 1)
        requests = [self.request([(name, it[row : row + 1]) for name, it in named]) for row in rows]
        answers = [self.outputs_of(response) for response in self.execute(requests, channel, buffer)]
        return [join_rows(spec, pieces) for spec, pieces in zip(self.outputs, zip(*answers))]

    def request(self, named: list[tuple[str, Array]]) -> InferenceRequest:
        return InferenceRequest("", 0, [Tensor._around(name, it) for name, it in named], self.output_names)

    def execute(self, requests: list[InferenceRequest], channel: Channel, buffer: Buffer) -> list[Any]:
        count, caller.link, caller.refusal = len(requests), (channel, buffer), None
        try:
            responses = self.model.execute(requests)
            if inspect.isawaitable(responses):
                self.loop = self.loop or asyncio.new_event_loop()
                responses = self.loop.run_until_complete(responses)
        finally:
            with caller.lock:
                caller.link = None
        # A model that catches this has shown only its fallback, which says nothing of how it treats rows.
        if caller.refusal is not None:
            raise caller.refusal
        if not isinstance(responses, list) or len(responses) != count:
            raise Fault(f"`execute` must return a list with a response for each of its {count} requests")
        return responses

    def outputs_of(self, response: Any) -> list[Array]:
        if not isinstance(response, InferenceResponse):
            raise Fault(f"`execute` returned {type(response).__name__} in place of an InferenceResponse")
        if error := response.error():
            raise to_fault(error)
        arrays = {tensor.name(): tensor.as_numpy() for tensor in response.output_tensors()}
        for name in self.output_names:
            if name not in arrays:
                raise Fault(f"`execute` returned no output `{name}`")
        return [spec.convert(with_bytes(arrays[spec.name])) for spec in self.outputs]

    def finalize(self) -> None:
        if self.has_finalize:
            self.model.finalize()


def join_rows(spec: Spec, pieces: tuple[Array, ...]) -> Array:
    first = pieces[0]
    spec.check_shape(first.shape)
    if len(first) != 1:
        problem = f"output `{spec.name}` has {len(first)} rows for a request of one"
        raise Fault(f"{problem}; set `merge_requests` to false to allow that")
    if any(piece.shape != first.shape for piece in pieces):
        raise Fault(f"the size of output `{spec.name}` depends on the data")
    return np.concatenate(pieces)


def completed(model_class: Any, config: Config) -> Config:
    if hasattr(model_class, "auto_complete_config"):
        result = model_class.auto_complete_config(ModelConfig(json.dumps(config)))
        if not isinstance(result, ModelConfig):
            raise Fault("`auto_complete_config` must return the configuration that it was given")
        config = result.as_dict()
    if using_decoupled_model_transaction_policy(config):
        raise Fault(str(no_decoupling("`decoupled`")))
    if not config["output"]:
        raise Fault("it has no outputs; list them in config.pbtxt, or add them in `auto_complete_config`")
    return config
