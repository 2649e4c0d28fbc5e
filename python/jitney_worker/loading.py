"""Runs the model's file, and says where it went wrong if it does."""

from __future__ import annotations

import base64
import os
import sys
import traceback
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from .channel import Fault
from .log import describe, log
from .model import Model
from .notes import Notes

OLDEST_PYTHON = (3, 9)
PACKAGE = "model_folder"


def load(manifest: dict[str, Any], notes: Notes, instance: int, gpu: int | None) -> Model:
    notes.refresh()
    notes.check_files()
    notes.is_recording = notes.loaded is None
    try:
        if sys.version_info < OLDEST_PYTHON:
            raise Fault("it needs Python 3.9 or later; point `python` at one")
        return _load(manifest, notes, instance, gpu)
    except Fault:
        raise
    except BaseException as error:
        log.exception(error)
        if isinstance(error, ModuleNotFoundError) and error.name:
            notes.add_read(os.path.join(notes.folder, *error.name.split(".")) + ".py")
        raise Fault(explain(error, notes)) from None
    finally:
        notes.is_recording = False


def _load(manifest: dict[str, Any], notes: Notes, instance: int, gpu: int | None) -> Model:
    from .plain import PlainModel
    from .triton import utils
    from .triton.model import TritonModel

    source, folder = base64.b64decode(manifest["source"]), os.path.dirname(manifest["path"])
    # The file may only import its class from another.
    if b"TritonPythonModel" in source or (manifest["config"]["output"] and b"predict" not in source):
        notes.add_folder(os.path.dirname(folder))
        sys.path += [os.path.dirname(folder), folder]
    else:
        os.chdir(folder)
        sys.path.insert(0, folder)
        if gpu is not None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
    utils.model_folder = folder
    sys.modules["triton_python_backend_utils"] = sys.modules["c_python_backend_utils"] = utils

    module = run_file(manifest["path"], source, notes)
    if not hasattr(module, "TritonPythonModel"):
        return PlainModel(module)
    return TritonModel(module.TritonPythonModel, manifest, instance, gpu)


def run_file(path: str, source: bytes, notes: Notes) -> ModuleType:
    def find_own_modules(folder: str) -> FileFinder:
        if not notes.own_path(os.path.join(folder, "")):
            raise ImportError
        return FileFinder(folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (UncachedLoader, [".py"]))

    folder, file = os.path.split(path)
    sys.argv = [path]
    sys.path_hooks.insert(0, find_own_modules)
    # This lets the file import its neighbours as `from . import helper`, as in Triton.
    package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
    package.__path__ = [folder]

    # A pickle finds its classes by the module's name. A tokenize.py must not replace Python's own.
    name = os.path.splitext(file)[0]
    module = ModuleType(f"{name}_model" if name in sys.modules else name)
    module.__file__, module.__package__ = path, PACKAGE

    def in_model(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(module, name)

    # A training script pickles its own classes as those of `__main__`.
    vars(sys.modules["__main__"])["__getattr__"] = in_model
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


class UncachedLoader(SourceFileLoader):
    """Python's cache takes a file that was edited within one second, to the same length, for unchanged."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def explain(error: BaseException, notes: Notes) -> str:
    """Names the last line of the model's own code that was reached."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    problem = describe(error)
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
        problem = f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, ModuleNotFoundError):
        problem += "; install it, or point `python` at an environment that has it"
    places = [f"{file}, line {line}: " for file, line in frames if notes.own_path(file)]
    return "".join(places[-1:]) + problem
