"""A real Prometheus records Triton's metrics, which must agree with the requests and the statistics."""

import json
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml

from tools.deploy.prometheus_server import FILES, prometheus
from tools.fixtures import small_models
from tools.harness.processes import get, status_of, wait_for
from tools.harness.server import serve

RULES = FILES / "triton-names.yml"
# A batch leaves only when it has nine rows, so every count is known.
FLAGS = ["--max-batch-size=9", "--batch-timeout-micros=600000000"]
PATH = "/v2/models/FP32/infer"


def body(rows, name="x", **parameters):
    tensor = {"name": name, "datatype": "FP32", "shape": [rows, 1], "data": [1] * rows}
    return json.dumps({"inputs": [tensor], "parameters": parameters}).encode()


@contextmanager
def waiting(server, rows):
    """A request whose caller hangs up when the block ends."""
    before = server.metric("queued_rows", "FP32")
    host, port = server.address.split(":")
    head = f"POST {PATH} HTTP/1.1\r\nhost: {host}\r\ncontent-length: {len(body(rows))}\r\n\r\n"
    with socket.create_connection((host, port)) as connection:
        connection.sendall(head.encode() + body(rows))
        wait_for("the request to queue", lambda: server.metric("queued_rows", "FP32") == before + rows)
        yield


def recorded(scraper):
    """Every series, under its name and reason, once the rules have seen a scrape that is newer than now."""
    for series in ["jitney_build_info", "nv_inference_compute_output_duration_us"]:
        newer = f"timestamp({series}) > {time.time()}"
        wait_for(f"a newer {series}", lambda newer=newer: scraper.values(newer, "job"))
    found = scraper.call("query", query='{__name__=~"nv_.*"}')["result"]
    return {
        " ".join([it["metric"].pop("__name__"), it["metric"].pop("reason", "")]).strip(): SimpleNamespace(
            labels=it["metric"], value=float(it["value"][1])
        )
        for it in found
    }


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    small_models.write(folder)
    config = yaml.safe_load((FILES / "prometheus.yml").read_text()) | {"rule_files": [str(RULES)]}
    with serve(folder / "FP32.onnx", *FLAGS) as server:
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.address]
        with prometheus(config, folder) as scraper:
            with waiting(server, 1):
                assert status_of(server.url + PATH, body(8)) == 200
                wait_for("both replies", lambda: server.metric("requests_in_flight", "FP32") == 0)
            sent = [
                (PATH, body(9), 200),
                (PATH, body(1, timeout=50_000), 504),
                ("/v2/models/no/infer", b"{}", 404),
            ]
            for path, data, status in [*sent, *[(PATH, body(1, "wrong"), 400)] * 4]:
                assert status_of(server.url + path, data) == status
            with waiting(server, 3), waiting(server, 1):
                busy = recorded(scraper)
            wait_for("the hang-ups", lambda: server.metric("requests_in_flight", "FP32") == 0)
            [statistics] = json.loads(get(f"{server.url}/v2/models/FP32/stats"))["model_stats"]
            yield SimpleNamespace(server=server, busy=busy, idle=recorded(scraper), statistics=statistics)


def test_the_counts_are_what_was_sent(scene):
    counts = {name.removeprefix("nv_inference_"): it.value for name, it in scene.idle.items()}
    assert {name: count for name, count in counts.items() if not name.endswith("_us")} == {
        "request_success": 3,
        "request_failure REJECTED": 1,
        "request_failure CANCELED": 2,
        "request_failure BACKEND": 0,
        "request_failure OTHER": 4,
        "count": 18,
        "exec_count": 2,
        "pending_request_count": 0,
    }
    assert scene.busy["nv_inference_pending_request_count"].value == 2


@pytest.mark.parametrize("stage", ["request", "queue", "compute_input", "compute_infer", "compute_output"])
def test_times_are_the_statistics_in_microseconds(scene, stage):
    nanoseconds = scene.statistics["inference_stats"]["success" if stage == "request" else stage]["ns"]
    assert (nanoseconds > 0) == (not stage.endswith("put"))
    assert scene.idle[f"nv_inference_{stage}_duration_us"].value == pytest.approx(nanoseconds / 1000)


def test_every_series_has_tritons_labels_and_no_others(scene):
    labels = {"model": "FP32", "version": "1", "job": "jitney", "instance": scene.server.address}
    assert [it.labels for it in scene.idle.values()] == [labels] * 13
