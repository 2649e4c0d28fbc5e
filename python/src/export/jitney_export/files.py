"""Reads a repository's configuration, and refuses whatever in it would name code to run."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The server does these steps itself, from each token's vector.
SERVER_STEPS = {"Transformer", "Pooling", "Normalize", "Dropout"}
# These have weights, so they must be in the graph.
GRAPH_STEPS = {"Dense", "LayerNorm", "WeightedLayerPooling"}
STEP = re.compile(r"sentence_transformers(?:\.\w+)+")
ACTIVATION = re.compile(r"torch\.nn\.(?:modules\.(?:activation|linear)\.)?[A-Z]\w*")
# `from_pretrained` has other arguments that load pickles and kernels.
MODEL_ARGUMENTS = {"add_pooling_layer", "attn_implementation", "dtype", "torch_dtype", "trust_remote_code"}


class Refusal(Exception):
    """Why the model is not exported. It follows "because"."""


@dataclass(frozen=True)
class Step:
    """An entry of modules.json."""

    name: str
    path: Path


class Original:
    """A folder that holds only configuration, vocabularies and safetensors."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = self.read("config.json")
        self.sentence_config = self.read("config_sentence_transformers.json")
        nested = self.read("processor_config.json").get("image_processor")
        self.image_processor = nested or self.read("preprocessor_config.json")
        self.steps = [step(entry) for entry in self.read("modules.json", list)]

    def read(self, name: str | Path, kind: type = dict) -> Any:
        """A file that is absent is empty."""
        path = self.folder / name
        try:
            value = json.loads(path.read_bytes()) if path.exists() else kind()
        except ValueError as error:
            raise Refusal(f"its {name} is not JSON ({error})") from None
        if not isinstance(value, kind):
            raise Refusal(f"its {name} does not hold a {'list' if kind is list else 'JSON object'}")
        return value

    def refuse_code(self) -> None:
        for name in ["config.json", "tokenizer_config.json"]:
            if self.read(name).get("auto_map"):
                raise Refusal(f"its {name} names code of its own under `auto_map`, which Jitney never runs")
        if self.image_processor.get("auto_map"):
            raise Refusal(
                "its image processor names code of its own under `auto_map`, which Jitney never runs"
            )
        if self.config.get("quantization_config"):
            raise Refusal("its weights are quantised; export the model that they were made from")
        self.check_timm()
        self.check_steps()

    def check_timm(self) -> None:
        """timm takes these as places to load from."""
        arguments = self.config.get("model_args") or {}
        places = [key for key in arguments if key.startswith(("checkpoint", "pretrained"))]
        if ":" in self.config.get("architecture", ""):
            places.append("architecture")
        if places:
            raise Refusal(f"its config.json points at other files with `{places[0]}`")

    def check_steps(self) -> None:
        kind = self.sentence_config.get("model_type", "SentenceTransformer")
        if kind not in ("SentenceTransformer", "CrossEncoder"):
            raise Refusal(f"it is a {kind}, which Jitney does not serve")
        if self.steps and self.steps[0] != Step("Transformer", Path()):
            raise Refusal("its modules.json does not start with a Transformer at the repository's root")
        for path in self.folder.glob("sentence_*_config.json"):
            check_transformer(path.name, self.read(path.name))

        activations = [
            self.sentence_config.get("activation_fn"),
            self.config.get("sentence_transformers", {}).get("activation_fn"),
            self.config.get("sbert_ce_default_activation_function"),
        ]
        for it in self.steps[1:]:
            if it.name == "Transformer":
                raise Refusal("its modules.json has more than one Transformer")
            if it.name in GRAPH_STEPS and not (self.folder / it.path / "model.safetensors").exists():
                raise Refusal(f"its step {it.path} has no model.safetensors, and Jitney reads no pickles")
            if it.name == "Dense":
                activations.append(self.read(it.path / "config.json").get("activation_function"))
        for name in filter(None, activations):
            if not ACTIVATION.fullmatch(name):
                raise Refusal(f"its activation {name!r} is not one of PyTorch's")


def step(entry: dict[str, Any]) -> Step:
    full_name = str(entry.get("type"))
    name = full_name.rpartition(".")[2]
    if not STEP.fullmatch(full_name) or name not in SERVER_STEPS | GRAPH_STEPS:
        known = ", ".join(sorted(SERVER_STEPS | GRAPH_STEPS))
        raise Refusal(f"its modules.json has the step {full_name!r}, and Jitney knows only {known}")
    return Step(name, Path(entry.get("path", "")))


def check_transformer(name: str, config: dict[str, Any]) -> None:
    arguments = {key for keys in ("model_args", "model_kwargs") for key in config.get(keys) or {}}
    unknown = sorted(arguments - MODEL_ARGUMENTS)
    if config.get("tokenizer_name_or_path"):
        unknown.append("tokenizer_name_or_path")
    for modality, call in (config.get("modality_config") or {}).items():
        if modality != "text" or call.get("method") != "forward":
            unknown.append("modality_config")
    if unknown:
        raise Refusal(f"its {name} sets `{unknown[0]}` in a way that Jitney does not support")
