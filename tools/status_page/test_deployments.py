"""The status page with a canary, a pipeline and a Python model, and its gauge of capacity."""

import re
import signal
import sys

from playwright.sync_api import expect

from tools.harness.paths import JITNEY
from tools.harness.processes import running
from tools.harness.server import serve
from tools.status_page.helpers import card, opened, reading, write_negation

CANARY = """\
[models.m]
path = "m"
version_policy = "all"
version_labels = {{ stable = 1, canary = 2 }}
traffic = {{ stable = {}, canary = {} }}
"""

# The steps are listed out of order, and `left` and `right` need nothing from each other.
PIPELINE = """\
models.left.path = "left.onnx"
models.right.path = "right.onnx"
models.join.path = "join.py"
models.whole.steps = ["join", "left", "right"]
"""
JOIN = """\
INPUTS = {"a": ("FP32", [-1, 2]), "b": ("FP32", [-1, 2])}
OUTPUTS = {"total": ("FP32", [-1, 2])}

def predict(a, b):
    return {"total": a + b}
"""


def load(server, *flags):
    return running(JITNEY, "loadtest", server.url, "--duration=60s", *flags)


def test_each_version_has_its_own_share_and_charts(page, tmp_path):
    for version in (1, 2):
        write_negation(tmp_path / f"m/{version}/model.onnx", 2)
    config = tmp_path / "jitney.toml"
    config.write_text(CANARY.format(100, 0))
    with serve("--config", config) as server:
        page.goto(server.url)
        model = opened(page, "m", "Send a request")
        canary, stable = model.locator("section").all()
        expect(canary.locator(".heading")).to_have_text(re.compile(r"Version 2\s+canary\s+serving\s+0% of"))
        expect(stable.locator(".heading")).to_have_text(re.compile(r"Version 1\s+stable\s+serving\s+100% of"))
        with load(server, "--rate=50"):
            expect(reading(stable, "ok")).to_have_text(re.compile(r"^[1-9]"))
            expect(reading(canary, "ok")).to_have_text("0")

        expect(model.get_by_label("to version")).to_have_value("1")
        model.get_by_label("to version").select_option("2")
        config.write_text(CANARY.format(75, 25))
        server.process.send_signal(signal.SIGHUP)
        expect(model.locator(".share")).to_have_text(["25% of traffic", "75% of traffic"])
        small, large = (it.bounding_box()["width"] for it in model.locator(".split li").all())
        assert 2.9 < large / small < 3.1
        model.get_by_role("button", name="Send").click()
        expect(model.get_by_label("Reply")).to_contain_text('"model_version": "2"')
        page.goto("about:blank")


def test_a_step_shows_the_version_that_gets_its_requests(page, tmp_path):
    for version in (1, 2):
        write_negation(tmp_path / f"m/{version}/model.onnx", 2)
    config = tmp_path / "jitney.toml"
    config.write_text(CANARY.format(100, 0) + '[models.whole]\nsteps = ["m"]\n')
    with serve("--config", config) as server, load(server, "--model=whole", "--rate=20"):
        page.goto(server.url)
        expect(card(page, "whole").locator(".step .readings")).to_contain_text("p50")
        page.goto("about:blank")


def test_the_gauge_follows_the_load(page):
    with serve("--demo") as server:
        page.goto(server.url)
        gauge = page.locator("#saturation")
        expect(gauge).to_have_text(re.compile(r"^\s*\d% of capacity"))
        with load(server, "--concurrency=64"):
            expect(gauge).to_have_text(re.compile(r"([3-9]\d|100)% of capacity"))
        page.goto("about:blank")


def test_a_pipeline_shows_its_steps_in_stages_and_leads_to_a_python_model(page, tmp_path):
    write_negation(tmp_path / "left.onnx", 2, "x", "a")
    write_negation(tmp_path / "right.onnx", 2, "x", "b")
    (tmp_path / "join.py").write_text(JOIN)
    (tmp_path / "jitney.toml").write_text(PIPELINE)
    page.set_viewport_size({"width": 360, "height": 740})
    with serve("--config", tmp_path / "jitney.toml", "--python", sys.executable) as server:
        page.goto(server.url)
        expect(page.locator(".kind")).to_have_text(["Python", "ONNX", "ONNX", "pipeline"])
        whole = card(page, "whole")
        first, second = whole.get_by_label("Steps").get_by_role("listitem").all()
        expect(first.get_by_role("button")).to_have_text(["left", "right"])
        expect(second.locator(".takes, .gives")).to_have_text(["a, b", "total"])
        expect(whole.locator("figcaption:visible")).to_have_text(["Requests/s", "Latency"])
        expect(second.locator(".readings")).to_have_text("idle")
        with load(server, "--model=whole", "--rate=20"):
            expect(second.locator(".readings")).to_have_text(re.compile(r"p50 [\d.]+ m?s · batches of \d"))
            expect(reading(whole, "ok")).to_have_text(re.compile(r"^[1-9]"))

        second.get_by_role("button", name="join").click()
        expect(page.get_by_role("heading", name="join")).to_be_in_viewport()
        for name in ["join", "whole"]:
            model = opened(page, name, "Send a request", "Send")
            expect(model.get_by_label("Reply")).to_contain_text('"name": "total"')
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.goto("about:blank")
