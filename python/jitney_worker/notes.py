"""What a model's first load found out, as lines of JSON that the server and later processes read.

Above all it lists the files of the model's folder that the load read. The server reloads the model when one
of them changes, and a later process refuses to load from a changed one, since its answers could differ.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from .channel import Fault, encode

MOST_FILES = 1000


class Notes:
    def __init__(self, descriptor: int, folder: str) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor, self.folder = descriptor, os.path.join(folder, "")
        self.is_recording = False
        self.read: dict[str, list[int] | None] = {}
        self.written: set[str] = set()
        self.loaded: dict[str, Any] | None = None
        self.refresh()
        sys.addaudithook(self._on_event)

    def refresh(self) -> None:
        for line in os.pread(self.descriptor, os.fstat(self.descriptor).st_size, 0).splitlines():
            note = json.loads(line)
            if "Read" in note:
                self.read[note["Read"]["path"]] = note["Read"]["stamp"]
            elif "Wrote" in note:
                self.written.add(note["Wrote"])
            elif "Loaded" in note:
                self.loaded = note["Loaded"]

    def add(self, kind: str, value: object) -> None:
        os.write(self.descriptor, f"{encode({kind: value})}\n".encode())

    def add_read(self, path: str) -> None:
        if self.is_recording and path not in self.read and len(self.read) < MOST_FILES:
            self.read[path] = stamp(path)
            self.add("Read", {"path": path, "stamp": self.read[path]})

    def check_files(self) -> None:
        for path, before in self.read.items():
            if path not in self.written and stamp(path) != before:
                raise Fault(f"{os.path.relpath(path, self.folder)} has changed since the model was loaded")

    def is_the_models_own(self, path: str) -> bool:
        """A virtual environment is often in the model's folder, and is no part of the model."""
        inner = path[len(self.folder) :]
        is_installed = "site-packages" in inner or "__pycache__" in inner or path.startswith(STANDARD_LIBRARY)
        return path.startswith(self.folder) and not is_installed and path.isprintable()

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._on_access(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "os.rename":
            self._on_access(arguments[1], True)

    def _on_access(self, file: Any, is_write: bool) -> None:
        if isinstance(file, int) or not (is_write or self.is_recording):
            return
        path = os.path.abspath(os.fsdecode(file))
        if not self.is_the_models_own(path) or path in self.written:
            return
        if not is_write:
            if not os.path.isdir(path):
                self.add_read(path)
        elif path in self.read or (self.is_recording and len(self.written) < MOST_FILES):
            # A model that changes a file itself must not be reloaded for it.
            self.written.add(path)
            self.add("Wrote", path)


STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def stamp(path: str) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_size, status.st_ctime_ns]
