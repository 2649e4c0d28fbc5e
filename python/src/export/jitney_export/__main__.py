"""Exports the model in one folder into another. usage: python -m jitney_export ORIGINAL EXPORT"""

import logging
import os
import shutil
import sys
import warnings
from pathlib import Path

from jitney_export.files import Original, Refusal


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def export(original: Original, folder: Path) -> None:
    original.refuse_code()
    say("Loading the model")
    # PyTorch takes seconds to import, which a refusal of the files need not wait for.
    from jitney_export import graph, loading

    shutil.copytree(original.folder, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    model = loading.load(original, folder)
    say("Tracing it")
    graph.write(model, folder / "model.onnx")
    say("Checking the result against the original")
    difference = graph.check(model, folder / "model.onnx")
    say(f"The largest difference in {len(model.samples.checked)} batches was {difference:.1e}")


def sync(folder: Path) -> None:
    """Otherwise a power cut could leave a short file in a folder that counts as whole."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def main() -> int:
    original, folder = map(Path, sys.argv[1:])
    # The libraries' warnings are meant for their own users. Those that matter here are refusals.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    try:
        export(Original(original), folder)
    except Refusal as refusal:
        say(f"It cannot be exported, because {refusal}.")
        return 1
    sync(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
