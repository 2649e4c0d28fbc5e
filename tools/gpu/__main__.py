"""Runs every test and target. The table goes to standard output, and progress to standard error."""

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from tools.gpu import checks, models, targets
from tools.gpu.bare import Runtime, Session
from tools.gpu.plan import REAL, REHEARSAL, Plan, Row
from tools.gpu.server import serve_model
from tools.harness.measuring import describe_machine
from tools.harness.paths import JITNEY, WORK
from tools.harness.processes import Failure, Process, output_of

REHEARSAL_NOTE = "**A REHEARSAL on the CPU, with tiny stand-ins for the models. Its figures mean nothing.**"


def find_runtime(plan: Plan) -> tuple[Runtime, str]:
    """The library that Jitney loads, and a description of it and the card."""
    report = output_of(JITNEY, "runtime")
    library = re.match(r"(ONNX Runtime \S+) from (.*) \(", report)
    card = re.search(r"cuda:0 \((.*?)\)(,|$)", report, re.M)
    if not library or (plan.is_on_gpu and (not card or "missing:" in report)):
        sys.exit(f"FAILED: there is a GPU, but Jitney cannot use it.\n{report}")
    return Runtime(library[2]), f"{card[1] if card and plan.is_on_gpu else 'No GPU'}, {library[1]}"


def one_model(plan: Plan, runtime: Runtime, model: models.Model, started: list[Process]) -> Iterator[Row]:
    with serve_model(plan, model, started) as batched:
        yield from checks.answers(plan, runtime, batched)
        with (
            serve_model(plan, model, started, "--max-batch-size=1") as unbatched,
            closing(Session(runtime, model, plan.is_on_gpu)) as bare,
        ):
            yield from targets.speed(plan, bare, batched, unbatched)


def or_failure(title: str, rows: Iterator[Row]) -> Iterator[Row]:
    """One part's failure must not cost the others their turn on the GPU."""
    try:
        yield from rows
    except (Failure, OSError, subprocess.SubprocessError) as error:
        yield Row(f"{title}: runs to the end", str(error), False)


def table_line(row: Row) -> str:
    result = (("MISSED", "met") if row.is_target else ("FAILED", "passed"))[row.holds]
    found = " ".join(row.found.replace("|", r"\|").split())
    return f"| {row.claim} | {found} | {result} |"


def main() -> int:
    plan, start_time = REHEARSAL if "--rehearse" in sys.argv else REAL, time.monotonic()
    runtime, description = find_runtime(plan)
    folder = WORK / ("gpu" if plan.is_on_gpu else "gpu-rehearsal")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if not plan.is_on_gpu:
        print(REHEARSAL_NOTE, file=sys.stderr)
    print(f"{description}. The models and the servers' logs are in {folder}.", file=sys.stderr)

    resnet, bert = models.resnet50(folder, plan.shrink), models.bert(folder, plan.shrink)
    started: list[Process] = []
    parts = {
        "A missing device": checks.missing_device(plan),
        "Mixed rows": checks.rows_stay_apart(plan, models.row_mixer(folder), started),
        resnet.title: one_model(plan, runtime, resnet, started),
        bert.title: one_model(plan, runtime, bert, started),
        "Mixed lengths": targets.first_seconds(plan, bert, started),
        "SIGTERM": checks.clean_exits(started),
    }
    rows = []
    for title, part in parts.items():
        for row in or_failure(title, part):
            # So that a run that is cut short still leaves its figures.
            print(f"[{time.monotonic() - start_time:3.0f} s] {table_line(row)}", file=sys.stderr)
            rows.append(row)

    if not plan.is_on_gpu:
        print(f"\n{REHEARSAL_NOTE}")
    print(f"\n{description}, {describe_machine()}.")
    print(f"One row a request over binary REST; BERT's has {models.TOKENS} tokens unless lengths are mixed.")
    print("A figure is the median of its rounds, with their range.\n")
    print("| Test or target | Found | Result |\n|---|---|---|")
    print(*map(table_line, sorted(rows, key=lambda row: row.is_target)), sep="\n")
    if not all(row.holds or row.is_target for row in rows):
        return 1
    return 3 if plan.is_on_gpu and not all(row.holds for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
