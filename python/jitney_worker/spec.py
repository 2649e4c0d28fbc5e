"""A tensor as a model declares it, and the check of an output against that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .channel import Fault
from .log import describe
from .tensors import DTYPES, Array, as_strings


@dataclass
class Spec:
    name: str
    datatype: str
    # A string is an axis of any size. It may be empty, or name the axis.
    shape: list[int | str]

    def convert(self, value: Any) -> Array:
        """Gives an output its declared type, as long as that changes no value by more than rounding."""
        dtype = DTYPES[self.datatype]
        try:
            if self.datatype == "BYTES":
                # NumPy's own string types would drop the zeros at a string's end.
                return as_strings(np.asarray(value, np.object_), as_bytes)
            array = np.asarray(value)
            if array.dtype == np.object_:
                array = np.asarray(array.tolist())
        except Exception as error:
            raise Fault(
                f"output `{self.name}` is not an array of {self.datatype}: {describe(error)}"
            ) from None
        if array.dtype == dtype:
            return array
        kinds = {"f": "fiub", "i": "iub", "u": "iub", "b": "b"}[dtype.kind]
        if array.size and array.dtype.kind not in kinds:
            raise Fault(f"output `{self.name}` is declared as {self.datatype}, but is {array.dtype}")
        with np.errstate(over="ignore"):
            converted = array.astype(dtype)
        changed = np.isinf(converted) & np.isfinite(array) if dtype.kind == "f" else converted != array
        if changed.any():
            raise Fault(f"output `{self.name}` holds a value that does not fit {self.datatype}")
        return converted

    def check_shape(self, shape: tuple[int, ...]) -> None:
        fits = len(self.shape) == len(shape) and all(
            isinstance(declared, str) or declared == size for declared, size in zip(self.shape, shape)
        )
        if not fits:
            declared = [-1 if isinstance(size, str) else size for size in self.shape]
            raise Fault(f"output `{self.name}` is declared as {declared}, but has the shape {list(shape)}")


def as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, (bytes, bytearray)):
        return bytes(item)
    raise TypeError(f"it holds {type(item).__name__}, not str or bytes")
