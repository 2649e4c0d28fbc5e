"""Finds the examples in the manual, and runs them against a suite's server.

An example is a `sh` or `python` block that calls 127.0.0.1:8000. The `text` block after it is what it prints,
with `...` for anything.
"""

import re
import subprocess
import sys
from dataclasses import dataclass

from tools.harness.paths import ROOT
from tools.harness.server import Server

ADDRESS = "127.0.0.1:8000"
EXAMPLE = re.compile(r"```(sh|python)\n((?:(?!```).)*)```\s*```text\n(.*?)```", re.DOTALL)
# Examples that mention these need what only that suite installs.
SUITES = {
    "grpcurl": "cli_clients",
    "tensorflow_serving": "tf_serving",
    "/v1/embeddings": "embeddings",
    "/rerank": "embeddings",
    "openai": "embeddings",
    "/embed ": "text_clients",
    "/predict ": "text_clients",
    "cohere": "text_clients",
    "text_classification": "text_clients",
}


@dataclass
class Example:
    place: str
    language: str
    code: str
    prints: str

    def __str__(self) -> str:
        return self.place


def examples(suite: str) -> list[Example]:
    found = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text()
        for match in EXAMPLE.finditer(text):
            language, code, prints = match.groups()
            needs = next((needed for word, needed in SUITES.items() if word in code), "docs")
            if ADDRESS in code and "jitney " not in code and needs == suite:
                line = 1 + text.count("\n", 0, match.start())
                found.append(Example(f"{page.name}:{line}", language, code, prints))
    assert found, f"the manual has no examples for the {suite} suite"
    return found


def run_example(example: Example, server: Server) -> None:
    program = sys.executable if example.language == "python" else "sh"
    command = [program, "-c", example.code.replace(ADDRESS, server.address)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout
    pattern = ".*".join(re.escape(part) for part in example.prints.strip().split("..."))
    assert re.fullmatch(pattern, printed.strip(), re.DOTALL), printed
