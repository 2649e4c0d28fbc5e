"""usage: tools/run layout [WORD...]. With words, it shows only the findings that hold one of them."""

import sys
import tomllib
from pathlib import Path

from tools.harness.paths import ROOT
from tools.layout.rules import check


def main(words: list[str]) -> int:
    order = tomllib.loads(Path(__file__).with_name("order.toml").read_text())
    findings = [it for it in check(ROOT, order) if not words or any(word in it for word in words)]
    print(*findings, sep="\n", end="\n" if findings else "")
    print(f"{len(findings)} found against tools/layout/order.toml." if findings else "The layout holds.")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
