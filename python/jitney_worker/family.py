"""The model's process. It loads the model once, and forks a runner whenever the server asks for one.

Forks share the weights, start in milliseconds, and answer alike whatever is on disk by then. But a fork has
none of its parent's threads, and would share its connections. If loading leaves any, this process starts
afresh, and each runner loads the model for itself.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
from typing import Any, NoReturn

from . import runner, system
from .channel import Channel, Fault
from .loading import load
from .log import log
from .model import Model
from .notes import Notes
from .randomness import find_reseeders


def serve(manifest: dict[str, Any]) -> NoReturn:
    descriptors = [int(argument) for argument in sys.argv[1:]]
    socket, manifest_file, notes_file = descriptors
    os.set_inheritable(manifest_file, False)
    system.set_name(b"jitney-model")
    system.survive_signals()
    os.register_at_fork(after_in_child=system.restore_signals)
    log.open(manifest["marker"])
    # Whole lines keep workers' output apart.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, write_through=False, errors="backslashreplace")  # type: ignore[union-attr]
    channel, notes = Channel(socket), Notes(notes_file, os.path.dirname(manifest["path"]))
    notes.add("Interpreter", sys.executable)

    if manifest["is_on_gpu"]:
        apart = "it uses a GPU"
    elif not system.IS_LINUX:
        apart = "only Linux can share it"
    elif manifest["threads"] > 1:
        apart = "each has several threads"
    else:
        apart = notes.loaded and notes.loaded["apart"] or ""
    model = None if apart else load_to_share(manifest, notes, channel, descriptors)
    reseeders = find_reseeders()
    # The collector would otherwise write to every object, and so copy it into each runner.
    gc.freeze()

    system.adopt_orphans()
    parent, own_children = os.getpid(), system.children()
    while True:
        order, files = channel.receive_with_files()
        if "End" in order:
            own_children.discard(order["End"])
            ending = end(order["End"])
            # What that runner had started has passed to this process.
            while orphans := system.children() - own_children:
                for orphan in orphans:
                    end(orphan)
            channel.reply(ending)
            continue
        try:
            if len(files) != 2:
                raise OSError("its process has too many open files")
            child = os.fork()
        except OSError as error:
            channel.refuse(Fault(f"no process can be started for it: {error}"))
        else:
            if child == 0:
                channel.socket.close()
                system.become_runner(parent)
                for reseed in reseeders:
                    reseed()
                runner.serve(files, order["StartRunner"], model, apart, manifest, notes)
            own_children.add(child)
            channel.reply(child)
        for file in files:
            os.close(file)


def load_to_share(manifest: dict[str, Any], notes: Notes, channel: Channel, descriptors: list[int]) -> Model:
    open_before, environment, folder = system.open_files(), dict(os.environ), os.getcwd()
    try:
        model = load(manifest, notes, 0, None)
    except Fault as fault:
        channel.receive_with_files()
        channel.refuse(fault)
        os._exit(0)

    apart = system.why_forks_are_unsafe(open_before)
    runner.note_loaded(notes, model, apart)
    if apart:
        runner.finalize(model)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        os.chdir(folder)
        os.execve(
            sys.executable, [sys.executable, "-c", manifest["start"], *map(str, descriptors)], environment
        )
    gc.collect()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return model


def end(child: int) -> object:
    """A child that has already ended keeps the status that it ended with."""
    os.kill(child, signal.SIGKILL)
    _, status = os.waitpid(child, 0)
    return {"Signal": os.WTERMSIG(status)} if os.WIFSIGNALED(status) else {"Code": os.WEXITSTATUS(status)}
