"""The models under test, and their libraries' answers."""

import json
import subprocess
from contextlib import AbstractContextManager

from tools.harness.paths import ENVIRONMENTS, JITNEY
from tools.harness.server import Server, serve

MPNET = "sentence-transformers/all-mpnet-base-v2"
E5 = "intfloat/e5-small-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ANSWERS = json.loads((ENVIRONMENTS / "text-models/answers.json").read_text())
TOLERANCE = 1e-4


def export_and_serve(*repositories: str) -> AbstractContextManager[Server]:
    """As a user would: with no flags, and in the usual cache, where an earlier export is found."""
    names = [f"hf:{repository}" for repository in repositories]
    for name in names:
        subprocess.run([JITNEY, "export", name], check=True)
    return serve(*names)
