"""A runner's loop: one batch in, one batch out."""

from __future__ import annotations

import faulthandler
import os
import sys
from dataclasses import asdict
from typing import Any, NoReturn

from . import system
from .channel import Channel, Fault
from .loading import load
from .log import describe, log
from .model import Model
from .notes import Notes

# An output exists in the runner, in the shared memory and in the server at the same time.
COPIES_OF_AN_OUTPUT = 3


def serve(
    files: list[int],
    settings: dict[str, Any],
    model: Model | None,
    apart: str,
    manifest: dict[str, Any],
    notes: Notes,
) -> NoReturn:
    """Never returns, since a fork must not carry on with its parent's loop."""
    code = 1
    try:
        channel = Channel(files[0])
        # The server learns of a crash when this socket closes, so no child of the model's may hold it.
        os.register_at_fork(after_in_child=channel.socket.close)
        faulthandler.enable(log.pipe, all_threads=False)
        try:
            model = prepare(model, settings, apart, manifest, notes)
        except Fault as fault:
            channel.refuse(fault)
        else:
            channel.reply(hello(model, apart))
            run_batches(model, channel, files[1], settings["model_memory"], notes)
        code = 0
    except SystemExit as stop:
        log.exception(stop)
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        log.exception(error)
    finally:
        os._exit(code & 0xFF)


def prepare(
    model: Model | None, settings: dict[str, Any], apart: str, manifest: dict[str, Any], notes: Notes
) -> Model:
    if model is None:
        gpu = None if settings["device"] == "Cpu" else settings["device"]["Cuda"]
        try:
            model = load(manifest, notes, settings["serial"], gpu)
        except Fault as fault:
            if notes.loaded is None:
                raise
            raise Fault(f"{fault}; each worker loads its own copy, since {apart}") from None
        note_loaded(notes, model, apart)
        return model
    notes.refresh()
    system.limit_allocations(settings["model_memory"])
    if "torch" in sys.modules and settings["threads"] != manifest["threads"]:
        sys.modules["torch"].set_num_threads(settings["threads"])
    return model


def note_loaded(notes: Notes, model: Model, apart: str | None) -> None:
    if notes.loaded is None:
        # PyTorch can be given more threads after a fork. NumPy's BLAS fixes its number as it is imported.
        can_add_threads = not apart and "torch" in sys.modules
        notes.add("Loaded", {"apart": apart, "config": model.config, "can_add_threads": can_add_threads})


def hello(model: Model, apart: str) -> dict[str, Any]:
    return {
        **{
            role: list(map(asdict, getattr(model, role))) for role in ("inputs", "optional_inputs", "outputs")
        },
        "warnings": [],
        "traits": {
            "loads_apart": apart or None,
            "takes_requests": model.config is not None,
            "wants_notice": model.has_finalize,
        },
    }


def run_batches(model: Model, channel: Channel, buffer_file: int, model_memory: int, notes: Notes) -> None:
    from .tensors import Buffer

    buffer = Buffer(buffer_file)
    while (order := channel.receive_order()) is not None:
        if notes.is_recording and not order["is_trial"]:
            notes.refresh()
        # A model may put off reading its files until it first runs.
        log.is_trial = notes.is_recording = order["is_trial"]
        try:
            outputs = model.run([it and buffer.read(it) for it in order["inputs"]], channel, buffer)
            if sum([output.nbytes for output in outputs]) * COPIES_OF_AN_OUTPUT > model_memory:
                raise MemoryError
            buffer.end = 0
            placed = tuple(map(buffer.write, outputs))
        except Exception as error:
            channel.refuse(as_fault(error))
        else:
            del outputs
            channel.reply_with_outputs(placed)
    log.is_trial = notes.is_recording = False
    finalize(model)
    channel.reply(None)


def as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    # PyTorch has no class for running out of the CPU's memory.
    if (
        isinstance(error, MemoryError)
        or "OutOfMemory" in type(error).__name__
        or "can't allocate memory" in str(error)
    ):
        return Fault(describe(error), "OutOfMemory")
    log.exception(error)
    return Fault(describe(error), "Data" if isinstance(error, ValueError) else "Other")


def finalize(model: Model) -> None:
    try:
        model.finalize()
    except Exception as error:
        log.exception(error)
