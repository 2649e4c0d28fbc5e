"""Loads a model with its own library, and adds the files that the server needs and the repository lacks."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers

from jitney_export import samples
from jitney_export.files import GRAPH_STEPS, Original, Refusal
from jitney_export.graph import Model

TIMM = "timm_wrapper"
# Naming the attention overrides a config.json that names a kernel on the hub.
OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager", "use_safetensors": True}
# The class that loads an architecture whose name has this ending, and its outputs.
HEADS = {
    "ForSequenceClassification": ("AutoModelForSequenceClassification", ["logits"]),
    "ForTokenClassification": ("AutoModelForTokenClassification", ["logits"]),
    "ForQuestionAnswering": ("AutoModelForQuestionAnswering", ["start_logits", "end_logits"]),
    "ForMaskedLM": ("AutoModelForMaskedLM", ["logits"]),
    "ForImageClassification": ("AutoModelForImageClassification", ["logits"]),
    "ForImageClassificationWithTeacher": ("AutoModelForImageClassification", ["logits"]),
}
NO_HEAD = ("AutoModel", ["last_hidden_state"])


def load(original: Original, folder: Path) -> Model:
    """`folder` is the export's."""
    transformers.logging.disable_progress_bar()
    kind = original.config.get("model_type", TIMM if "pretrained_cfg" in original.config else None)
    if kind not in transformers.CONFIG_MAPPING:
        raise Refusal(f"transformers {transformers.__version__} does not know its `model_type`, {kind!r}")
    return load_steps(original, folder) if original.steps else load_transformer(original, folder)


def load_transformer(original: Original, folder: Path) -> Model:
    config = transformers.AutoConfig.from_pretrained(original.folder, trust_remote_code=False)
    architecture = (config.architectures or [""])[0]
    if config.model_type == TIMM and not architecture and config.num_labels:
        architecture = "TimmWrapperForImageClassification"
    loader, outputs = next((head for end, head in HEADS.items() if architecture.endswith(end)), NO_HEAD)
    network, has_pooler = load_weights(getattr(transformers, loader), original, config)

    is_as_saved = architecture in ("", type(network).__name__)
    lacks_decoder_input = config.is_encoder_decoder and loader == "AutoModel"
    takes_one_kind = network.main_input_name in ("input_ids", "pixel_values") and (
        not {"input_ids", "pixel_values"} <= inputs_of(network)
    )
    if not is_as_saved or lacks_decoder_input or not takes_one_kind:
        name = architecture or type(network).__name__
        raise Refusal(f"it is a {name}, and Jitney exports only encoders and classifiers of text or images")

    if network.main_input_name == "input_ids":
        tokenizer = transformers.AutoTokenizer.from_pretrained(original.folder, trust_remote_code=False)
        batches = text_samples(tokenizer, network, folder)
    else:
        batches = picture_samples(original, config, folder)
        if loader == "AutoModel" and has_pooler and "pooler_output" in network(**batches.traced):
            outputs = [*outputs, "pooler_output"]
    return Model(network, lambda batch: network(**batch), {name: name for name in outputs}, batches)


def load_steps(original: Original, folder: Path) -> Model:
    # It takes seconds to import, and most classifiers do not need it.
    from sentence_transformers import CrossEncoder, SentenceTransformer

    ranks = original.sentence_config.get("model_type") == "CrossEncoder"
    loader = CrossEncoder if ranks else SentenceTransformer
    steps = loader(str(original.folder), device="cpu", trust_remote_code=False, model_kwargs=dict(OPTIONS))
    network = steps[0].auto_model
    # sentence-transformers does not report weights that are missing.
    load_weights(type(network), original, network.config)

    outputs = {"token_embeddings": "token_embeddings"}
    if ranks:
        outputs = {"logits": "scores"}
    elif any(step.name in GRAPH_STEPS for step in original.steps):
        outputs = {"sentence_embedding": "sentence_embedding", **outputs}
        leaves_prompts_out = not all(getattr(step, "include_prompt", True) for step in steps)
        if leaves_prompts_out and any(steps.prompts.values()):
            raise Refusal("it leaves prompts out of its pooling, which a graph with later steps cannot do")
    return Model(steps, steps.eval(), outputs, text_samples(steps.tokenizer, network, folder))


def load_weights(loader: Any, original: Original, config: Any) -> tuple[Any, bool]:
    """Also says whether the pooler, which an encoder is often saved without, has its weights."""
    network, report = loader.from_pretrained(
        original.folder, config=config, trust_remote_code=False, output_loading_info=True, **OPTIONS
    )
    # transformers fills a missing weight with random numbers, and the export would match those.
    missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
    if missing:
        raise Refusal(f"its safetensors lack {len(missing)} of the model's weights, such as `{missing[0]}`")
    return network.eval(), not report["missing_keys"]


def inputs_of(network: Any) -> set[str]:
    return set(inspect.signature(network.forward).parameters)


def text_samples(tokenizer: Any, network: Any, folder: Path) -> samples.Samples:
    if not (folder / "tokenizer.json").exists():
        # With no vocabulary, transformers makes a tokenizer that knows no words.
        if not any((folder / name).exists() for name in tokenizer.vocab_files_names.values()):
            raise Refusal("it has no tokenizer.json, and no vocabulary to make one from")
        if not tokenizer.is_fast:
            raise Refusal(f"its {type(tokenizer).__name__} cannot be written as a tokenizer.json")
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    # The mask hides the padding, so any token will do for a model that names none.
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    # A decoder's keys and values are of no use after one run.
    network.config.use_cache = False
    return samples.texts(tokenizer, network.config, inputs_of(network))


def picture_samples(original: Original, config: Any, folder: Path) -> samples.Samples:
    if config.model_type != TIMM and not original.image_processor:
        raise Refusal("it has no preprocessor_config.json to say how a picture is prepared")
    # Where neither the repository nor timm names the classes, transformers numbers them as `LABEL_0`.
    if config.model_type == TIMM and config.id2label.get(0, "LABEL_0") != "LABEL_0":
        labelled = original.config | {"id2label": config.id2label}
        (folder / "config.json").write_text(json.dumps(labelled, indent=2))
    processor = transformers.AutoImageProcessor.from_pretrained(original.folder, trust_remote_code=False)
    return samples.pictures(processor)
