"""Retakes docs/status-page.png, from a minute of real load.

usage: JITNEY=target/release/jitney .venvs/status_page/bin/python conformance/status_screenshot.py
"""

import io
import os
import shutil
import subprocess

from PIL import Image
from playwright.sync_api import sync_playwright

from tools.harness.paths import ROOT
from tools.harness.server import serve

# Callers, in five steps that outlast the charts' minute. Unlike a fixed rate, they overload no machine.
LOADS = {"all-MiniLM-L6-v2": "4,8,16,12,24", "demo": "16,32,96,64,128"}


def main() -> None:
    with serve("--demo", "hf:Xenova/all-MiniLM-L6-v2") as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
        )
        page = browser.new_page(viewport={"width": 1100, "height": 600}, device_scale_factor=1.5)
        page.goto(server.url)
        command = [os.environ["JITNEY"], "loadtest", server.url, "-p", "binary", "--length=12", "-d", "13s"]
        loads = [subprocess.Popen([*command, "-m", model, "-c", steps]) for model, steps in LOADS.items()]
        try:
            page.wait_for_timeout(65_000)
            picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
        finally:
            for load in loads:
                load.kill()
                load.wait()
    # A palette more than halves the file.
    picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(ROOT / "docs/status-page.png", optimize=True)


if __name__ == "__main__":
    main()
