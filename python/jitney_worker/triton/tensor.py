"""A named array, and Triton's names for its types."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..tensors import DTYPES, Array, as_strings
from .errors import TritonModelException, unsupported

# In the order of Triton's numbers for them, which start at 1.
NUMBERED = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES"
TYPES = [DTYPES[name].type for name in NUMBERED.split()]
TRITON_STRING_TO_NUMPY = {f"TYPE_{name.replace('BYTES', 'STRING')}": it.type for name, it in DTYPES.items()}
DLPACK_CPU = (1, 0)


def triton_string_to_numpy(name: str) -> Any:
    return TRITON_STRING_TO_NUMPY[name]


def triton_to_numpy_type(number: int) -> Any:
    return TYPES[number - 1] if 1 <= number <= len(TYPES) else None


def numpy_to_triton_type(dtype: Any) -> int | None:
    kind = np.object_ if np.dtype(dtype).kind in "SU" else np.dtype(dtype)
    return next((number for number, known in enumerate(TYPES, 1) if kind == known), None)


class Tensor:
    def __init__(self, name: str, numpy_array: Array) -> None:
        if not isinstance(numpy_array, (np.ndarray, np.generic)):
            raise TritonModelException(
                f"tensor `{name}` needs a NumPy array, not {type(numpy_array).__name__}"
            )
        # Triton copies here too, so models reuse one array for several requests' outputs.
        self._name, self._array = name, np.array(numpy_array)

    @classmethod
    def _around(cls, name: str, array: Array) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._name, tensor._array = name, array
        return tensor

    @classmethod
    def from_dlpack(cls, name: str, source: Any) -> Tensor:
        """Takes a capsule, or anything that can make one."""
        try:
            array = np.from_dlpack(source if hasattr(source, "__dlpack__") else Capsule(source))
        except (BufferError, RuntimeError) as error:
            raise unsupported(f"tensor `{name}`", f"NumPy cannot read it, as on a GPU: {error}") from None
        return cls(name, array)

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int | None:
        return numpy_to_triton_type(self._array.dtype)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return self._array.__dlpack__()

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU


class Capsule:
    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CPU


def with_bytes(array: Array) -> Array:
    """Triton sends any object that is not `bytes` as its text."""
    if array.dtype.kind not in "OSU":
        return array
    return as_strings(array, lambda item: item if isinstance(item, bytes) else str(item).encode())
