"""The `openai` SDK, LangChain and /rerank, against the answers of sentence-transformers."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import openai
import pytest
import requests
from langchain_openai import OpenAIEmbeddings

from tools.conformance.documentation import examples, run_example
from tools.harness.paths import ROOT
from tools.harness.reference import assert_same
from tools.harness.server import serve

MINILM, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
EXPORTED = ["paraphrase-multilingual-MiniLM-L12-v2", "all-mpnet-base-v2", "e5-small-v2"]
EXPORTS = ROOT / ".venvs/embeddings-models"
ANSWERS = json.loads((EXPORTS / "answers.json").read_text())
TEXTS, IDS, VECTORS = (ANSWERS[MINILM][key][:20] for key in ("texts", "ids", "vectors"))
VECTOR_TOLERANCE, SCORE_TOLERANCE = 1e-5, 1e-4


@pytest.fixture(scope="module")
def server():
    with serve(f"hf:Xenova/{MINILM}", EXPORTS / RERANKER / "model.onnx") as running:
        yield running


@pytest.fixture
def report(request, capsys):
    def show(difference):
        with capsys.disabled():
            print(f"\n{request.node.name}: the largest difference is {difference:.1e}")

    return show


def connect(server, client=openai.OpenAI):
    return client(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def embed(server, texts, model=MINILM, **options):
    return connect(server).embeddings.create(model=model, input=texts, **options)


def vectors(reply):
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return [item.embedding for item in reply.data]


def assert_close(found, expected):
    assert_same(found, np.array(expected), VECTOR_TOLERANCE)


def check_texts(server, model, answers, report):
    """Sends requests of several sizes at once, so that callers' texts share batches."""
    texts = answers["texts"]
    parts = [slice(0, 1), slice(1, 8), *(slice(start, start + 64) for start in range(8, len(texts), 64))]
    with ThreadPoolExecutor(3) as callers:
        replies = list(callers.map(lambda part: embed(server, texts[part], model), parts))

    found = np.concatenate([vectors(reply) for reply in replies])
    differences = np.abs(found - answers["vectors"]).max(axis=1)
    report(differences.max())
    assert [ascii(texts[index][:60]) for index in np.flatnonzero(~(differences <= VECTOR_TOLERANCE))] == []
    for part, reply in zip(parts, replies, strict=True):
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, answers["ids"][part]))


def test_varied_texts_with_no_settings(server, report):
    check_texts(server, MINILM, ANSWERS[MINILM], report)


def test_varied_texts_at_a_set_length(report):
    with serve(f"hf:Xenova/{MINILM}", "--max-length", "512") as server:
        check_texts(server, MINILM, ANSWERS["length 512"], report)


@pytest.mark.parametrize("model", EXPORTED)
def test_varied_texts_on_other_families(model, report):
    with serve(EXPORTS / model) as server:
        check_texts(server, model, ANSWERS[model], report)


@pytest.mark.parametrize("model", ["cls", "lasttoken", "max", "joined", "promptless"])
def test_pooling_prompts_and_length_follow_the_saved_files(model, report):
    answers = ANSWERS[model]
    with serve(EXPORTS / model) as server:
        check_texts(server, model, answers, report)
        for choice in ({"prompt_name": "query"}, {"input_type": "search_query"}):
            reply = embed(server, answers["texts"][:10], model, extra_body={"normalize": False, **choice})
            np.testing.assert_allclose(vectors(reply), answers["raw queries"], atol=1e-4)


@pytest.mark.parametrize("model", ["decoder", "siglip"])
def test_models_that_need_a_cache_or_padding(model):
    with serve(EXPORTS / model) as server:
        assert_close(vectors(embed(server, ANSWERS["family texts"], model)), ANSWERS[model])


def test_a_masked_language_model_is_no_embedder():
    refused = pytest.raises(openai.BadRequestError, match="none of its outputs looks like an embedding")
    with serve(EXPORTS / "masked", "--pooling", "mean") as server, refused:
        embed(server, "A shared taxi.", "masked")


# It gives a text's token ids as its vector, and then -1s.
ECHO = """<ir_version: 8, opset_import: ["": 17]>
echo (int64[N, L] input_ids, int64[N, L] attention_mask) => (float[N, 64] sentence_embedding)
<int64[4] pads = {0, 0, 0, 64}, int64 filler = {-1},
 int64[1] start = {0}, int64[1] end = {64}, int64[1] axis = {1}> {
    real = Cast <to = 9> (attention_mask)
    ids = Where (real, input_ids, filler)
    padded = Pad (ids, pads, filler)
    first = Slice (padded, start, end, axis)
    sentence_embedding = Cast <to = 1> (first)
}"""


