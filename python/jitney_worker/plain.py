"""A file with `INPUTS`, `OUTPUTS` and `predict`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from .channel import REMEMBERED_SHAPES, Channel, Fault
from .model import Model
from .spec import Spec
from .tensors import DTYPES, Array, Buffer

Shape = tuple[int, ...]

EXAMPLE = '{"x": ("FP32", [-1, 30])}'


class PlainModel(Model):
    def __init__(self, module: ModuleType) -> None:
        missing = [name for name in ("INPUTS", "OUTPUTS", "predict") if not hasattr(module, name)]
        if missing:
            raise Fault(f"it defines no {' or '.join(missing)}; a model needs INPUTS, OUTPUTS and predict")
        self.predict = module.predict
        if not callable(self.predict) or inspect.iscoroutinefunction(self.predict):
            raise Fault("predict must be an ordinary function")
        specs, self.outputs = read_specs("INPUTS", module.INPUTS), read_specs("OUTPUTS", module.OUTPUTS)

        # Inputs go by name, but a lone input suits a parameter of any name.
        signature, names = inspect.signature(self.predict), [spec.name for spec in specs]
        parameters = signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        self.is_by_name = takes_any or len(names) > 1 or names[0] in parameters
        try:
            signature.bind(**dict.fromkeys(names)) if self.is_by_name else signature.bind(None)
        except TypeError as error:
            raise Fault(f"predict{signature} must take the INPUTS {names} by name: {error}") from None

        def is_optional(spec: Spec) -> bool:
            return spec.name in parameters and parameters[spec.name].default is not signature.empty

        self.inputs = [spec for spec in specs if not is_optional(spec)]
        self.optional_inputs = [spec for spec in specs if is_optional(spec)]
        self.names = [spec.name for spec in self.inputs + self.optional_inputs]
        self.check_shapes = lru_cache(REMEMBERED_SHAPES)(self._check_shapes)

    def run(self, inputs: list[Array | None], channel: Channel, buffer: Buffer) -> list[Array]:
        # The function may reshape its inputs in place.
        shapes = [None if it is None else it.shape for it in inputs]
        if self.is_by_name:
            result = self.predict(**{name: it for name, it in zip(self.names, inputs) if it is not None})
        else:
            result = self.predict(inputs[0])
        if type(result) is not dict:
            result = self.by_name(result)
        outputs = []
        for spec in self.outputs:
            if spec.name not in result:
                raise Fault(f"predict returned no output `{spec.name}`")
            outputs.append(spec.convert(result[spec.name]))
        self.check_shapes(tuple(shapes), *[output.shape for output in outputs])
        return outputs

    def by_name(self, result: Any) -> Mapping[str, Any]:
        if isinstance(result, Mapping):
            return result
        if hasattr(result, "columns") and all(spec.name in result.columns for spec in self.outputs):
            return {spec.name: result[spec.name] for spec in self.outputs}
        if len(self.outputs) > 1 or result is None:
            names = ", ".join(f"`{spec.name}`" for spec in self.outputs)
            raise Fault(f"predict must return a dict with {names}, but returned {type(result).__name__}")
        return {self.outputs[0].name: result}

    def _check_shapes(self, inputs: tuple[Shape | None, ...], *outputs: Shape) -> None:
        given = zip(self.inputs + self.optional_inputs, inputs)
        rows = [(spec.shape[0], shape[0]) for spec, shape in given if shape and spec.shape]
        for spec, shape in zip(self.outputs, outputs):
            spec.check_shape(shape)
            check_rows(spec, shape, rows)


def check_rows(spec: Spec, shape: Shape, rows: list[tuple[int | str, int]]) -> None:
    """A first axis that is declared as an input's is must have the size of that input's."""
    expected = [count for axis, count in rows if [axis] == spec.shape[:1] and isinstance(axis, str)]
    if expected and shape[0] not in expected:
        raise Fault(
            f"output `{spec.name}` has {shape[0]} rows for an input of {expected[0]}; if its first "
            'axis counts something else, give that a name in OUTPUTS, such as "boxes"'
        )


def read_specs(table: str, declared: Any) -> list[Spec]:
    if not isinstance(declared, Mapping) or not declared:
        raise Fault(f"{table} must be a dict such as {EXAMPLE}")
    return [read_spec(f"{table}[{name!r}]", name, entry) for name, entry in declared.items()]


def read_spec(place: str, name: Any, entry: Any) -> Spec:
    is_pair = isinstance(entry, (tuple, list)) and len(entry) == 2 and isinstance(entry[1], (tuple, list))
    if not isinstance(name, str) or not name or not is_pair:
        raise Fault(f"{place} must be a datatype and a shape, as in {EXAMPLE}")
    datatype, shape = entry
    if not isinstance(datatype, str) or datatype.upper() not in DTYPES:
        raise Fault(f"{place} has the datatype {datatype!r}; write one of {', '.join(DTYPES)}")
    return Spec(name, datatype.upper(), [read_size(place, size) for size in shape])


def read_size(place: str, size: Any) -> int | str:
    if isinstance(size, str):
        return size
    if size is not None and not (isinstance(size, (int, np.integer)) and size >= -1):
        raise Fault(f"{place} has the size {size!r}; write a whole number, or -1 for any")
    return "" if size is None or size == -1 else int(size)
