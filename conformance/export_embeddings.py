"""Exports text models, and records what sentence-transformers answers. usage: export_embeddings.py FOLDER"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, snapshot_download
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling
from texts import searches, varied_texts
from transformers import AutoModel, AutoModelForSequenceClassification

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = varied_texts(500)


def export(repository: str, kind: Any, output: str, parent: Path) -> None:
    """The model as ONNX, beside the repository's own JSON files."""
    folder = parent / Path(repository).name
    snapshot_download(repository, allow_patterns="*.json", local_dir=folder)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    torch.onnx.export(
        kind.from_pretrained(repository).eval(),
        f=folder / "model.onnx",
        kwargs={name: torch.ones(2, 8, dtype=torch.int64) for name in names},
        dynamic_shapes=dict.fromkeys(names, axes),
        output_names=[output],
        verbose=False,
    )


def embed(model: Any, texts: list[str]) -> dict[str, Any]:
    vectors = model.encode(texts, batch_size=8, normalize_embeddings=True)
    ids = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
    return {"texts": texts, "ids": ids, "vectors": vectors.tolist()}


def embeddings(folder: Path) -> dict[str, Any]:
    answers = {"multilingual": embed(SentenceTransformer(MULTILINGUAL), TEXTS)}
    minilm = SentenceTransformer(MINILM)
    for length in (512, 256):
        minilm.max_seq_length = length
        answers[f"length {length}"] = embed(minilm, TEXTS)

    # These are saved by the library itself, whose files differ from the older ones on the hub.
    minilm.max_seq_length = 48
    for mode in ("cls", "lasttoken", "max"):
        model = SentenceTransformer(modules=[minilm[0], Pooling(384, pooling_mode=mode)])
        model.save(str(folder / mode), create_model_card=False)
        (folder / mode / "model.safetensors").unlink()
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / mode)
        answers[mode] = embed(model, TEXTS[:50])
    return answers


def rankings() -> list[dict[str, Any]]:
    model = CrossEncoder(RERANKER)

    def score(query: str, texts: list[str], activation: Any) -> Any:
        pairs = [(query, text) for text in texts]
        return model.predict(pairs, batch_size=8, activation_fn=activation).tolist()

    return [
        {
            "query": query,
            "texts": texts,
            "raw": score(query, texts, torch.nn.Identity()),
            "sigmoid": score(query, texts, torch.nn.Sigmoid()),
        }
        for query, texts in searches().items()
    ]


def main() -> None:
    folder = Path(sys.argv[1])
    export(RERANKER, AutoModelForSequenceClassification, "logits", folder)
    export(MULTILINGUAL, AutoModel, "last_hidden_state", folder)
    (folder / "answers.json").write_text(json.dumps({**embeddings(folder), "rankings": rankings()}))


if __name__ == "__main__":
    main()
