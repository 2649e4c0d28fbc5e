"""mosec from a JPEG's bytes to labels. Pillow runs in the model's workers, or in a stage of its own."""

import json
from pathlib import Path
from typing import Any

import mosec
import orjson
from pillow_steps import best_labels, pixels_of
from shared_model import CONFIG, Array, Inputs, Model

TIMM_CONFIG = json.loads(Path("config.json").read_text())["pretrained_cfg"]


class Decoder(mosec.Worker):  # type: ignore[misc]
    def deserialize(self, data: bytes) -> Inputs:
        return [pixels_of(data, TIMM_CONFIG)]

    def forward(self, data: Any) -> Any:
        return data


class Classifier(Decoder):
    """mosec calls `deserialize` only in the first stage."""

    def __init__(self) -> None:
        super().__init__()
        self.model = Model()

    def forward(self, data: Any) -> Any:
        # With a batch size of 1, mosec passes a request itself in place of a list of them.
        return self.model.run_batch(data) if CONFIG["max_batch_size"] > 1 else self.model.run(data)

    def serialize(self, data: Array) -> Any:
        return orjson.dumps(best_labels(data))


if __name__ == "__main__":
    server = mosec.Server()
    if CONFIG["decoders"]:
        server.append_worker(Decoder, num=CONFIG["decoders"], route="/predict")
    server.append_worker(
        Classifier,
        num=CONFIG["workers"],
        max_batch_size=CONFIG["max_batch_size"],
        max_wait_time=CONFIG["wait_ms"],
        route="/predict",
    )
    server.run()
