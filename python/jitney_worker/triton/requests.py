"""Requests and responses, both those that a model is given and those that it sends to other models."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import Iterable
from typing import Any

from ..channel import Channel
from ..log import log
from ..tensors import Buffer
from .errors import TritonError, TritonModelException, from_fault, no_decoupling, unsupported
from .tensor import Tensor, with_bytes

MOST_CALLS_AT_ONCE = 256


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: Any = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        if parameters:
            raise unsupported("`parameters` in a response", "Jitney's replies have none; use an output")
        self._outputs = list(output_tensors)
        self._error = error if error is None or isinstance(error, TritonError) else TritonError(error)

    def output_tensors(self) -> list[Tensor]:
        return self._outputs

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return ""


class Trace:
    def get_context(self) -> None:
        return None


class InferenceRequest:
    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str | bytes = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: object = None,
        trace: object = None,
        parameters: dict[str, Any] | None = None,
    ) -> None:
        if correlation_id or flags:
            raise unsupported("a sequence", "Jitney keeps no state between requests")
        self._id, self._inputs, self._outputs = request_id, list(inputs), list(requested_output_names)
        self._model = (
            model_name.decode(errors="replace") if isinstance(model_name, bytes) else str(model_name)
        )
        self._version, self._timeout = int(model_version), int(timeout)
        self._parameters = json.dumps(parameters) if parameters else "{}"

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def requested_output_names(self) -> list[str]:
        return self._outputs

    def parameters(self) -> str:
        return self._parameters

    def request_id(self) -> str:
        return self._id

    def timeout(self) -> int:
        return self._timeout

    def correlation_id(self) -> int:
        return 0

    def flags(self) -> int:
        return 0

    def trace(self) -> Trace:
        return Trace()

    def is_cancelled(self) -> bool:
        """A run whose callers have all gone is killed."""
        return False

    def get_response_sender(self) -> None:
        raise no_decoupling("`get_response_sender`")

    def exec(self, decoupled: bool = False) -> InferenceResponse:
        if decoupled:
            raise no_decoupling("`decoupled=True`")
        return caller.call([self])[0]

    def async_exec(self, decoupled: bool = False) -> asyncio.Future[InferenceResponse]:
        if decoupled:
            raise no_decoupling("`decoupled=True`")
        return caller.call_soon(self)


class Caller:
    """Sends requests to other models, through the server."""

    def __init__(self) -> None:
        # There is one only during `execute`. The lock keeps a model's threads in turn on it.
        self.link: tuple[Channel, Buffer] | None = None
        self.lock = threading.Lock()
        # Of a call in the run that is under way.
        self.refusal: TritonModelException | None = None
        self.waiting: list[tuple[InferenceRequest, asyncio.Future[InferenceResponse]]] = []

    def call(self, requests: list[InferenceRequest]) -> list[InferenceResponse]:
        """The requests run side by side."""
        with self.lock:
            if self.link is None:
                raise TritonModelException("another model can be called only during `execute`")
            if log.is_trial:
                self.refusal = TritonModelException("it calls other models, which get no made-up inputs")
                raise self.refusal
            channel, buffer = self.link
            buffer.end = 0
            channel.reply({"Calls": [order(request, buffer) for request in requests]})
            return [response(result, buffer) for result in channel.receive()]

    def call_soon(self, request: InferenceRequest) -> asyncio.Future[InferenceResponse]:
        """The requests that a model makes before it next waits are sent together."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self.waiting.append((request, future))
        loop.call_soon(self.send_waiting)
        return future

    def send_waiting(self) -> None:
        sent, self.waiting = self.waiting[:MOST_CALLS_AT_ONCE], self.waiting[MOST_CALLS_AT_ONCE:]
        sent = [(request, future) for request, future in sent if not future.cancelled()]
        try:
            responses = self.call([request for request, _ in sent]) if sent else []
        except Exception as error:
            for _, future in sent:
                future.set_exception(error)
        else:
            for (_, future), answer in zip(sent, responses):
                future.set_result(answer)


def order(request: InferenceRequest, buffer: Buffer) -> dict[str, Any]:
    return {
        "model": request._model,
        "version": None if request._version < 0 else request._version,
        "inputs": [(it.name(), buffer.write(with_bytes(it.as_numpy()))) for it in request._inputs],
        "outputs": request._outputs,
        "timeout_micros": max(request._timeout, 0),
        "parameters": None if request._parameters == "{}" else request._parameters,
    }


def response(result: dict[str, Any], buffer: Buffer) -> InferenceResponse:
    if "Err" in result:
        return InferenceResponse(error=from_fault(result["Err"]))
    return InferenceResponse(Tensor._around(name, buffer.read(placed)) for name, placed in result["Ok"])


caller = Caller()
