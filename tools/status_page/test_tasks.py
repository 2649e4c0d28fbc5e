"""The form takes what each model's task takes, and shows its answer readably."""

import math
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tools.harness.server import serve
from tools.status_page import task_models
from tools.status_page.helpers import MARKUP, card, run_in_shell, take_messages
from tools.status_page.task_models import MOODS


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    task_models.write_all(folder)
    with serve(folder, "--version-policy=all") as running:
        yield running


@pytest.fixture
def form(server, page):
    def of(name):
        page.goto(server.url)
        card(page, name).get_by_role("heading", name=name).click()
        card(page, name).get_by_text("Send a request").click()
        return card(page, name).locator(".request")

    return of


def send(form, status=200):
    form.get_by_role("button", name="Send").click()
    expect(form.get_by_role("status")).to_contain_text(f"HTTP {status}")


def softmax(*logits):
    return [f"{math.exp(logit) / sum(map(math.exp, logits)):.4f}" for logit in logits]


def test_a_sentence_gets_its_labels_best_first_from_the_chosen_version(form):
    mood = form("mood")
    mood.get_by_label("Sentence").fill('it\'s "bad"? no, bad bad and\ngood')
    for version, weight in [("2", 3), ("1", 2)]:
        mood.get_by_label("to version").select_option(version)
        send(mood)
        expect(mood.locator(".scores .name")).to_have_text([MOODS[1], MOODS[0], *MOODS[2:5]])
        expect(mood.locator(".scores .score")).to_have_text(softmax(2 * weight, weight, *[0] * 5)[:5])
    mood.get_by_role("button", name="2 more").click()
    expect(mood.locator(".scores li")).to_have_count(len(MOODS))
    expect(mood.locator("img")).to_have_count(0)
    best = run_in_shell(mood.get_by_label("curl line").text_content())[0]
    assert (best["label"], f"{best['score']:.4f}") == (MOODS[1], softmax(4, 2, *[0] * 5)[0])


def test_a_query_gets_its_documents_in_order(form):
    ranker = form("ranker")
    ranker.get_by_label("Documents").fill(f"bad\n\n{MARKUP} good good\r\nneither\n")
    send(ranker)
    expect(ranker.locator(".scores .name")).to_have_text([f"{MARKUP} good good", "neither", "bad"])
    expect(ranker.locator(".scores .score")).to_have_text(["0.8808", "0.5000", "0.2689"])


def test_a_sentence_gets_its_embedding_and_the_raw_request_is_a_click_away(form):
    embedder = form("embedder")
    expect(embedder.get_by_label("Request body")).to_be_hidden()
    embedder.get_by_label("Sentence").fill("good bad")
    send(embedder)
    expect(embedder.get_by_role("figure")).to_contain_text("5 dimensions · length 1.000")
    embedder.get_by_text("Raw reply").click()
    expect(embedder.get_by_label("Reply")).to_contain_text("[0.0, 0.5, 0.5, 0.5, 0.5]")

    embedder.get_by_label("Raw request").check()
    send(embedder)
    expect(embedder.get_by_label("Reply")).to_contain_text('"object": "embedding"')
    expect(embedder.get_by_role("figure")).to_have_count(0)


def test_a_picture_gets_its_labels_or_its_embedding(form, page, tmp_path, monkeypatch):
    page.set_viewport_size({"width": 360, "height": 740})
    picture = tmp_path / "it's green.png"
    Image.new("RGB", (900, 600), "lime").save(picture)
    colour = form("colour")
    colour.get_by_label("Choose or drop").set_input_files(picture)
    send(colour)
    expect(colour.locator(".scores li").first).to_have_text(f"green{softmax(1, -1, -1)[0]}")
    expect(colour.locator("canvas")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    monkeypatch.chdir(tmp_path)
    assert run_in_shell(colour.get_by_label("curl line").text_content())[0]["label"] == "green"

    features = form("features")
    features.get_by_label("Choose or drop").set_input_files(picture)
    send(features)
    expect(features.get_by_role("figure")).to_contain_text("3 dimensions")


def test_a_file_that_is_no_picture_gets_the_servers_reason(form, page):
    colour = form("colour")
    notes = {"name": "notes.png", "mimeType": "image/png", "buffer": b"not a picture"}
    colour.get_by_label("Choose or drop").set_input_files(notes)
    send(colour, 400)
    expect(colour.get_by_label("Reply")).to_contain_text(re.compile("JPEG"))
    take_messages(page, "status of 400")
