"""The folders of examples/, copied away from the checkout, against their own libraries."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests

from tools.harness.install import install
from tools.harness.paths import JITNEY, ROOT
from tools.harness.server import serve

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "A warm and clever film.",
    "Dull.",
    "I would not watch this again, even if I were paid to.",
    "Très bon !",
]
# `tools/run install` names the folder that it has installed into.
INSTALLED = os.environ.get("INSTALLED")


@pytest.fixture(
    params=[f"{INSTALLED}/{way}/bin/jitney" for way in ("wheel", "git")] if INSTALLED else [JITNEY]
)
def binary(request):
    return request.param


@pytest.fixture(scope="module")
def python():
    return install("pytorch", "exporters") / "bin/python"


def run_python(python, folder, code):
    return json.loads(subprocess.check_output([python, "-c", f"import json\n{code}"], cwd=folder))


def predictions(server, model, rows):
    """Each row is a caller of its own."""

    def ask(row):
        reply = requests.post(f"{server.url}/v1/models/{model}:predict", json={"instances": [row]})
        assert reply.status_code == 200, reply.text
        return reply.json()["predictions"][0]

    with ThreadPoolExecutor(16) as callers:
        return list(callers.map(ask, rows))


@pytest.mark.parametrize(
    ("name", "width", "output"), [("fraud", 30, "risk"), ("digits", 64, "probabilities")]
)
def test_a_trained_model_is_batched_and_answers_as_it_does_alone(
    binary, python, tmp_path, name, width, output
):
    folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    subprocess.run([python, f"train_{name}.py"], cwd=folder, check=True)
    rows = np.random.default_rng(0).uniform(0, 4, (200, width)).astype(np.float32)
    np.save(folder / "rows.npy", rows)
    answers = f"{name}.predict(numpy.load('rows.npy'))['{output}']"
    alone = f"import numpy, {name}\nprint(json.dumps({answers}.tolist()))"

    with serve(f"{name}.py", "--python", python, binary=binary, cwd=folder) as server:
        assert "rows do not affect each other" in server.banner
        found = predictions(server, name, rows.tolist())
    found = [it[output] if isinstance(it, dict) else it for it in found]
    np.testing.assert_allclose(found, run_python(python, folder, alone), atol=1e-5)


def test_the_pipeline_gives_the_labels_of_transformers(binary, python, tmp_path):
    folder = shutil.copytree(ROOT / "examples/sentiment", tmp_path / "sentiment")
    subprocess.run([binary, "export", f"hf:{SST2}"], check=True)
    classify = f"import transformers\nprint(json.dumps(transformers.pipeline(model='{SST2}')({TEXTS})))"
    expected = run_python(python, tmp_path, classify) * 10

    with serve("--config", "jitney.toml", "--python", python, binary=binary, cwd=folder) as server:
        found = predictions(server, "sentiment", TEXTS * 10)
    assert [it["label"] for it in found] == [it["label"].lower() for it in expected]
    np.testing.assert_allclose([it["score"] for it in found], [it["score"] for it in expected], atol=1e-4)
