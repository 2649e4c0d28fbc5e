"""The status page in Chromium."""

import json
import os
import re
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tools.harness.paths import JITNEY
from tools.harness.server import serve
from tools.status_page.helpers import (
    MARKUP,
    card,
    heights,
    opened,
    reading,
    request_body,
    run_in_shell,
    take_messages,
    wait_for_polls,
    write_negation,
)

NAME, INPUT, OUTPUT = f"model{MARKUP}", f"</td>in{MARKUP}", f"<script>out{MARKUP}"
KEY = "open-sesame"
WIDTH = 30_000

# A batch of `held` leaves only when it is full, so its size and its queue's depth are known.
CONFIG = f"""\
[models.held]
path = "small.onnx"
max_batch_size = 4
batch_timeout_micros = 600_000_000

[models.wide]
path = "wide.onnx"

[models.{json.dumps(NAME)}]
path = "marked.onnx"
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_negation(folder / "small.onnx", 2)
    write_negation(folder / "wide.onnx", WIDTH)
    write_negation(folder / "marked.onnx", 2, INPUT, OUTPUT)
    (folder / "jitney.toml").write_text(CONFIG)
    return folder / "jitney.toml"


@pytest.fixture(scope="module")
def server(config):
    variables = os.environ | {"JITNEY_MAX_ENQUEUED_BATCHES": "77"}
    with serve("--config", config, "--num-batch-threads", "1", env=variables) as running:
        yield running


def test_names_with_markup_stay_text(server, page):
    page.goto(server.url)
    model = card(page, NAME)
    expect(model.get_by_role("table", name="Inputs").locator("td")).to_have_text([INPUT, "FP32", "[-1, 2]"])
    expect(model.get_by_role("table", name="Outputs").locator("td")).to_have_text([OUTPUT, "FP32", "[-1, 2]"])
    expect(model.locator(".verdict")).to_contain_text(f"{NAME} runs batches of up to")
    expect(page.locator("body img, body script")).to_have_count(0)


@pytest.mark.parametrize(
    ("setting", "value", "origin"),
    [
        ("max_batch_size", "4", re.compile(r"jitney\.toml, line 3$")),
        ("num_batch_threads", "1", "--num-batch-threads"),
        ("max_enqueued_batches", "77", "JITNEY_MAX_ENQUEUED_BATCHES"),
        ("enable_large_batch_splitting", "true", "default"),
    ],
)
def test_settings_say_where_they_came_from(server, page, setting, value, origin):
    page.goto(server.url)
    row = opened(page, "held", "Settings").get_by_role("row", name=re.compile(f"^{setting} "))
    expect(row.get_by_role("cell")).to_have_text([setting, value, origin])


def test_the_charts_follow_real_traffic(server, page):
    page.goto(server.url)
    model = card(page, "held")
    expect(reading(model, "ok")).to_have_text("0")
    expect(reading(model, "p50")).to_have_text("–")

    def infer(rows):
        body = request_body([1, 2] * rows).encode()
        urllib.request.urlopen(f"{server.url}/v2/models/held/infer", body, timeout=60).close()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(infer, 3)
        expect(reading(model, "queued")).to_have_text("3")
        infer(1)
        waiting.result()
    expect(reading(model, "queued")).to_have_text("0")

    flags = ["--model", "held", "--rows", "4", "--rate", "50", "--duration", "60s"]
    with subprocess.Popen([JITNEY, "loadtest", server.url, *flags]) as load:
        try:
            wait_for_polls(page, 2)
            expect(reading(model, "ok")).to_have_text(re.compile(r"^[1-9]\d"))
            expect(reading(model, "batch")).to_have_text("4")
            expect(reading(model, "p99")).to_have_text(re.compile(r"^[\d.]+ m?s$"))
        finally:
            load.kill()
    for series in ["ok", "p99", "batch", "queued"]:
        assert 50 <= max(heights(model, series)) <= 100, series
    assert set(heights(card(page, "wide"), "ok")) == {0}


@pytest.mark.parametrize(("name", "output", "width"), [(NAME, OUTPUT, 2), ("wide", "y", WIDTH)])
def test_the_copied_curl_line_runs(server, page, name, output, width):
    page.context.grant_permissions(["clipboard-read"])
    page.goto(server.url)
    opened(page, name, "Send a request", "Copy")
    (found,) = run_in_shell(page.evaluate("navigator.clipboard.readText()"))["outputs"]
    assert (found["name"], found["shape"]) == (output, [1, width])


def test_the_form_sends_what_was_typed_while_the_page_polls(server, page):
    page.goto(server.url)
    model = opened(page, NAME, "Send a request", "Send")
    editor, reply = model.get_by_label("Request body"), model.get_by_label("Reply")
    expect(model.get_by_role("status")).to_contain_text(re.compile("HTTP 200 · in a batch of 1 · queue"))
    assert json.loads(reply.text_content())["outputs"][0]["name"] == OUTPUT

    editor.fill(request_body([1.5, -2], INPUT))
    wait_for_polls(page, 2)
    expect(editor).to_be_focused()
    model.get_by_role("button", name="Send").click()
    expect(reply).to_contain_text("[-1.5, 2.0]")
    assert run_in_shell(model.get_by_label("curl").text_content())["outputs"][0]["data"] == [-1.5, 2]

    editor.fill(request_body([1, 2], "<b>wrong"))
    model.get_by_role("button", name="Send").click()
    expect(model.get_by_role("status")).to_have_text("HTTP 400")
    expect(reply).to_contain_text("<b>wrong")
    take_messages(page, "status of 400")


def test_a_long_example_is_fetched_on_demand_and_its_reply_is_folded(server, page):
    page.goto(server.url)
    wait_for_polls(page, 1)
    assert not any(url.endswith("/example") for url in page.urls)
    model = opened(page, "wide", "Send a request", "Send")
    expect(model.get_by_label("Reply")).to_contain_text(f"{WIDTH - 12:,} more")
    assert len(model.get_by_label("Reply").text_content()) < WIDTH
    expect(model.get_by_label("Request body")).to_be_empty()


def test_a_server_with_keys_shows_nothing_without_one(config, page, monkeypatch):
    def unlock(key):
        page.get_by_label("API key").fill(key)
        page.get_by_role("button", name="Unlock").click()

    monkeypatch.setenv("JITNEY_API_KEY", KEY)
    with serve("--config", config) as server:
        page.goto(server.url)
        unlock("wrong")
        expect(page.get_by_role("alert")).to_have_text("The server did not accept that key.")
        expect(page.locator(".model")).to_have_count(0)

        unlock(KEY)
        expect(card(page, "wide")).to_be_visible()
        page.reload()
        for name in [NAME, "wide"]:
            model = opened(page, name, "Send a request", "Send")
            expect(model.get_by_role("status")).to_contain_text("HTTP 200")
            assert "outputs" in run_in_shell(model.get_by_label("curl").text_content(), JITNEY_API_KEY=KEY)
        assert KEY not in json.dumps([page.content(), page.urls, page.context.storage_state()])

        page.get_by_role("button", name="Forget key").click()
        expect(page.get_by_label("API key")).to_be_visible()
        expect(page.locator(".model")).to_have_count(0)
    take_messages(page, "status of 401")


def test_a_phone_does_not_scroll_sideways(server, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    for name in [NAME, "wide"]:
        model = opened(page, name, "Settings", "Send a request", "Send")
        expect(model.get_by_label("Reply")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_works_under_a_path_prefix(server, page):
    prefix = f"{server.url}/team/jitney"

    def ingress(route):
        assert route.request.url.startswith(prefix)
        route.fulfill(response=route.fetch(url=route.request.url.replace(prefix, server.url)))

    page.route("**", ingress)
    page.goto(f"{prefix}/")
    model = opened(page, "wide", "Send a request", "Send")
    expect(model.get_by_role("status")).to_contain_text("HTTP 200")
    assert model.get_by_label("curl").text_content().count(f"{prefix}/v2/models/wide/") == 2


class Script:
    """Stands in for `status.json`, with the same traffic between each two polls."""

    def __init__(self, server, page):
        with urllib.request.urlopen(f"{server.url}/status.json") as reply:
            self.real = json.load(reply)
        self.names, self.polls, self.reachable = ["a"], 100, True
        page.route("**/status.json", self.answer)
        page.goto(server.url)

    def answer(self, route):
        if not self.reachable:
            return route.abort()
        self.polls += 1
        counters = {
            "requests": {"ok": 100 * self.polls, "refused": 6 * self.polls, "failed": 2 * self.polls},
            "latency_counts": [count * self.polls for count in (20, 80, 100)],
            "latency_count": 100 * self.polls,
            "runs": 40 * self.polls,
            "run_rows": 100 * self.polls,
            "queued_rows": 7,
        }
        models = [self.real["models"][0] | {"name": name, "counters": counters} for name in self.names]
        broken = {"name": "broken", "version": None, "state": "failed", "problem": MARKUP, "labels": []}
        times = {"uptime_seconds": 2 * self.polls, "latency_bounds_seconds": [0.01, 0.02, 0.22]}
        route.fulfill(json=self.real | times | {"models": [*models, broken]})


def test_readings_are_differences_between_polls(server, page):
    Script(server, page)
    expect(card(page, "a").locator("dd")).to_have_text(["50", "4", "15 ms", "210 ms", "2.5", "7"])
    expect(card(page, "broken").get_by_text(MARKUP)).to_be_visible()
    expect(card(page, "broken").get_by_role("figure")).to_have_count(0)


def test_a_restart_leaves_a_gap_in_the_charts(server, page):
    script, model = Script(server, page), card(page, "a")
    expect(reading(model, "ok")).to_have_text("50")
    script.polls = 0
    expect(model.locator(".line.ok")).to_have_attribute("d", re.compile("M.*M"))
    assert len(set(heights(model, "ok"))) == 1


def test_the_page_outlasts_an_unreachable_server(server, page):
    script = Script(server, page)
    expect(card(page, "a")).to_be_visible()
    script.reachable = False
    expect(page.locator("#phase")).to_have_text("unreachable")
    expect(card(page, "a")).to_be_visible()
    script.reachable = True
    expect(page.locator("#phase")).to_have_text("ready")
    expect(page.get_by_role("alert")).to_be_empty()
    take_messages(page, "net::ERR_FAILED")


def test_models_come_and_go_around_the_one_in_use(server, page):
    script = Script(server, page)
    editor = opened(page, "a", "Send a request").get_by_label("Request body")
    editor.fill("half a thought")
    others = [f"m{index}" for index in range(98)]
    for script.names in [[*others[:50], "a", *others[50:]], [*others[40:50], "a"]]:
        expect(page.locator(".model h2")).to_have_text([*script.names, "broken"])
        expect(editor).to_be_focused()
        expect(editor).to_have_value("half a thought")
    expect(page.locator(".model[open] h2")).to_have_text(["a", "broken"])

    page.get_by_label("Filter models").fill("M42")
    expect(page.get_by_role("heading", level=2)).to_have_text(["m42"])


def test_a_reply_is_indented_and_folded_and_keeps_every_digit(server, page):
    rows = ",".join(["[]"] * 7)
    body = f'{{"a":[9007199254740993,NaN,1.0],"b\\"]":{{"c":{list(range(1100))},"d":{{}}}},"e":[{rows}]}}'
    page.route("**/infer", lambda route: route.fulfill(body=body, content_type="application/json"))
    page.goto(server.url)
    reply = opened(page, "held", "Send a request", "Send").get_by_label("Reply")
    expect(reply).to_be_visible()
    assert reply.text_content().splitlines() == [
        "{",
        '  "a": [9007199254740993, NaN, 1.0],',
        '  "b\\"]": {',
        '    "c": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11… 1,088 more],',
        '    "d": {}',
        "  },",
        '  "e": [',
        *["    [],"] * 5,
        "    []… 1 more",
        "  ]",
        "}",
    ]
    for folded in ["1,088 more", "88 more", "1 more"]:
        reply.get_by_role("button", name=f"… {folded}", exact=True).click()
    assert "".join(reply.text_content().split()) == body.replace(" ", "")
