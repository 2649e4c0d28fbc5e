"""Makes the batch that a model is traced on, and the batches of other sizes that it is checked on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

# Input tensors by name.
Batch = dict[str, Any]

SENTENCE = "The quick brown fox, aged 7, jumps over the lazy dog near the café by the river. "
# This is past the window of the models that attend only to nearby tokens, and still quick to run.
LONGEST_CHECKED = 1024


@dataclass(frozen=True)
class Samples:
    traced: Batch
    checked: list[Batch]
    # The names of every input's free axes, by position.
    axes: dict[int, str]


def texts(tokenizer: Any, config: Any, accepted: set[str]) -> Samples:
    """`accepted` has the names of the inputs that the model takes."""
    positions = getattr(config, "max_position_embeddings", None) or LONGEST_CHECKED
    stated = tokenizer.model_max_length
    # Some families keep two positions for themselves, which a length that the tokenizer states allows for.
    longest = min(stated if stated <= positions or positions < 0 else positions - 2, LONGEST_CHECKED)

    def batch(*texts: list[str]) -> Batch:
        options = {"padding": True, "padding_side": "right", "truncation": True, "max_length": longest}
        made = tokenizer(*texts, **options, return_tensors="pt")
        return {name: tensor for name, tensor in made.items() if name in accepted}

    checked = [
        batch(["a"]),
        batch(["Yes.", SENTENCE * 2, "No, not at all."]),
        batch(["Who jumps?"] * 5, [SENTENCE[:end] for end in (3, 19, 40, 60, 80)]),
        batch([SENTENCE * longest]),
    ]
    return Samples(batch(["A short text to trace it on.", "Another."]), checked, {0: "batch", 1: "length"})


def pictures(processor: Any) -> Samples:
    random = np.random.default_rng(0)

    def batch(count: int, width: int, height: int) -> Batch:
        patches = random.integers(0, 256, (count, 12, 12, 3), dtype=np.uint8)
        images = [Image.fromarray(it).resize((width, height)) for it in patches]
        return {"pixel_values": processor(images, return_tensors="pt")["pixel_values"]}

    traced, checked = batch(2, 320, 256), [batch(1, 256, 384), batch(3, 448, 320)]
    # Most processors give one size whatever the picture's. A graph for that size alone runs faster.
    sizes = {it["pixel_values"].shape[1:] for it in [traced, *checked]}
    return Samples(traced, checked, {0: "batch"} | ({2: "height", 3: "width"} if len(sizes) > 1 else {}))
