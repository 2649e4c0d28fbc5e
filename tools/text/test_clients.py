"""The clients of TEI, Cohere and Hugging Face, on their default options, get the libraries' answers."""

import asyncio

import cohere
import haystack
import jsonschema
import litellm
import numpy as np
import openai
import pytest
import requests
from haystack_integrations.components.embedders.huggingface_api import (
    HuggingFaceAPIDocumentEmbedder,
    HuggingFaceAPITextEmbedder,
)
from haystack_integrations.components.rankers.huggingface_api import HuggingFaceTEIRanker
from huggingface_hub import AsyncInferenceClient, InferenceClient
from huggingface_hub.errors import BadRequestError
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

from tools.conformance.documentation import examples, run_example
from tools.harness.reference import assert_same
from tools.text.models import ANSWERS, E5, RERANKER, SST2, TOLERANCE, export_and_serve

TEXTS, QUERY, VECTORS = ANSWERS["texts"][:12], ANSWERS["query"], ANSWERS[E5]["vectors"][:12]
# A sigmoid would make all of these unrelated texts' scores pass for 0, so the scores are compared as logits.
LOGITS = np.array(ANSWERS[RERANKER]["logits"][:12])
BEST_FIRST = np.argsort(-LOGITS).tolist()

# The clients warn about their own use of Pydantic.
pytestmark = pytest.mark.filterwarnings("ignore:::pydantic.*", "ignore::pydantic.PydanticDeprecatedSince20")


@pytest.fixture(scope="module")
def server():
    with export_and_serve(E5, RERANKER, SST2) as running:
        yield running


def name(repository):
    return repository.split("/")[1]


def url_of(server, repository):
    return f"{server.url}/models/{name(repository)}"


def assert_close(found, expected):
    assert_same(found, np.array(expected), TOLERANCE)


def assert_ranked(ranks, count):
    """Each rank is an index and a score."""
    indexes, scores = map(np.array, zip(*ranks, strict=True))
    assert indexes.tolist() == BEST_FIRST[:count]
    assert_close(np.log(scores / (1 - scores)), LOGITS[indexes])


def test_inference_client_embeds_and_compares(server):
    client = InferenceClient(url_of(server, E5))
    assert_close(client.feature_extraction(TEXTS), VECTORS)
    assert_close(client.feature_extraction(TEXTS[0]), VECTORS[:1])
    options = {"normalize": False, "truncate": True, "truncation_direction": "left", "dimensions": 8}
    assert_close(client.feature_extraction(TEXTS[0], **options), [ANSWERS[E5]["pooled"][0][:8]])
    assert_close(client.sentence_similarity(QUERY, TEXTS), ANSWERS[E5]["similarities"][:12])
    with pytest.raises(BadRequestError, match="define no prompts|has no prompt"):
        client.feature_extraction(TEXTS[0], prompt_name="absent")


def test_inference_client_classifies(server):
    async def classify_async():
        async with AsyncInferenceClient(url_of(server, SST2)) as client:
            return await client.text_classification(TEXTS[0])

    client, expected = InferenceClient(url_of(server, SST2)), ANSWERS[SST2]["texts"][0]
    for found in (client.text_classification(TEXTS[0]), asyncio.run(classify_async())):
        assert [it.label for it in found] == [it["label"] for it in expected]
        assert_close([it.score for it in found], [it["score"] for it in expected])
    [best] = client.text_classification(TEXTS[0], top_k=1, function_to_apply="none")
    assert best.label == expected[0]["label"] and best.score != pytest.approx(expected[0]["score"], abs=0.01)


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere_reranks(server, kind):
    client = kind(api_key="unused", base_url=server.url)
    reply = client.rerank(model=RERANKER, query=QUERY, documents=TEXTS, top_n=5)
    assert_ranked([(it.index, it.relevance_score) for it in reply.results], 5)
    with pytest.raises(cohere.BadRequestError, match="serves /v1/embeddings"):
        client.rerank(model=E5, query=QUERY, documents=TEXTS)
    with pytest.raises(cohere.NotFoundError, match="absent"):
        client.rerank(model="absent", query=QUERY, documents=TEXTS)


def test_cohere_embeds(server):
    request = {"model": E5, "texts": TEXTS, "input_type": "search_document"}
    first, second = (kind(api_key="unused", base_url=server.url) for kind in (cohere.Client, cohere.ClientV2))
    assert_close(first.embed(**request).embeddings, VECTORS)
    assert_close(first.embed(**request, embedding_types=["float"]).embeddings.float_, VECTORS)
    assert_close(second.embed(**request).embeddings.float_, VECTORS)


