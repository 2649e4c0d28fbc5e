"""Makes the package importable from the sources that the server sent, so it can import none of them."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any


class Embedded(importlib.abc.MetaPathFinder, importlib.abc.InspectLoader):
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self.sources else None

    def is_package(self, name: str) -> bool:
        return any(other.startswith(f"{name}.") for other in self.sources)

    def get_source(self, name: str) -> str:
        return self.sources[name]

    def get_code(self, name: str) -> CodeType:
        return compile(self.sources[name], f"<{name}>", "exec", dont_inherit=True)


def start(manifest: dict[str, Any]) -> None:
    sys.meta_path.insert(0, Embedded(manifest["modules"]))
    importlib.import_module("jitney_worker.family").serve(manifest)
