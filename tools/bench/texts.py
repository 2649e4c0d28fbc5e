"""The embedding workloads: sentences from Python's language reference, which every Python holds."""

import random
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tools.bench.wire import Array, Body, Format, Request
from tools.bench.workloads import Workload, token_inputs
from tools.harness.measuring import CORES

MODEL = "all-MiniLM-L6-v2"
REPOSITORY = f"Xenova/{MODEL}"
# What the model's files give, and so what Jitney and Infinity choose.
MAX_LENGTH = 512
SENTENCES = 1024
CHECKED_TEXTS = 128


@dataclass(frozen=True)
class TextWorkload(Workload):
    rows: int = 1

    @cached_property
    def answers(self) -> list[Array]:
        """The normalised mean of what ONNX Runtime gives for each text alone."""
        session = self.session(CORES)

        def embed(text: str) -> Array:
            mean: Array = session.run(None, padded([text]))[0][0].mean(axis=0)
            return mean / np.linalg.norm(mean)

        return [np.stack([embed(text) for text in request["input"]]) for request in self.requests]


@cache
def sentences() -> list[str]:
    """A fixed sample in no order. Code, grammar and tables are left out."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    prose = (it for it in paragraphs if re.fullmatch(r"[A-Z].*\.", it) and not re.search(r">>>|::=|---", it))
    found = {sentence for paragraph in prose for sentence in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
    return random.Random(0).sample(sorted(found), SENTENCES)


@cache
def tokenizer() -> Tokenizer:
    # The file has a fixed length of its own for both.
    result = Tokenizer.from_file(str(hub_file("tokenizer.json")))
    result.no_padding()
    result.enable_truncation(MAX_LENGTH)
    return result


def hub_file(name: str) -> Path:
    return Path(hf_hub_download(REPOSITORY, name))


def length(text: str) -> int:
    return len(tokenizer().encode(text))


def padded(texts: list[str]) -> Request:
    rows = [tokenizer().encode(text).ids for text in texts]
    width = max(map(len, rows))
    ids = np.array([row + [0] * (width - len(row)) for row in rows])
    return token_inputs(ids) | {"attention_mask": np.sign(ids)}


def request_for(texts: list[str]) -> Request:
    return {"model": np.array(MODEL), "input": np.array(texts, object)}


def body_for(texts: list[str]) -> Body:
    return Format.EMBEDDINGS.encode(request_for(texts))


def text_workload(title: str, rows: int, connections: int) -> TextWorkload:
    def requests(_random: np.random.Generator) -> list[Request]:
        return [request_for(sentences()[start : start + rows]) for start in range(0, CHECKED_TEXTS, rows)]

    name = f"texts-{rows}"
    return TextWorkload(name, title, "minilm", requests, (), True, connections, rows=rows)


ONE_TEXT = text_workload("1 text a request", rows=1, connections=64)
TEXT_WORKLOADS = [ONE_TEXT, text_workload("64 texts a request", rows=64, connections=4)]
