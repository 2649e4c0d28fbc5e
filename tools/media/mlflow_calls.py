"""Calls a server with MLflow's own client, and prints the predictions as JSON. usage: mlflow_calls.py PORT"""

import json
import sys

import numpy as np
import pandas as pd
import requests
from mlflow.models import convert_input_example_to_serving_input
from mlflow.pyfunc.scoring_server.client import ScoringServerClient


def main() -> None:
    client = ScoringServerClient("127.0.0.1", int(sys.argv[1]))
    client.ping()
    frame = pd.DataFrame({"c": [3.0, 6.5], "note": ["x,\ny", None], "a": [True, False], "b": [2, 5]}, [7, 9])
    ordered = frame[["a", "b", "c"]].to_numpy(np.float32)

    tables = {
        "frame": frame,
        "frame with no names": pd.DataFrame(ordered),
        "array": ordered,
        "dict of arrays": {name: frame[name].to_numpy() for name in "cba"},
        "list of dicts": frame.to_dict("records"),
        "serving input": convert_input_example_to_serving_input(frame),
    }
    answers = {
        name: client.invoke(table).get_predictions("ndarray").tolist() for name, table in tables.items()
    }

    bodies = {
        "to_csv": (frame.to_csv(), "text/csv"),
        "to_csv with no header": (pd.DataFrame(ordered).to_csv(header=False, index=False), "text/csv"),
        "to_json": (f'{{"dataframe_records": {frame.to_json(orient="records")}}}', "application/json"),
    }
    for name, (body, kind) in bodies.items():
        reply = requests.post(
            f"{client.url_prefix}/invocations", body, headers={"Content-Type": kind}, timeout=60
        )
        answers[name] = reply.json().get("predictions", reply.text)
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
