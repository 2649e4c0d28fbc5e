"""From a JPEG to labels: Jitney on its defaults, against mosec with Pillow at its best."""

import io
import json
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image

from tools.bench import generators
from tools.bench.peer_servers.pillow_steps import best_labels, pixels_of
from tools.bench.rounds import interleave, rank
from tools.bench.servers.contender import start
from tools.bench.servers.launchers import DEFAULTS, Launch, Place, mosec_command
from tools.bench.wire import Array, Format, Request, label_and_scores
from tools.bench.workloads import Settings, Workload
from tools.harness.install import install
from tools.harness.measuring import CORES, describe_machine

# The usual size of ImageNet's photographs.
SIZE = (500, 375)
ROUTE = "/predict"
SECONDS = 2
# The rounds for each of `--rounds`.
ROUNDS = 3


@dataclass(frozen=True)
class PictureWorkload(Workload):
    @property
    def config_path(self) -> Path:
        return Path(hf_hub_download(f"timm/{self.model}.a1_in1k", "config.json"))

    @cached_property
    def answers(self) -> list[Array]:
        session, config = self.session(CORES), json.loads(self.config_path.read_text())["pretrained_cfg"]
        inputs = (pixels_of(request["file"].tobytes(), config) for request in self.requests)
        return [label_and_scores(best_labels(session.run(None, {"x": it})[0])) for it in inputs]


def photographs(_random: np.random.Generator) -> list[Request]:
    portrait, requests = Image.open(get_sample_data("grace_hopper.jpg")), []
    for top in (0, 70, 140, 210):
        file = io.BytesIO()
        portrait.crop((0, top, SIZE[0], top + SIZE[1])).save(file, "JPEG", quality=90)
        requests.append({"file": np.frombuffer(file.getvalue(), np.uint8)})
    return requests


CANDIDATES = (
    Settings(CORES, 1, 1, 1),
    Settings(CORES, 1, 4, 1),
    Settings(CORES, 1, 4, 1, decoders=1),
    Settings(1, CORES, 4, 1, decoders=1),
)
PICTURE_WORKLOADS = [
    PictureWorkload(f"jpeg-{model}", title, model, photographs, CANDIDATES, True, 16, tolerance=0.01)
    for model, title in [("resnet18", "ResNet-18"), ("resnet50", "ResNet-50")]
]


def check_pictures(rounds: int) -> dict[str, Any]:
    return {
        "machine": describe_machine(),
        "workloads": {it.name: race(it, rounds) for it in PICTURE_WORKLOADS},
    }


def race(workload: PictureWorkload, rounds: int) -> dict[str, Any]:
    def jitney(_workload: Workload, _settings: Settings, place: Place) -> Launch:
        shutil.copy(workload.config_path, place.folder)
        (place.folder / "model.onnx").symlink_to(workload.path)
        return Launch(["model.onnx"], ROUTE, Format.PICTURE, is_jitney=True)

    def mosec(_workload: Workload, _settings: Settings, place: Place) -> Launch:
        install("pillow")
        shutil.copy(workload.config_path, place.folder)
        return Launch(mosec_command("mosec_pictures.py", place), ROUTE, Format.PICTURE)

    with ExitStack() as stack:
        print(f"{workload.title}, from JPEG: settings for mosec")
        peers = {it: stack.enter_context(start("mosec", mosec, workload, it)) for it in workload.candidates}
        searched = rank({it: partial(generators.wrk, peer, SECONDS) for it, peer in peers.items()})
        best = Settings(**searched[0]["settings"])

        print(f"{workload.title}, from JPEG: at saturation")
        pair = [stack.enter_context(start(DEFAULTS, jitney, workload, best)), peers[best]]
        runs = interleave({it.name: partial(generators.wrk, it, SECONDS) for it in pair}, ROUNDS * rounds)
    return {"searched": searched, "settings": str(best), "runs": runs}
