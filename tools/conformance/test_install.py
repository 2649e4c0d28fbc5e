"""What `tools/run install` has installed works with empty caches, and away from the checkout."""

import os
import subprocess

import pytest
import requests

from tools.harness.server import serve


@pytest.mark.parametrize(("way", "runtime"), [("wheel", "the Python environment"), ("git", "Jitney's cache")])
def test_it_serves_the_demo_and_minilm(way, runtime, tmp_path, monkeypatch):
    jitney = f"{os.environ['INSTALLED']}/{way}/bin/jitney"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.delenv("ORT_DYLIB_PATH", raising=False)
    monkeypatch.chdir(tmp_path)

    with serve("--demo", "hf:Xenova/all-MiniLM-L6-v2", binary=jitney) as server:
        example = requests.get(f"{server.url}/v2/models/demo/example").content
        assert requests.post(f"{server.url}/v2/models/demo/infer", example).json()["outputs"][0]["data"] == [
            7
        ]
        texts = ["a shared taxi", "a cab that several people ride in", "a recipe for soup"]
        reply = requests.post(f"{server.url}/v1/embeddings", json={"input": texts}).json()
    taxi, *others = (item["embedding"] for item in reply["data"])
    cab, soup = (sum(a * b for a, b in zip(taxi, other, strict=True)) for other in others)
    assert cab > 0.5 > soup
    assert runtime in subprocess.check_output([jitney, "runtime"], text=True)
