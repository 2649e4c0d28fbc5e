"""The status page while its server is paused, stopped, restarted or given a new version."""

import re
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tools.harness.paths import JITNEY
from tools.harness.processes import free_port, running
from tools.harness.server import serve
from tools.status_page.helpers import (
    card,
    opened,
    reading,
    request_body,
    take_messages,
    wait_for_polls,
    write_negation,
)

TWO_STRETCHES = re.compile("M.*M")


@pytest.fixture
def start(tmp_path, page):
    """Starts a server of one model, always on the same port."""
    write_negation(tmp_path / "m/1/model.onnx", 2)
    port = free_port()
    yield lambda: serve(tmp_path, port=port)
    page.goto("about:blank")
    take_messages(page, "net::ERR_")


@contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_pause_leaves_a_gap_in_every_chart(start, page):
    flags = ["--rate=50", "--duration=60s", "--timeout=30s"]
    with start() as server, running(JITNEY, "loadtest", server.url, *flags):
        page.goto(server.url)
        model = card(page, "m")
        expect(reading(model, "p50")).to_contain_text("s")
        # The poll that waits through this is answered, so only its time shows that there was an outage.
        with paused(server):
            page.wait_for_timeout(7000)
        wait_for_polls(page, 1)
        for series in ["ok", "p50", "p99", "batch", "queued"]:
            expect(model.locator(f".line.{series}")).to_have_attribute("d", TWO_STRETCHES)


def test_a_stop_shows_a_notice_in_view_and_leaves_a_gap(start, page):
    page.set_viewport_size({"width": 800, "height": 300})
    with start() as server:
        page.goto(server.url)
        model = opened(page, "m", "Settings", "Send a request")
        model.get_by_label("curl line").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_contain_text("No status from the server")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("heading", name="Jitney")).not_to_be_in_viewport()
    expect(reading(model, "queued")).to_have_text("–")
    with start():
        expect(model.locator(".line.queued")).to_have_attribute("d", TWO_STRETCHES)


def test_an_edit_outlasts_a_new_version_and_a_restart(start, page, tmp_path):
    def check(version):
        expect(model.locator("summary .version")).to_have_text(f"version {version}")
        expect(model.locator("summary .state")).to_have_text("serving")
        expect(model.get_by_label("Request body")).to_have_value(edit)
        model.get_by_role("button", name="Send").click()
        expect(model.get_by_label("Reply")).to_contain_text(
            re.compile(rf'version": "{version}".*-7.0, -8.0', re.S)
        )

    edit = request_body([7, 8])
    with start() as server:
        page.goto(server.url)
        model = opened(page, "m", "Send a request")
        model.get_by_label("Request body").fill(edit)
        write_negation(tmp_path / "m/2/model.onnx", 2)
        check(2)
        # A model may be missing from a poll altogether, as it is just after a start.
        (tmp_path / "m").rename(tmp_path / ".m")
        write_negation(tmp_path / "other/1/model.onnx", 2)
    with start():
        expect(page.locator(".model h2")).to_have_text(["other"])
        write_negation(tmp_path / "m/3/model.onnx", 2)
        check(3)


def test_the_prompt_for_a_key_gives_way_when_the_server_goes(start, page, monkeypatch):
    monkeypatch.setenv("JITNEY_API_KEY", "secret")
    with start() as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("sec")
        page.wait_for_timeout(2500)
        assert sum(url.endswith("status.json") for url in page.urls) == 1
    expect(page.get_by_role("alert")).to_contain_text("No status from the server")
    expect(page.get_by_label("API key")).to_be_hidden()
    with start():
        expect(page.get_by_label("API key")).to_be_visible()
        expect(page.get_by_label("API key")).to_have_value("sec")
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        expect(card(page, "m")).to_be_visible()
    take_messages(page, "status of 401")


def test_a_request_to_a_paused_server_can_be_cancelled_and_times_out(start, page):
    page.clock.install()
    with start() as server:
        page.goto(server.url)
        model = opened(page, "m", "Send a request")
        send, cancel = (model.get_by_role("button", name=name) for name in ["Send", "Cancel"])
        expect(cancel).to_be_hidden()
        with paused(server):
            send.click()
            cancel.click()
            expect(model.get_by_role("status")).to_have_text("Cancelled.")
            expect(send).to_be_focused()
            send.click()
            expect(model.get_by_role("status")).to_have_text("Sending…")
            page.clock.fast_forward(35_000)
            expect(model.get_by_role("status")).to_have_text("No reply in 35 s.", timeout=5000)
            expect(cancel).to_be_hidden()
        send.click()
        expect(model.get_by_role("status")).to_contain_text("HTTP 200")
