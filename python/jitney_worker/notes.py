"""What a model's first load found out, as lines of JSON that the server and later processes read.

Above all it lists the files of the model's folder that the load read. The server reloads the model when one
of them changes, and a later process refuses to read a changed one, since its answers could differ.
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
        # Each way to spell one of the model's folders, and the server's own way.
        self.spellings: dict[str, str] = {}
        self.add_folder(folder)
        # The files that this process, or its parent, has already found to be unchanged.
        self.checked: set[str] = set()
        self.is_recording = False
        self.read: dict[str, list[int] | None] = {}
        self.written: set[str] = set()
        self.loaded: dict[str, Any] | None = None
        self.refresh()
        sys.addaudithook(self._on_event)

    def add_folder(self, folder: str) -> None:
        for spelling in (folder, os.path.abspath(folder), os.path.realpath(folder)):
            self.spellings.setdefault(os.path.join(spelling, ""), os.path.join(folder, ""))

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
        for path in self.read:
            self.check(path)

    def check(self, path: str) -> None:
        if path not in self.written and stamp(path) != self.read[path]:
            name = os.path.relpath(path, self.folder)
            raise Fault(f"{name} has changed since the model was loaded", "Unavailable")

    def own_path(self, path: str) -> str | None:
        """The path as the server spells it, if it is in the model's folder."""
        for spelling, folder in self.spellings.items():
            if path.startswith(spelling) and path.isprintable():
                inner = path[len(spelling) :]
                # A virtual environment is often in the model's folder, and is no part of the model.
                is_installed = "site-packages" in inner or path.startswith(STANDARD_LIBRARY)
                return None if is_installed or "__pycache__" in inner else folder + inner
        return None

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._on_access(arguments[0], bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "os.rename":
            self._on_access(arguments[1], True)

    def _on_access(self, file: Any, is_write: bool) -> None:
        path = None if isinstance(file, int) else self.own_path(os.path.abspath(os.fsdecode(file)))
        if path is None or path in self.written:
            return
        if not is_write:
            if self.is_recording and not os.path.isdir(path):
                self.add_read(path)
            # Only a first reading is checked, since a model may mean to read a file anew in every run.
            if path in self.read and path not in self.checked:
                self.check(path)
                self.checked.add(path)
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
