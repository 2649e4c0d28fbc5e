"""Retakes docs/status-page.png, from a minute of real load."""

import io
import tempfile
from contextlib import ExitStack

from PIL import Image

from tools.harness.browser import chromium
from tools.harness.paths import JITNEY, ROOT
from tools.harness.processes import output_of, running
from tools.harness.server import serve
from tools.status_page.helpers import card, opened

CLASSIFIER = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CONFIG = f"""\
models.embedder.path = "hf:Xenova/all-MiniLM-L6-v2"
models.sentiment.path = "{CLASSIFIER}"
"""
# Callers, in five steps that outlast the charts' minute. Unlike a fixed rate, they overload no machine.
LOADS = {"embedder": "1,1,1,1,1", "sentiment": "2,4,12,8,16"}


def main() -> None:
    output_of(JITNEY, "export", CLASSIFIER)
    with ExitStack() as stack:
        config = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".toml"))
        print(CONFIG, file=config, flush=True)
        server, browser = stack.enter_context(serve("--config", config.name)), stack.enter_context(chromium())
        page = browser.new_page(viewport={"width": 1100, "height": 600}, device_scale_factor=1.5)
        page.goto(server.url)
        card(page, "embedder").get_by_role("heading").click()
        command = [JITNEY, "loadtest", server.url, "-p", "binary", "--length=12", "-d", "13s"]
        for model, steps in LOADS.items():
            stack.enter_context(running(*command, "-m", model, "-c", steps))
        page.wait_for_timeout(62_000)
        opened(page, "sentiment", "Send a request", "Send").locator(".scores").wait_for()
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    # A palette more than halves the file.
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(ROOT / "docs/status-page.png", optimize=True)


if __name__ == "__main__":
    main()
