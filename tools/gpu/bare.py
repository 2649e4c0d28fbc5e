"""ONNX Runtime with no server. Its C API lets this run the very library that Jitney loads."""

import time
from ctypes import CDLL, CFUNCTYPE, POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p, string_at
from statistics import mean, median
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from tools.bench.wire import Array, Request
from tools.gpu.models import Model
from tools.harness.processes import Failure

# Places in `OrtApi`, to which releases only append.
SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "CreateCpuMemoryInfo": 69,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
}
API_VERSION, LOG_ERRORS = 24, 3


class Runtime:
    def __init__(self, path: str) -> None:
        self.library = CDLL(path)
        self.library.OrtGetApiBase.restype = POINTER(c_void_p)
        table = CFUNCTYPE(POINTER(c_void_p), c_size_t)(self.library.OrtGetApiBase()[0])(API_VERSION)
        self.api = {name: CFUNCTYPE(c_void_p)(table[slot]) for name, slot in SLOTS.items()}
        self.environment = self.create("CreateEnv", LOG_ERRORS, b"bare")
        self.host_memory = self.create("CreateCpuMemoryInfo", 0, 0)

    def check(self, status: int | None) -> None:
        if status:
            message = string_at(self.api["GetErrorMessage"](c_void_p(status))).decode()
            raise Failure(f"ONNX Runtime failed outside the server: {message}")

    def create(self, name: str, *arguments: Any) -> c_void_p:
        result = c_void_p()
        self.check(self.api[name](*arguments, byref(result)))
        return result

    def lend(self, array: Array) -> c_void_p:
        data = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        shape = (c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim)
        datatype = np_dtype_to_tensor_dtype(array.dtype)
        return self.create("CreateTensorWithDataAsOrtValue", self.host_memory, *data, *shape, datatype)


class Session:
    """Inputs and outputs are in the host's memory, so each run on a GPU includes both copies."""

    def __init__(self, runtime: Runtime, model: Model, is_on_gpu: bool) -> None:
        self.runtime, self.model = runtime, model
        options = runtime.create("CreateSessionOptions")
        # More threads would spin, and take cores from the server.
        runtime.check(runtime.api["SetIntraOpNumThreads"](options, 1))
        if is_on_gpu:
            use_cuda = runtime.library.OrtSessionOptionsAppendExecutionProvider_CUDA
            use_cuda.restype = c_void_p
            runtime.check(use_cuda(options, 0))
        self.handle = runtime.create("CreateSession", runtime.environment, bytes(model.path), options)

    def close(self) -> None:
        self.runtime.api["ReleaseSession"](self.handle)

    def repeat(self, request: Request, seconds: float) -> tuple[list[float], Array]:
        """Runs at least once. Returns each run's time, and the first row's answer."""
        runtime, count = self.runtime, len(request)
        values = [runtime.lend(array) for array in request.values()]
        names = (c_char_p * count)(*map(str.encode, request))
        arguments = names, (c_void_p * count)(*values), c_size_t(count), (c_char_p * 1)(b"y"), c_size_t(1)
        times: list[float] = []
        end = time.perf_counter() + seconds
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            output = runtime.create("Run", self.handle, None, *arguments)
            times.append(time.perf_counter() - start)
            answer = string_at(runtime.create("GetTensorMutableData", output), 4 * self.model.width)
            runtime.api["ReleaseValue"](output)
        for value in values:
            runtime.api["ReleaseValue"](value)
        return times, np.frombuffer(answer, np.float32)

    def answer(self, request: Request) -> Array:
        return self.repeat(request, 0)[1]

    def times(self, rows: int, seconds: float) -> list[float]:
        batch = {name: array.repeat(rows, axis=0) for name, array in self.model.requests[0].items()}
        # A new shape's first run picks the kernels, and its second plans the memory.
        for _ in range(2):
            self.repeat(batch, 0)
        return self.repeat(batch, seconds)[0]

    def rows_per_second(self, rows: int, seconds: float) -> float:
        return rows / mean(self.times(rows, seconds))

    def single_run_seconds(self, seconds: float) -> float:
        return median(self.times(1, seconds))
