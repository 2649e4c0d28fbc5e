"""What the status page's tests share: a small model, and ways to find and read the page's parts."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

from onnx import TensorProto, helper, save
from playwright.sync_api import Locator, Page

MARKUP = "<img src=x onerror='alert(1)'>\"$(false)`false`&amp;"


def write_negation(path: Path, width: int, source: str = "x", result: str = "y") -> None:
    tensors = [helper.make_tensor_value_info(it, TensorProto.FLOAT, ["N", width]) for it in (source, result)]
    graph = helper.make_graph([helper.make_node("Neg", [source], [result])], "g", tensors[:1], tensors[1:])
    path.parent.mkdir(parents=True, exist_ok=True)
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def request_body(data: list[float], name: str = "x") -> str:
    shape = [len(data) // 2, 2]
    return json.dumps({"inputs": [{"name": name, "datatype": "FP32", "shape": shape, "data": data}]})


def take_messages(page: Any, text: str) -> None:
    """Removes the console's messages that a test expects from those that the `page` fixture has kept."""
    page.messages[:] = [message for message in page.messages if text not in message]


def card(page: Page, name: str) -> Locator:
    return page.locator(".model").filter(has=page.get_by_role("heading", name=name, exact=True))


def opened(page: Page, name: str, *sections: str) -> Locator:
    for section in sections:
        card(page, name).get_by_text(section, exact=True).click()
    return card(page, name)


def reading(model: Locator, series: str) -> Locator:
    return model.locator(f"dl .{series} dd")


def heights(model: Locator, series: str) -> list[float]:
    """Each point of a line, in percent of its chart's height."""
    path = model.locator(f".line.{series}").get_attribute("d") or ""
    return [100 - float(y) for y in re.findall(r",([^ h]+)", path)]


def run_in_shell(line: str, **variables: str) -> Any:
    environment = {**os.environ, **variables}
    return json.loads(subprocess.check_output(["sh", "-c", line], env=environment, timeout=60))


def wait_for_polls(page: Page, count: int) -> None:
    # A poll starts only once the one before it has been shown.
    for _ in range(count + 1):
        page.wait_for_event("request", lambda request: request.url.endswith("status.json"))
