"""Retakes docs/status-page.png, from a minute of real load."""

import io
from contextlib import ExitStack

from PIL import Image

from tools.harness.browser import chromium
from tools.harness.paths import JITNEY, ROOT
from tools.harness.processes import running
from tools.harness.server import serve

# Callers, in five steps that outlast the charts' minute. Unlike a fixed rate, they overload no machine.
LOADS = {"all-MiniLM-L6-v2": "4,8,16,12,24", "demo": "16,32,96,64,128"}


def main() -> None:
    with serve("--demo", "hf:Xenova/all-MiniLM-L6-v2") as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 600}, device_scale_factor=1.5)
        page.goto(server.url)
        command = [JITNEY, "loadtest", server.url, "-p", "binary", "--length=12", "-d", "13s"]
        with ExitStack() as loads:
            for model, steps in LOADS.items():
                loads.enter_context(running(*command, "-m", model, "-c", steps))
            page.wait_for_timeout(65_000)
            picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    # A palette more than halves the file.
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(ROOT / "docs/status-page.png", optimize=True)


if __name__ == "__main__":
    main()
