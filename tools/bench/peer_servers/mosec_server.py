"""mosec, which takes a JSON list of floats, or the inputs' bytes."""

from typing import Any

import mosec
import orjson
from shared_model import CONFIG, Array, Inputs, load, unpack

# With a batch size of 1, mosec passes a request itself in place of a list of them.
IS_BATCHED = CONFIG["max_batch_size"] > 1


class JsonWorker(mosec.Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = load()

    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)["x"]

    def forward(self, data: Any) -> Any:
        return self.model.run_lists(data) if IS_BATCHED else self.model.run_lists([data])[0]

    def serialize(self, data: Array) -> Any:
        return orjson.dumps({"y": data}, option=orjson.OPT_SERIALIZE_NUMPY)


class BinaryWorker(JsonWorker):
    resp_mime_type = "application/octet-stream"

    def deserialize(self, data: bytes) -> Inputs:
        return unpack(data)

    def forward(self, data: Any) -> Any:
        return self.model.run_batch(data) if IS_BATCHED else self.model.run(data)

    def serialize(self, data: Array) -> Any:
        return data.tobytes()


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(
        BinaryWorker if CONFIG["binary"] else JsonWorker,
        num=CONFIG["workers"],
        max_batch_size=CONFIG["max_batch_size"],
        # It reads 0 as its default of 10 ms.
        max_wait_time=max(CONFIG["wait_ms"], 1),
    )
    server.run()
