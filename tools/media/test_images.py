"""Pictures through `InferenceClient`, against what transformers and timm make of the same files."""

import base64
import io
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import requests
from huggingface_hub import InferenceClient
from onnx import parser, save
from PIL import Image, ImageOps

from tools.harness.paths import ENVIRONMENTS, JITNEY
from tools.harness.server import serve

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

RECORDED = ENVIRONMENTS / "pictures-models"
FILES = sorted((RECORDED / "files").iterdir())
CONFIGS = sorted((RECORDED / "configs").iterdir())
ANSWERS = json.loads((RECORDED / "answers.json").read_text())
CLASSIFIERS = ["microsoft/resnet-50", "google/vit-base-patch16-224", "timm/resnet18.a1_in1k"]
EMBEDDER = "facebook/dinov2-small"
# Its embedding is its input.
MIRROR = """
    <ir_version: 8, opset_import: ["" : 17]>
    mirror (float[N, 3, H, W] pixel_values) => (float[N, K] image_embeds) {
        image_embeds = Flatten(pixel_values)
    }
"""


def exported(repository):
    subprocess.run([JITNEY, "export", f"hf:{repository}"], check=True, stdout=subprocess.DEVNULL)
    return serve(f"hf:{repository}")


def mirror(folder):
    save(parser.parse_model(MIRROR), folder / "mirror.onnx")
    return serve(folder / "mirror.onnx", "--max-batch-size=1", "--optimize=false")


def embed(server, path):
    return requests.post(f"{server.url}/embed", path.read_bytes(), timeout=60)


@pytest.mark.parametrize("repository", CLASSIFIERS)
def test_labels_and_scores_are_the_library_s(repository):
    assert len(FILES) == 50
    with exported(repository) as server:
        client = InferenceClient(server.url)
        found = {path.name: client.image_classification(path) for path in FILES}
        # With an option, the client sends base64 in JSON.
        assert client.image_classification(FILES[0], top_k=2) == found[FILES[0].name][:2]

    differences, other_labels = {}, []
    for name, labels in found.items():
        expected = ANSWERS[repository][name]
        # A label that is not among the library's best is compared with a score of 0.
        scores = {it["label"]: it["score"] for it in reversed(expected)}
        assert len(labels) == 5
        differences[name] = max(abs(it.score - scores.get(it.label, 0)) for it in labels)
        other_labels += [name] if labels[0].label != expected[0]["label"] else []
    print(f"{repository}: the largest difference is {max(differences.values()):.5f}")
    assert ({name: it for name, it in differences.items() if it > 0.01}, other_labels) == ({}, [])


def test_embeddings_are_the_library_s():
    with exported(EMBEDDER) as server:
        client = InferenceClient(server.url)
        found = np.concatenate(
            [client.feature_extraction(base64.b64encode(path.read_bytes()).decode()) for path in FILES]
        )
    expected = np.array([ANSWERS[EMBEDDER][path.name] for path in FILES])
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"{EMBEDDER}: the largest error is {errors.max():.5f} of a vector's length")
    assert errors.max() < 1e-3


@pytest.mark.parametrize("config", CONFIGS, ids=lambda it: it.name)
def test_each_configuration_gives_the_library_s_pixels(config, tmp_path):
    with mirror(shutil.copytree(config, tmp_path / "model")) as server:
        for name, expected in np.load(config / "pixels.npz").items():
            found = np.reshape(embed(server, RECORDED / "files" / name).json(), expected.shape)
            steps = np.abs(found - expected) / (np.ptp(expected) / 255)
            assert steps.max() < 2.5 and steps.mean() < 0.05, name


def test_every_form_decodes_as_in_pillow_and_is_refused_if_cut_short(tmp_path):
    side = 64
    unchanged = dict.fromkeys(["do_convert_rgb", "do_resize", "do_rescale", "do_normalize"], False)
    config = {"image_processor_type": "CLIPImageProcessor", "crop_size": side, **unchanged}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    differences = {}
    with mirror(tmp_path) as server:
        for path in FILES:
            pixels = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
            top, left = ((length - side) // 2 for length in pixels.shape[:2])
            expected = pixels[top : top + side, left : left + side].transpose(2, 0, 1)
            differences[path.name] = np.abs(np.ravel(embed(server, path).json()) - expected.ravel()).max()

            file = path.read_bytes()
            # Some tools close a JPEG that they could not finish.
            closed = [file[: len(file) // 2] + b"\xff\xd9"] if path.suffix == ".jpg" else []
            for cut in [file[: len(file) * 3 // 4], *closed]:
                reply = requests.post(f"{server.url}/embed", io.BytesIO(cut), timeout=60)
                assert (reply.status_code, "corrupt or cut short" in reply.text) == (400, True), path.name
    assert {name: it for name, it in differences.items() if it > (3 if name.endswith(".jpg") else 0)} == {}
