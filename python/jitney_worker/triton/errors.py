"""Errors as a Triton model raises and returns them."""

from __future__ import annotations

from ..channel import Fault


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


class TritonError:
    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        self._message, self._code = str(message), code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


KINDS = {TritonError.INVALID_ARG: "Data", TritonError.UNAVAILABLE: "Unavailable"}


def to_fault(error: TritonError) -> Fault:
    return Fault(error.message(), KINDS.get(error.code(), "Other"))


def from_fault(fault: dict[str, str]) -> TritonError:
    codes = {kind: code for code, kind in KINDS.items()}
    return TritonError(fault["message"], codes.get(fault["kind"], TritonError.INTERNAL))


def unsupported(what: str, reason: str) -> TritonModelException:
    return TritonModelException(f"{what} is not supported, since {reason}")


def no_decoupling(what: str) -> TritonModelException:
    return unsupported(what, "Jitney has no decoupled models, and gives each request exactly one reply")
