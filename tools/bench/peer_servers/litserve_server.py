"""LitServe, which takes a JSON list of floats, or the inputs' bytes in base64."""

import base64
from typing import Any

import litserve
import orjson
from fastapi import Response
from shared_model import CONFIG, Array, Model, unpack


class Api(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.model = Model()

    def decode_request(self, request):  # type: ignore[no-untyped-def]  # LitServe parses by the annotation.
        return unpack(base64.b64decode(request["x"])) if CONFIG["binary"] else request["x"]

    def batch(self, inputs: list[Any]) -> list[Any]:
        return inputs

    def predict(self, data: Any) -> Any:
        run = self.model.run_batch if CONFIG["binary"] else self.model.run_lists
        return run(data) if self.max_batch_size > 1 else run([data])[0]

    def encode_response(self, output: Array) -> Response:
        if CONFIG["binary"]:
            return Response(output.tobytes(), media_type="application/octet-stream")
        body = orjson.dumps({"y": output}, option=orjson.OPT_SERIALIZE_NUMPY)
        return Response(body, media_type="application/json")


if __name__ == "__main__":
    api = Api(max_batch_size=CONFIG["max_batch_size"], batch_timeout=CONFIG["wait_ms"] / 1000)
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=CONFIG["workers"], fast_queue=True)
    server.run(
        host="127.0.0.1",
        port=CONFIG["port"],
        # With a small model, the HTTP side is its limit.
        num_api_servers=1 if CONFIG["binary"] else CONFIG["cores"],
        generate_client_file=False,
        access_log=False,
        log_level="warning",
    )