@pytest.mark.parametrize("provider", ["cohere", "huggingface", "hosted_vllm"])
def test_litellm_reranks(server, provider):
    place = {"model": f"{provider}/{name(RERANKER)}", "api_base": server.url, "api_key": "unused"}
    reply = litellm.rerank(**place, query=QUERY, documents=TEXTS, top_n=5)
    assert_ranked([(it["index"], it["relevance_score"]) for it in reply.results], 5)


@pytest.mark.parametrize(("provider", "path"), [("openai", "/v1"), ("cohere", "/v2/embed")])
def test_litellm_embeds(server, provider, path):
    reply = litellm.embedding(f"{provider}/{name(E5)}", TEXTS, api_base=server.url + path, api_key="unused")
    assert_close([it["embedding"] for it in reply.data], VECTORS)


def test_llama_index_embeds(server):
    embedder = TextEmbeddingsInference(E5, base_url=server.url)
    assert_close(embedder.get_text_embedding_batch(TEXTS), VECTORS)
    assert_close(asyncio.run(embedder.aget_query_embedding(TEXTS[0])), VECTORS[0])


def test_llama_index_reranks(server):
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in TEXTS]
    ranked = TextEmbeddingInference(base_url=server.url).postprocess_nodes(nodes, query_str=QUERY)
    assert_ranked([(TEXTS.index(it.text), it.score) for it in ranked], 5)


def test_haystack_embeds_without_normalising(server):
    place = {"api_type": "text_embeddings_inference", "api_params": {"url": url_of(server, E5)}}
    expected = ANSWERS[E5]["pooled"]
    assert_close(HuggingFaceAPITextEmbedder(**place).run(TEXTS[0])["embedding"], expected[0])
    documents = [haystack.Document(content=text) for text in TEXTS[:3]]
    embedded = HuggingFaceAPIDocumentEmbedder(**place).run(documents)["documents"]
    assert_close([it.embedding for it in embedded], expected)


def test_haystack_reranks(server):
    documents = [haystack.Document(content=text) for text in TEXTS]
    ranked = HuggingFaceTEIRanker(url=server.url).run(QUERY, documents)["documents"]
    assert_ranked([(TEXTS.index(it.content), it.score) for it in ranked], 10)


def test_the_openai_sdk_retrieves_a_model_and_takes_its_url(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
    for asked_for in (name(E5), E5):
        model = client.models.retrieve(asked_for)
        assert (model.id, model.object, model.owned_by) == (asked_for, "model", "jitney")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")
    own = openai.OpenAI(base_url=f"{url_of(server, E5)}/v1", api_key="unused")
    assert_close([it.embedding for it in own.embeddings.create(model="tei", input=TEXTS).data], VECTORS)


@pytest.mark.parametrize(
    ("model", "routes", "body"),
    [
        (E5, "/embed /embed_all /tokenize /", {"inputs": ["a", "b c"]}),
        (E5, "/similarity /", {"inputs": {"source_sentence": "a", "sentences": ["b"]}}),
        (E5, "/v1/embed /v2/embed", {"texts": ["a"]}),
        (E5, "/v1/embed /v2/embed", {"texts": ["a"], "embedding_types": ["float", "base64"]}),
        (E5, "/decode", {"ids": [101, 1037, 102]}),
        (RERANKER, "/rerank /", {"query": "a", "texts": ["b"], "return_text": True}),
        (
            RERANKER,
            "/rerank /v1/rerank /v2/rerank",
            {"query": "a", "documents": ["b"], "return_documents": True},
        ),
        (SST2, "/predict /", {"inputs": "a"}),
        (SST2, "/predict /", {"inputs": [["a"], ["b", "c"]], "top_k": 1}),
        (SST2, "/predict /", {"inputs": [{"text": "a", "text_pair": "b"}]}),
    ],
)
def test_bodies_fit_the_openapi_document(server, model, routes, body):
    document = requests.get(f"{server.url}/openapi.json").json()

    def check(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    for route in routes.split():
        operation = document["paths"][route]["post"]
        check(body, operation["requestBody"])
        for status, extra in (("200", {}), ("400", {"unknown": 1})):
            reply = requests.post(url_of(server, model) + route, json=body | extra)
            assert str(reply.status_code) == status, reply.text
            check(reply.json(), operation["responses"][status])


@pytest.mark.parametrize("example", examples("text_clients"), ids=str)
def test_the_manuals_examples(server, example):
    run_example(example, server)
