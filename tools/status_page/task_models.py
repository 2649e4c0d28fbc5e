"""A model for each task, whose answers can be worked out by eye."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, load_from_string, save

from tools.fixtures.graph import Graph
from tools.status_page.helpers import MARKUP

WORDS = ["?", "<", ">", "good", "bad"]
MOODS = ["praise", f"blame{MARKUP}", *(f"other {number}" for number in range(5))]
COLOURS = ["red", "green", "blue"]
TOKENIZER = {
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "post_processor": {"type": "BertProcessing", "cls": ["<", 1], "sep": [">", 2]},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {word: at for at, word in enumerate(WORDS)}},
}
TEXT_FILES = {"tokenizer.json": TOKENIZER, "tokenizer_config.json": {"model_max_length": 64}}
TOKEN_INPUTS = {"input_ids": ["length"], "attention_mask": ["length"]}
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}


def write(folder: Path, graph: bytes, output: str, files: dict[str, Any]) -> None:
    model = load_from_string(graph)
    model.graph.node[-1].output[0] = model.graph.output[0].name = output
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save(model, folder / "model.onnx")


def known_ids(op: Graph) -> str:
    """The server's probe makes up ids that are outside so small a vocabulary."""
    return op("Mod", "input_ids", len(WORDS))


def write_embedder(folder: Path) -> None:
    """Each token's vector is 1 at its id."""
    op = Graph()
    op("Gather", np.eye(len(WORDS)), known_ids(op))
    graph = op.finish(TOKEN_INPUTS, ["length", len(WORDS)], TensorProto.INT64)
    pooling = {"1_Pooling/config.json": {"pooling_mode_mean_tokens": True}}
    write(folder, graph, "last_hidden_state", TEXT_FILES | pooling)


def write_scorer(folder: Path, labels: list[str], good: list[float], bad: list[float]) -> None:
    """Each `good` and `bad` in a text adds these to its first logits. With one label, it ranks."""
    weights, op = np.zeros((len(WORDS), len(labels))), Graph()
    weights[-2:, : len(good)] = [good, bad]
    mask = op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.FLOAT), [2])
    op("ReduceSum", op("Mul", op("Gather", weights, known_ids(op)), mask), [1], keepdims=0)
    config = {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(labels))}
    graph = op.finish(TOKEN_INPUTS, [len(labels)], TensorProto.INT64)
    write(folder, graph, "logits", TEXT_FILES | {"config.json": config})


def write_colour_model(folder: Path, output: str, config: dict[str, Any]) -> None:
    """Gives each channel's mean, from -1 to 1."""
    op = Graph()
    op("ReduceMean", "pixel_values", axes=[2, 3], keepdims=0)
    graph = op.finish({"pixel_values": [3, 8, 8]}, [3])
    write(folder, graph, output, {"preprocessor_config.json": PROCESSOR, "config.json": config})


def write_all(repository: Path) -> None:
    write_embedder(repository / "embedder/1")
    write_scorer(repository / "ranker/1", ["relevance"], [1], [-1])
    write_scorer(repository / "mood/1", MOODS, [2, 0], [0, 2])
    write_scorer(repository / "mood/2", MOODS, [3, 0], [0, 3])
    classifier = {"architectures": ["ViTForImageClassification"], "id2label": dict(enumerate(COLOURS))}
    write_colour_model(repository / "colour/1", "logits", classifier)
    write_colour_model(repository / "features/1", "image_embeds", {})