@pytest.mark.parametrize("family", ANSWERS["token ids"])
def test_token_ids_are_those_of_transformers(family):
    onnx.save(onnx.parser.parse_model(ECHO), EXPORTS / family / "model.onnx")
    with serve(EXPORTS / family, "--max-length", "64") as server:
        for side, rows in ANSWERS["token ids"][family].items():
            cases = [(text, ids) for text, ids in zip(ANSWERS["family texts"], rows, strict=True) if ids]
            options = {"normalize": False, "truncation_direction": side}
            found = vectors(embed(server, [text for text, _ in cases], family, extra_body=options))
            differing = [
                ascii(text[:40])
                for (text, ids), row in zip(cases, found, strict=True)
                if ids != [int(value) for value in row if value >= 0]
            ]
            assert differing == [], side


# The SDK asks for base64 unless it is told otherwise.
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"user": "someone"}], ids=str)
@pytest.mark.parametrize("texts", [TEXTS, IDS], ids=["strings", "ids"])
def test_each_form_of_input(server, texts, options):
    reply = embed(server, texts, **options)
    assert (reply.object, reply.model, reply.data[0].object) == ("list", MINILM, "embedding")
    assert_close(vectors(reply), VECTORS)
    assert_close(vectors(embed(server, texts[0], **options)), VECTORS[:1])


@pytest.mark.parametrize("dimensions", [1, 64, 384])
def test_dimensions_cuts_and_then_normalises(server, dimensions):
    cut = np.array(VECTORS)[:, :dimensions]
    expected = cut / np.linalg.norm(cut, axis=1, keepdims=True)
    assert_close(vectors(embed(server, TEXTS, dimensions=dimensions)), expected)


def test_the_async_client(server):
    async def embed_each():
        async with connect(server, openai.AsyncOpenAI) as client:
            return await asyncio.gather(*(client.embeddings.create(model=MINILM, input=it) for it in TEXTS))

    assert_close([reply.data[0].embedding for reply in asyncio.run(embed_each())], VECTORS)


def test_models_are_listed(server):
    [model] = (model for model in connect(server).models.list() if model.id == MINILM)
    assert model.object == "model" and isinstance(model.created, int) and model.owned_by


@pytest.mark.parametrize(
    ("options", "error", "mention"),
    [
        ({"texts": []}, openai.BadRequestError, "input"),
        ({"texts": ["a", "b", "c", [101]]}, openai.BadRequestError, "3"),
        ({"texts": [[101, 102], [101, 30522, 102]]}, openai.BadRequestError, "30522"),
        ({"texts": ["a"] * 2049}, openai.BadRequestError, "2048"),
        ({"texts": [[4438, 656, 358]]}, openai.BadRequestError, "check_embedding_ctx_length=False"),
        ({"extra_body": {"task": "retrieval"}}, openai.BadRequestError, "task"),
        ({"dimensions": 0}, openai.BadRequestError, "dimensions"),
        ({"dimensions": 385}, openai.BadRequestError, "384"),
        ({"encoding_format": "hex"}, openai.BadRequestError, "base64"),
        ({"model": RERANKER}, openai.BadRequestError, RERANKER),
        ({"model": "absent"}, openai.NotFoundError, "absent"),
    ],
)
def test_errors_have_the_sdks_classes(server, options, error, mention):
    with pytest.raises(error) as caught:
        embed(server, **{"texts": "a", **options})
    assert caught.value.type == "invalid_request_error"
    assert mention in caught.value.body["message"].replace(",", "")


def test_an_over_long_text_can_be_refused():
    with serve(f"hf:Xenova/{MINILM}", "--max-length", "16", "--truncate", "false") as server:
        assert embed(server, "bus " * 14).usage.prompt_tokens == 16
        with pytest.raises(openai.BadRequestError, match="16"):
            embed(server, ["bus", "bus " * 15])


def test_langchain(server):
    embeddings = OpenAIEmbeddings(
        model=MINILM, base_url=f"{server.url}/v1", api_key="unused", check_embedding_ctx_length=False
    )
    assert_close(embeddings.embed_documents(TEXTS), VECTORS)
    assert_close(embeddings.embed_query(TEXTS[0]), VECTORS[0])


@pytest.mark.parametrize("scale", ["raw", "sigmoid"])
def test_rerank(server, scale, report):
    differences = {}
    for ranking in ANSWERS["rankings"]:
        query, texts = ranking["query"], ranking["texts"]
        body = {"query": query, "texts": texts, "raw_scores": scale == "raw", "return_text": True}
        reply = requests.post(f"{server.url}/rerank", json=body)
        assert reply.ok, reply.text
        ranks = reply.json()
        assert sorted((rank["index"], rank["text"]) for rank in ranks) == list(enumerate(texts))
        assert ranks == sorted(ranks, key=lambda rank: -rank["score"])
        for rank in ranks:
            pair = ascii((query[:20], len(query), rank["index"], rank["text"][:40]))
            differences[pair] = abs(rank["score"] - ranking[scale][rank["index"]])
    report(max(differences.values()))
    assert {pair: it for pair, it in differences.items() if not it <= SCORE_TOLERANCE} == {}


@pytest.mark.parametrize("example", examples("embeddings"), ids=str)
def test_the_manuals_examples(server, example):
    run_example(example, server)
