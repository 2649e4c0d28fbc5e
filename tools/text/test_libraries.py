"""Exported models, served with no flags, answer as sentence-transformers and transformers do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from tools.harness.server import serve
from tools.text.models import ANSWERS, E5, MPNET, RERANKER, SST2, TOLERANCE, export_and_serve

TEXTS, QUERY, PAIRS = ANSWERS["texts"], ANSWERS["query"], ANSWERS["pairs"]


@pytest.fixture(scope="module")
def post():
    def send(model, route, **body):
        reply = requests.post(server.url + route, json={"model": model, **body})
        assert reply.ok, reply.text
        return reply.json()

    with export_and_serve(MPNET, E5, RERANKER, SST2) as server:
        yield send


@pytest.fixture
def compare(request, capsys):
    def check(found, expected):
        assert np.shape(found) == np.shape(expected)
        difference = np.abs(np.subtract(found, expected)).max()
        with capsys.disabled():
            print(f"\n{request.node.name}: the largest difference is {difference:.1e}")
        assert difference <= TOLERANCE

    return check


def at_once(call, items):
    """Sends the items in several requests, so that callers share batches."""
    with ThreadPoolExecutor(3) as callers:
        replies = callers.map(call, (items[start : start + 7] for start in range(0, len(items), 7)))
        return [answer for reply in replies for answer in reply]


@pytest.mark.parametrize("model", [MPNET, E5])
def test_embed(post, compare, model):
    compare(at_once(lambda texts: post(model, "/embed", inputs=texts), TEXTS), ANSWERS[model]["vectors"])


@pytest.mark.parametrize("model", [MPNET, E5])
def test_embed_all(post, compare, model):
    found, expected = post(model, "/embed_all", inputs=TEXTS[:3]), ANSWERS[model]["token vectors"]
    assert list(map(len, found)) == list(map(len, expected))
    compare(np.concatenate(found), np.concatenate(expected))


def test_similarity(post, compare):
    found = post(E5, "/similarity", inputs={"source_sentence": QUERY, "sentences": TEXTS})
    compare(found, ANSWERS[E5]["similarities"])


@pytest.mark.parametrize("model", [MPNET, E5])
def test_tokenize(post, model):
    found = post(model, "/tokenize", inputs=TEXTS)
    assert [[token["id"] for token in tokens] for tokens in found] == ANSWERS[model]["ids"]


def test_rerank(post, compare):
    ranks = post(RERANKER, "/rerank", query=QUERY, texts=TEXTS, raw_scores=True)
    compare(
        [rank["score"] for rank in sorted(ranks, key=lambda it: it["index"])], ANSWERS[RERANKER]["logits"]
    )


@pytest.mark.parametrize("model", [SST2, RERANKER])
@pytest.mark.parametrize("kind", ["texts", "pairs"])
def test_predict(post, compare, model, kind):
    inputs = PAIRS if kind == "pairs" else [[text] for text in TEXTS]
    found, expected = at_once(lambda part: post(model, "/predict", inputs=part), inputs), ANSWERS[model][kind]

    def column(answers, key):
        return [[entry[key] for entry in answer] for answer in answers]

    assert column(found, "label") == column(expected, "label")
    compare(column(found, "score"), column(expected, "score"))


def test_embed_all_does_not_take_the_shortcut_that_computes_one_token(compare):
    def embed_all(*flags):
        with serve("hf:Xenova/all-MiniLM-L6-v2", "--pooling", "cls", *flags) as server:
            return requests.post(f"{server.url}/embed_all", json={"inputs": TEXTS[0]}).json(), server.banner

    found, banner = embed_all()
    if "goes without the `shortcut`" in banner:
        pytest.skip("the shortcut is no faster on this machine")
    assert "`shortcut`" in banner
    compare(found, embed_all("--optimize", "false")[0])
