"""A real Prometheus scrapes the server under load, and the dashboard and the alerts are asked about it."""

import json
import math
import re
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from tools.deploy.prometheus_server import FILES, prometheus
from tools.fixtures import dense_model
from tools.harness.loadtest import loadtest
from tools.harness.paths import ROOT
from tools.harness.processes import get, status_of, wait_for
from tools.harness.server import serve

DASHBOARD = json.loads((FILES / "dashboard.json").read_text())
[RULES] = (group["rules"] for group in yaml.safe_load((FILES / "alerts.yml").read_text())["groups"])
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
} | dict(
    re.findall(r"^\| ([^|`]+) \| `([^`]*jitney_[^`]*)` \|$", (ROOT / "docs/metrics.md").read_text(), re.M)
)

SECONDS = 2
# Each model's settings, and its load.
CASES = {
    "lone_caller": ("batch_timeout_micros = 20000", "--concurrency=1"),
    "best_at_one_row": ("max_batch_size = 1", "--concurrency=32 --protocol=tfs"),
    "unmerged": ("merge_requests = false", "--concurrency=32 --rows=2"),
    "overloaded": ("max_batch_size = 1\nmax_enqueued_batches = 1", "--rate=400 --arrivals=bursty"),
    "batching": ("max_batch_size = 16", "--concurrency=32 --protocol=grpc"),
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    dense_model.write(folder / "dense.onnx")
    (folder / "repository/corrupt/1").mkdir(parents=True)
    (folder / "repository/corrupt/1/model.onnx").write_text("not a model")
    models = (f'[models.{name}]\npath = "dense.onnx"\n{settings}\n' for name, (settings, _) in CASES.items())
    (folder / "jitney.toml").write_text("".join(models))
    config = yaml.safe_load((FILES / "prometheus.yml").read_text())

    with serve(f"--config={folder}/jitney.toml", folder / "repository", "--num-batch-threads=1") as server:
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.address]
        with prometheus(config, folder) as scraper:
            wait_for("a first scrape", lambda: scraper.values("up == 1", "job"))
            runs, ends = {}, {}
            for name, (_, load) in CASES.items():
                flags = [f"--model={name}", f"--duration={SECONDS}s", "--warmup=0", *load.split()]
                [runs[name]] = loadtest(server.url, *flags, may_fail=True)
                ends[name] = time.time()
            assert status_of(f"{server.url}/v2/models/batching/infer", b"{}") == 400
            newer = f"timestamp(jitney_build_info) > {time.time()}"
            wait_for("a last scrape", lambda: scraper.values(newer, "job"))
            yield SimpleNamespace(server=server, scraper=scraper, runs=runs, ends=ends)


def filled_in(query):
    """As Grafana sends it when every replica and model is chosen."""
    variables = {it["name"]: it.get("allValue") for it in DASHBOARD["templating"]["list"]}
    variables |= {"job": "jitney", "__rate_interval": "1m"}
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], query)


def test_the_alerts_pass_their_unit_tests():
    subprocess.run(["promtool", "test", "rules", FILES / "alerts.test.yml"], check=True)


def test_promtool_finds_nothing_wrong_with_the_metrics(scene):
    subprocess.run(["promtool", "check", "metrics"], input=get(f"{scene.server.url}/metrics"), check=True)


@pytest.mark.parametrize("model", CASES)
def test_the_counts_are_what_the_load_test_sent(scene, model):
    sent = scene.runs[model]["requests"]
    assert sent["ok"] > 0 and sent["ok"] + sent["refused"] == sent["sent"]
    assert (sent["refused"] > 0) == (model == "overloaded")
    # The load test tries one request before it starts.
    ok = sent["ok"] + 1
    expected = {"ok": ok, "refused": sent["refused"], "invalid": int(model == "batching")}

    def counted(name, by):
        return scene.scraper.values(f'sum by ({by}) (jitney_{name}{{model="{model}"}}) > 0', by)

    assert counted("requests_total", "outcome") == {key: count for key, count in expected.items() if count}
    for histogram in ("request", "queue", "compute"):
        assert counted(f"{histogram}_duration_seconds_count", "model") == {model: ok}
    assert counted("batch_rows_sum", "model") == {model: ok * (2 if model == "unmerged" else 1)}
    assert counted("batches_total", "model") == counted("batch_rows_count", "model")


@pytest.mark.parametrize("title", QUERIES)
def test_each_query_of_the_dashboard_and_the_manual_returns_data(scene, title):
    series = scene.scraper.call("query", query=filled_in(QUERIES[title]))["result"]
    assert any(math.isfinite(float(it["value"][1])) for it in series)


def test_the_dashboard_s_menus_have_choices(scene):
    choices = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            choices[variable["name"]] = set(scene.scraper.values(filled_in(selector), label))
    assert choices == {"job": {"jitney"}, "instance": {scene.server.address}, "model": {*CASES, "corrupt"}}


@pytest.mark.parametrize(
    ("alert", "models"),
    [
        ("JitneyDown", set()),
        ("JitneyErrors", set()),
        ("JitneyRefusals", {"overloaded"}),
        ("JitneyLoadFailed", {"corrupt"}),
        ("JitneyNotBatching", {"unmerged"}),
    ],
)
def test_an_alert_s_condition_holds_for_the_right_models(scene, alert, models):
    [condition] = (rule["expr"] for rule in RULES if rule["alert"] == alert)
    condition = re.sub(r"\[\d+m\]", f"[{SECONDS}s]", condition)
    found = (scene.scraper.values(condition, "model", time=end) for end in scene.ends.values())
    assert set().union(*found) == models


def test_the_alerts_name_only_metrics_that_exist(scene):
    named = {name for rule in RULES for name in re.findall(r"jitney_\w+", rule["expr"])}
    assert named <= set(scene.scraper.call("label/__name__/values"))


def test_prometheus_evaluates_every_alert(scene):
    [group] = scene.scraper.call("rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == {it["alert"]: "ok" for it in RULES}
