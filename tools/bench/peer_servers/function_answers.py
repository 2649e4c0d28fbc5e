"""Runs functions one after another with no server, on each request alone. It reads and writes JSON."""

import json
import runpy
import sys

import numpy as np

modules = [runpy.run_path(path) for path in sys.argv[1:]]
answers = []
for request in json.load(sys.stdin):
    arrays = {name: np.array(values, np.float32) for name, values in request.items()}
    for module in modules:
        arrays = module["predict"](**arrays)
    answers += [array.tolist() for array in arrays.values()]
signatures = [{"inputs": module["INPUTS"], "outputs": module["OUTPUTS"]} for module in modules]
json.dump({"answers": answers, "signatures": signatures}, sys.stdout)
