"""MLflow's client and pandas' writers, against /invocations."""

import json
import os
import subprocess
from pathlib import Path

from tools.fixtures.graph import Graph
from tools.harness.install import install
from tools.harness.server import serve


def test_every_way_to_send_a_table_gets_the_same_answer(tmp_path):
    # The answer's digits show where each column went.
    graph = Graph()
    graph("MatMul", "x", [100.0, 10.0, 1.0])
    (tmp_path / "digits.onnx").write_bytes(graph.finish({"x": [3]}, []))

    with serve(tmp_path / "digits.onnx", "--columns=a,b,c") as server:
        port = server.address.rpartition(":")[2]
        command = [install("mlflow") / "bin/python", Path(__file__).with_name("mlflow_calls.py"), port]
        private = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
        answers = json.loads(subprocess.check_output(command, env=private, timeout=120))

    assert len(answers) == 9
    assert answers == {name: [123, 56.5] for name in answers}
