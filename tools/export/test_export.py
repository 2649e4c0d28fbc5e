"""`jitney export` with the real exporter, against the answers of each model's own library."""

import hashlib
import json
import os
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import requests
from huggingface_hub.constants import HF_HOME

from tools.harness.paths import ENVIRONMENTS, JITNEY, ROOT
from tools.harness.reference import assert_same
from tools.harness.server import serve

ORIGINALS = ENVIRONMENTS / "originals-models"
ANSWERS = json.loads((ORIGINALS / "answers.json").read_text())
# The exporter's environment stays here between runs. Its exports do not.
CACHE = ENVIRONMENTS / "export-cache"
TOLERANCE = 1e-4


class Hub(SimpleHTTPRequestHandler):
    """Serves each folder as the repository `tiny/NAME`, at a commit that is made from its name."""

    def translate_path(self, path):
        _, _owner, self.repository, _resolve, _revision, name = path.split("/", 5)
        self.file = Path(self.directory, self.repository, name)
        return str(self.file)

    def end_headers(self):
        self.send_header("X-Repo-Commit", hashlib.sha1(self.repository.encode()).hexdigest())
        if self.file.exists():
            self.send_header("ETag", hashlib.sha256(self.file.read_bytes()).hexdigest())
        else:
            self.send_header("X-Error-Code", "EntryNotFound")
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    return shutil.copytree(ORIGINALS / "tiny", tmp_path_factory.mktemp("hub") / "tiny")


@pytest.fixture(scope="module")
def variables(repositories):
    """Gives the environment in which Jitney finds a repository."""
    shutil.rmtree(CACHE / "jitney/exports", ignore_errors=True)
    real = os.environ | {"XDG_CACHE_HOME": str(CACHE), "HF_HOME": HF_HOME, "PIP_NO_CACHE_DIR": "1"}
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=repositories)) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        tiny = real | {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": ""}
        tiny |= dict.fromkeys(["HF_HOME", "HF_HUB_CACHE"], str(repositories.with_name("cache")))
        yield lambda repository: tiny if repository.startswith("tiny/") else real
        hub.shutdown()


def export(repository, variables):
    command = [JITNEY, "export", f"hf:{repository}"]
    return subprocess.run(command, env=variables(repository), capture_output=True, text=True)


def post(server, route, body):
    reply = requests.post(server.url + route, json=body)
    assert reply.ok, reply.text
    return reply.json()


def embed(server):
    return [item["embedding"] for item in post(server, "/v1/embeddings", {"input": ANSWERS["texts"]})["data"]]


def rank(server):
    body = {"query": ANSWERS["query"], "texts": ANSWERS["texts"], "raw_scores": True}
    return [item["score"] for item in sorted(post(server, "/rerank", body), key=lambda item: item["index"])]


def classify_pixels(server):
    pixels = np.load(ORIGINALS / "pixels.npy").tolist()
    return post(server, "/v1/models/resnet18.a1_in1k:predict", {"instances": pixels})["predictions"]


@pytest.mark.parametrize(
    ("repository", "ask"),
    [
        ("tiny/dense", embed),
        ("tiny/sharded", rank),
        ("tiny/ranker", rank),
        ("tiny/weighted", embed),
        ("intfloat/e5-small-v2", embed),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", rank),
        ("timm/resnet18.a1_in1k", classify_pixels),
    ],
)
def test_an_export_answers_as_its_library_does(variables, repository, ask):
    ended = export(repository, variables)
    assert ended.returncode == 0, ended.stderr
    assert "The largest difference" in ended.stderr
    assert not list(Path(ended.stdout.strip()).rglob("*.safetensors"))
    with serve(f"hf:{repository}", env=variables(repository)) as server:
        assert_same(ask(server), np.array(ANSWERS[repository]), TOLERANCE)


@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        ("tagger", {"logits": [-1, -1, 1]}),
        ("masked", {"logits": [-1, -1, 30522]}),
        ("reader", {"start_logits": [-1, -1], "end_logits": [-1, -1]}),
    ],
)
def test_other_heads_have_free_axes(variables, name, outputs):
    ended = export(f"tiny/{name}", variables)
    assert ended.returncode == 0, ended.stderr
    with serve(ended.stdout.strip()) as server:
        metadata = requests.get(f"{server.url}/v2/models/{name}").json()
    assert {output["name"]: output["shape"] for output in metadata["outputs"]} == outputs


OWN_CODE = {"auto_map": {"AutoModel": "custom.Model"}}
CUSTOM_STEP = [{"path": "", "type": "custom.Transformer"}]
# Each is a repository, a file of it, what is changed in that file, and the reason that is given.
REFUSED = {
    "model-code": ("encoder", "config.json", OWN_CODE, "never runs"),
    "processor-code": ("encoder", "processor_config.json", {"image_processor": OWN_CODE}, "never runs"),
    "step-code": ("dense", "modules.json", CUSTOM_STEP, "has the step 'custom.Transformer'"),
    "activation": ("dense", "2_Dense/config.json", {"activation_function": "custom.Model"}, "not one of"),
    "pickled-step": ("dense", "2_Dense/model.safetensors", None, "reads no pickles"),
    "unknown": ("encoder", "config.json", {"model_type": "custom"}, "does not know its `model_type`"),
    "no-head": ("encoder", "config.json", {"architectures": ["BertForSequenceClassification"]}, "lack 2 of"),
    "generator": ("encoder", "config.json", {"architectures": ["BertLMHeadModel"]}, "only encoders and"),
    "no-words": ("encoder", "tokenizer.json", None, "no vocabulary"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_run_code_or_answer_wrongly_is_refused(variables, repositories, tmp_path, case):
    source, name, change, reason = REFUSED[case]
    path = shutil.copytree(repositories / source, repositories / case) / name
    if change is None:
        path.unlink()
    else:
        is_merged = path.exists() and name != "modules.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change if is_merged else change))
    (repositories / case / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")

    ended = export(f"tiny/{case}", variables)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert reason in ended.stderr and "Traceback" not in ended.stderr
    assert not (tmp_path / "ran").exists()
    assert not (CACHE / f"jitney/exports/tiny--{case}").exists()


# The graph holds the number that the model had when it was traced.
DRIFTING_MODEL = """
import pathlib, torch
from jitney_export import graph, samples
offset, path = 0.0, pathlib.Path("model.onnx")
batches = samples.Samples({"x": torch.ones(2, 4)}, [{"x": torch.ones(3, 4)}], {0: "batch"})
model = graph.Model(torch.nn.Identity(), lambda batch: {"y": 2 * batch["x"] + offset}, {"y": "y"}, batches)
graph.write(model, path)
print(graph.check(model, path))
offset = 0.01
graph.check(model, path)
"""


def test_a_graph_that_differs_from_its_model_is_refused(variables, tmp_path):
    assert export("tiny/dense", variables).returncode == 0
    command = [CACHE / "jitney/exporter/bin/python", "-B", "-c", DRIFTING_MODEL]
    package = os.environ | {"PYTHONPATH": str(ROOT / "python/src/export")}
    ended = subprocess.run(command, env=package, cwd=tmp_path, capture_output=True, text=True)
    assert ended.stdout == "0.0\n"
    assert "Refusal: its graph's `y` is off by 1.0e-02" in ended.stderr
