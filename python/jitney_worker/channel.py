"""The socket to the server. Each message is a line of JSON, and may carry open files."""

from __future__ import annotations

import array
import json
import os
import socket
from functools import lru_cache
from typing import Any

MOST_FILES = 2
LONGEST_MESSAGE = 2000
# Runs repeat a few shapes, and for a quick model the work that follows from those outweighs the run itself.
REMEMBERED_SHAPES = 256
encode = json.JSONEncoder(separators=(",", ":")).encode
decode_order = lru_cache(REMEMBERED_SHAPES)(json.loads)


@lru_cache(REMEMBERED_SHAPES)
def encode_outputs(placed: tuple[object, ...]) -> bytes:
    return encode({"Ok": {"Outputs": placed}}).encode() + b"\n"


class Fault(Exception):
    """An error for the caller. Its `kind` is one of the server's, and decides the status."""

    def __init__(self, message: str, kind: str = "Other") -> None:
        super().__init__(message)
        self.kind = kind


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        # A model may have set a default timeout for new sockets.
        self.socket.setblocking(True)

    def receive(self) -> Any:
        return json.loads(self._rest_of(b""))

    def receive_order(self) -> Any:
        """The same object may come again, so it must not be changed."""
        return decode_order(self._rest_of(b""))

    def receive_with_files(self) -> tuple[Any, list[int]]:
        files = array.array("i")
        line, attachments, _, _ = self.socket.recvmsg(1 << 16, socket.CMSG_SPACE(MOST_FILES * files.itemsize))
        for _, _, data in attachments:
            files.frombytes(data)
        return json.loads(self._rest_of(line)), list(files)

    def _rest_of(self, line: bytes) -> bytes:
        while not line.endswith(b"\n"):
            more = self.socket.recv(1 << 16)
            if not more:
                # The server has gone, or has no more use for this process.
                os._exit(0)
            line += more
        return line

    def reply(self, value: object) -> None:
        self.socket.sendall(encode({"Ok": value}).encode() + b"\n")

    def reply_with_outputs(self, placed: tuple[object, ...]) -> None:
        self.socket.sendall(encode_outputs(placed))

    def refuse(self, fault: Fault) -> None:
        error = {"kind": fault.kind, "message": as_unicode(str(fault)[:LONGEST_MESSAGE])}
        self.socket.sendall(encode({"Err": error}).encode() + b"\n")


def as_unicode(text: str) -> str:
    """Escapes lone surrogates, which a Python string may hold and the server's JSON may not."""
    return text.encode(errors="backslashreplace").decode()
