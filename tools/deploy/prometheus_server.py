"""A real Prometheus, with one of the shipped configurations."""

import json
import shutil
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tools.harness.paths import DEPLOY
from tools.harness.processes import free_port, get, running, wait_until_ok

FILES = DEPLOY / "prometheus"


@dataclass
class Prometheus:
    url: str

    def call(self, route: str, **parameters: str | float) -> Any:
        return json.loads(get(f"{self.url}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"))["data"]

    def values(self, query: str, by: str, **when: float) -> dict[str, float]:
        """The value of each series, under its label `by`."""
        series = self.call("query", query=query, **when)["result"]
        return {it["metric"].get(by, ""): float(it["value"][1]) for it in series}


@contextmanager
def prometheus(config: Any, folder: Path, program: str | Path = "prometheus") -> Iterator[Prometheus]:
    """It scrapes four times a second, so that a few seconds of load are enough for a rate."""
    shutil.copy(FILES / "alerts.yml", folder)
    often = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config | {"global": config["global"] | often}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with running(program, *flags, f"--web.listen-address={address}", "--log.level=warn") as process:
        wait_until_ok(f"http://{address}/-/ready", process)
        yield Prometheus(f"http://{address}")
