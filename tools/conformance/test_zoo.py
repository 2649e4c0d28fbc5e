"""Real models, served with no configuration, under concurrent callers whose inputs differ widely."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
import tritonclient.grpc
from huggingface_hub import hf_hub_download

from tools.conformance.triton_calls import infer
from tools.harness.paths import JITNEY, ROOT
from tools.harness.reference import Reference, assert_same
from tools.harness.server import serve

CALLERS = 24
MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def tokens(random, length):
    ids = np.array([[101, *random.integers(1000, 20000, length - 2), 102]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def sentence(random):
    inputs = tokens(random, random.integers(4, 40))
    return inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])}


def phonemes(random):
    ids = random.integers(1, 100, (1, random.integers(5, 12)))
    # With both noise scales at 0, the voice's random numbers have no effect, so it can be compared too.
    return {
        "input": ids,
        "input_lengths": np.array([ids.shape[1]]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def image(random):
    return {
        "x": random.standard_normal((1, 3, 224, 224), np.float32) * np.float32(random.choice([0.1, 1, 10]))
    }


def flowers(random):
    return {"X": random.uniform(0, 8, (random.integers(1, 4), 4)).astype(np.float32)}


def columns(random):
    return {
        "length": random.uniform(4, 8, (1, 1)).astype(np.float32),
        "petals": random.integers(10, 70, (1, 1)),
        "colour": random.choice(["violet", "white"], (1, 1)).astype(object),
    }


def review(random):
    words = random.choice(
        ["fast", "Friendly", "late", "dirty", "seats", "unheard", "of"], random.integers(1, 9)
    )
    return {"review": np.array([[" ".join(words)]], object)}


# For each: where it comes from, and how to make a request.
ZOO = {
    "minilm": ((MINILM, "onnx/model.onnx"), sentence),
    "minilm_int8": ((MINILM, "onnx/model_quantized.onnx"), sentence),
    "piper": (("rhasspy/piper-voices", VOICE), phonemes),
    "resnet18": (None, image),
    "distilbert": (None, lambda random: tokens(random, 16)),
    "numeric": (None, flowers),
    "mixed": (None, columns),
    "text": (None, review),
}


def documented_verdict(model):
    row = re.search(
        rf"^\| `{model}` \|.*\| (Batched|Alone)", (ROOT / "docs/same-answer.md").read_text(), re.M
    )
    return row[1]


def as_array(output):
    """ZipMap's list of maps, as the matrix that Jitney returns for it."""
    return (
        np.array([list(row.values()) for row in output], np.float32) if isinstance(output, list) else output
    )


@pytest.mark.parametrize("model", ZOO)
def test_every_caller_gets_the_answer_that_it_would_get_alone(model):
    on_hub, make_request = ZOO[model]
    exported = ROOT / f".venvs/zoo-models/{model}.onnx"
    inputs = [make_request(np.random.default_rng(seed)) for seed in range(2 * CALLERS)]
    source = "hf:{}:{}".format(*on_hub) if on_hub else exported
    # The wait makes even the quickest models' callers meet, and a measured size could be 1.
    flags = "--batch-timeout-micros", "20000", "--max-execution-batch-size", "8"
    with serve(f"{model}={source}", *flags) as server:
        print(server.banner)
        with ThreadPoolExecutor(CALLERS) as callers:
            replies = list(
                callers.map(lambda it: infer(tritonclient.grpc, server.address, model, it), inputs)
            )
        merges = (
            requests.get(f"{server.url}/v2/models/{model}").json()["properties"]["merge_requests"] == "true"
        )
        assert (server.metric("batch_rows_count", model) < len(inputs)) == merges
    assert documented_verdict(model) == ("Batched" if merges else "Alone")

    reference = Reference(hf_hub_download(*on_hub) if on_hub else exported)
    for request, reply in zip(inputs, replies, strict=True):
        expected = {name: as_array(output) for name, output in reference.run(request).items()}
        assert reply.keys() == expected.keys()
        for name, output in expected.items():
            assert_same(
                reply[name], output, 1e-4 * max(1, np.abs(output).max()) if output.dtype.kind == "f" else 0
            )


def padded_tokens(random):
    ids = random.integers(5, 1000, (3, random.integers(2, 40)))
    lengths = random.integers(1, ids.shape[1] + 1, (3, 1))
    return {"input_ids": ids, "attention_mask": (np.arange(ids.shape[1]) < lengths).astype(np.int64)}


def small_images(random):
    return {"pixel_values": random.standard_normal((2, 3, 64, 64), np.float32)}


# For each: how to make a request, and whether it reads only one token. A number in a name is the opset.
CLASSIFIERS = {
    "distilbert": (lambda random: tokens(random, 16), True),
    "bert_11": (padded_tokens, True),
    "distilbert_14": (padded_tokens, True),
    "roberta_17": (padded_tokens, True),
    "roberta_21": (padded_tokens, True),
    "llama_20": (padded_tokens, True),
    "gpt2_18": (padded_tokens, True),
    "vit_13": (small_images, True),
    "vit_18": (small_images, True),
    "every_token_17": (padded_tokens, False),
}


@pytest.mark.parametrize("model", CLASSIFIERS)
def test_a_classifier_computes_one_token_and_gives_the_answers_of_its_file(model):
    make_request, reads_one_token = CLASSIFIERS[model]
    path = ROOT / f".venvs/zoo-models/{model}.onnx"
    rewrites = json.loads(subprocess.check_output([JITNEY, "inspect", "--json", path]))["rewrites"]
    assert [it["proved"] for it in rewrites if it["name"] == "one token"] == [True] * reads_one_token, (
        rewrites
    )

    reference = Reference(path)
    with serve(f"{model}={path}") as server:
        for seed in range(8):
            request = make_request(np.random.default_rng(seed))
            reference.check(request, infer(tritonclient.grpc, server.address, model, request), 1e-4)
