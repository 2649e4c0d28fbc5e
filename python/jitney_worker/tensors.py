"""Arrays to and from the memory that is shared with the server."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .channel import Fault

if TYPE_CHECKING:
    from typing import TypeAlias

Array: TypeAlias = NDArray[Any]
# A tensor's datatype, shape, offset and length. The server reads it as it would an object with those fields.
Placed = tuple[str, tuple[int, ...], int, int]

DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BYTES": np.dtype(np.object_),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{
        f"{sign}INT{bits}": np.dtype(f"{sign.lower()}int{bits}")
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


class Buffer:
    """Every array is copied out, so a model may change its inputs, and keep them."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self.end = 0

    def read(self, placed: dict[str, Any]) -> Array:
        datatype, offset, length = placed["datatype"], placed["offset"], placed["length"]
        if datatype not in DTYPES:
            raise Fault(f"NumPy has no {datatype}")
        is_text = datatype == "BYTES"
        array: Any = np.empty(length, np.uint8) if is_text else np.empty(placed["shape"], DTYPES[datatype])
        done = os.preadv(self.descriptor, [array], offset)
        while done < length:
            done += os.preadv(self.descriptor, [memoryview(array).cast("B")[done:]], offset + done)
        return split_strings(array.tobytes()).reshape(placed["shape"]) if is_text else array

    def write(self, array: Array) -> Placed:
        """Puts an array of one of the `DTYPES` after the last one. Set `end` to 0 to start again."""
        datatype, offset = DATATYPES[array.dtype], self.end
        raw: Any = join_strings(array) if datatype == "BYTES" else np.ascontiguousarray(array)
        length = len(raw) if datatype == "BYTES" else raw.nbytes
        done = os.pwrite(self.descriptor, raw, offset)
        while done < length:
            done += os.pwrite(self.descriptor, memoryview(raw).cast("B")[done:], offset + done)
        self.end += length
        return datatype, array.shape, offset, length


def split_strings(raw: bytes) -> Array:
    """Each string follows its length, as four bytes."""
    strings, at = [], 0
    while at < len(raw):
        end = at + 4 + int.from_bytes(raw[at : at + 4], "little")
        strings.append(raw[at + 4 : end])
        at = end
    return np.array(strings, np.object_)


def join_strings(array: Array) -> bytes:
    return b"".join(len(string).to_bytes(4, "little") + string for string in array.flat)


def as_strings(array: Array, encode: Any) -> Array:
    strings = np.empty(math.prod(array.shape), np.object_)
    strings[:] = [encode(item) for item in array.ravel().tolist()]
    return strings.reshape(array.shape)
