"""mosec behind the OpenAI embeddings API. It sorts each batch's texts by length, to pad them less."""

import base64
from typing import Any

import mosec
import numpy as np
import orjson
from shared_model import CONFIG, Array, Model
from tokenizers import Encoding, Tokenizer

# Half of the callers' requests are running, so that the next batches are always waiting.
REQUESTS_PER_BATCH = max(1, CONFIG["connections"] // (2 * CONFIG["workers"]))


class Embedder(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = Model()
        self.tokenizer = Tokenizer.from_file("tokenizer.json")

    def deserialize(self, data: bytes) -> list[str]:
        texts = orjson.loads(data)["input"]
        return [texts] if isinstance(texts, str) else texts

    def forward(self, data: Any) -> Any:
        # With a batch size of 1, mosec passes a request itself in place of a list of them.
        if REQUESTS_PER_BATCH == 1:
            return self.embed(data)
        vectors = iter(self.embed([text for texts in data for text in texts]))
        return [[next(vectors) for _ in texts] for texts in data]

    def embed(self, texts: list[str]) -> list[Array]:
        encodings = self.tokenizer.encode_batch_fast(texts)
        order = sorted(range(len(texts)), key=lambda index: len(encodings[index]))
        vectors: dict[int, Array] = {}
        for start in range(0, len(order), CONFIG["max_batch_size"]):
            group = order[start : start + CONFIG["max_batch_size"]]
            vectors.update(zip(group, self.run([encodings[index] for index in group]), strict=True))
        return [vectors[index] for index in range(len(texts))]

    def run(self, shortest_first: list[Encoding]) -> Array:
        for encoding in shortest_first:
            encoding.pad(len(shortest_first[-1]))
        ids = np.array([encoding.ids for encoding in shortest_first])
        mask = np.array([encoding.attention_mask for encoding in shortest_first])
        states = self.model.run([ids, mask, np.zeros_like(ids)])
        sums = np.einsum("btd,bt->bd", states, mask.astype(np.float32))
        vectors: Array = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors

    def serialize(self, data: list[Array]) -> Any:
        items = [
            {"object": "embedding", "index": index, "embedding": base64.b64encode(vector.tobytes()).decode()}
            for index, vector in enumerate(data)
        ]
        return orjson.dumps({"object": "list", "data": items})


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(
        Embedder,
        num=CONFIG["workers"],
        max_batch_size=REQUESTS_PER_BATCH,
        max_wait_time=CONFIG["wait_ms"],
        route="/v1/embeddings",
    )
    server.run()
