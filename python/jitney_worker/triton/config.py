"""The model's configuration, as `auto_complete_config` and `initialize` see it."""

from __future__ import annotations

import json
from typing import Any

from ..channel import Fault
from ..spec import Spec
from ..tensors import DTYPES

Config = dict[str, Any]


def get_input_config_by_name(model_config: Config, name: str) -> Config | None:
    return next((it for it in model_config.get("input", []) if it["name"] == name), None)


def get_output_config_by_name(model_config: Config, name: str) -> Config | None:
    return next((it for it in model_config.get("output", []) if it["name"] == name), None)


def using_decoupled_model_transaction_policy(model_config: Config) -> bool:
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))


class ModelConfig:
    """What a model adds must not contradict its config.pbtxt."""

    def __init__(self, model_config: str) -> None:
        self._model_config: Config = json.loads(model_config)

    def as_dict(self) -> Config:
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        in_file = self._model_config["max_batch_size"]
        if max_batch_size < in_file:
            raise ValueError(
                f"config.pbtxt has a max_batch_size of {in_file}, which is above {max_batch_size}"
            )
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        self._model_config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, policy: Config) -> None:
        self._model_config.setdefault("model_transaction_policy", {}).update(policy)

    def add_input(self, input: Config) -> None:
        self._add("input", input, {"optional"})

    def add_output(self, output: Config) -> None:
        self._add("output", output, set())

    def _add(self, role: str, tensor: Config, optional_keys: set[str]) -> None:
        if set(tensor) - optional_keys != {"name", "data_type", "dims"}:
            raise ValueError(f"an {role} needs just a name, a data_type and dims, but has {sorted(tensor)}")
        tensor = {**tensor, "dims": [int(size) for size in tensor["dims"]]}
        listed = next((it for it in self._model_config[role] if it["name"] == tensor["name"]), None)
        if listed is None:
            self._model_config[role].append(tensor)
            return
        for key, value in tensor.items():
            if listed.get(key, value) not in (value, [], "TYPE_INVALID"):
                raise ValueError(
                    f"config.pbtxt gives {role} `{tensor['name']}` the {key} {listed[key]}, not {value}"
                )
        listed.update(tensor)


def spec_of(tensor: Config, is_batched: bool) -> Spec:
    """The tensor as `execute` sees it."""
    datatype = tensor["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES")
    if datatype not in DTYPES:
        raise Fault(
            f"`{tensor['name']}` has the data_type {tensor['data_type']}, which NumPy has no type for"
        )
    dims = tensor["reshape"]["shape"] if "reshape" in tensor else tensor["dims"]
    batch_axis: list[int | str] = ["batch"] if is_batched else []
    return Spec(tensor["name"], datatype, batch_axis + ["" if size == -1 else size for size in dims])
