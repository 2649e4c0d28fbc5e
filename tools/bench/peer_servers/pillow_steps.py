"""From a JPEG to a timm model's input with Pillow, and from its logits to labels."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

TOP_K = 5


def pixels_of(file: bytes, config: dict[str, Any]) -> NDArray[Any]:
    """`config` is timm's `pretrained_cfg`. The result has one row."""
    picture = Image.open(io.BytesIO(file))
    ImageOps.exif_transpose(picture, in_place=True)
    side, shortest = config["input_size"][1], min(picture.size)
    width, height = (int(side / config["crop_pct"]) * length // shortest for length in picture.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    # Pillow's `convert` copies even a picture that needs no change.
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    picture = picture.resize((width, height), Image.Resampling[config["interpolation"].upper()])

    pixels = np.asarray(picture)[top : top + side, left : left + side]
    values: NDArray[Any] = pixels.transpose(2, 0, 1).astype(np.float32, order="C")[np.newaxis]
    mean, deviation = (np.array(config[key], np.float32).reshape(3, 1, 1) for key in ("mean", "std"))
    values -= 255 * mean
    values *= 1 / (255 * deviation)
    return values


def best_labels(logits: NDArray[Any]) -> list[dict[str, Any]]:
    powers = np.exp(logits[0] - logits.max())
    scores = powers / powers.sum()
    return [{"label": f"LABEL_{at}", "score": float(scores[at])} for at in np.argsort(-scores)[:TOP_K]]
