"""A real API server judges the manifests, and their containers' arguments start the real binary."""

import json
import re
import subprocess

import pytest
import yaml

from tools.deploy.cluster import cluster
from tools.deploy.container import container, image_variables
from tools.deploy.prometheus_server import FILES, prometheus
from tools.harness.loadtest import loadtest
from tools.harness.paths import DEPLOY, JITNEY, PROGRAMS
from tools.harness.processes import get, status_of, wait_for

APPLY = ["apply", "--validate=strict"]
DEFAULT_GRACE_SECONDS = 30


def read(path):
    return yaml.safe_load((DEPLOY / path).read_text())


TEMPLATE = read("kubernetes/cpu/deployment.yaml")["spec"]["template"]
RUNTIME = read("kserve/serving-runtime.yaml")["spec"]
# KServe's controller makes a pod from these.
PODS = {"deployment": TEMPLATE["spec"], "kserve": {key: RUNTIME[key] for key in ("containers", "volumes")}}


def pod(name, spec, labels=None):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as started:
        wait_for("the namespace", lambda: started.attempt("get", "namespace/default").returncode == 0)
        restricted = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        started.kubectl("label", "namespace/default", *restricted)
        started.kubectl("create", "serviceaccount", "default")
        yield started


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.mark.parametrize(("folder", "tag", "gpus"), [("cpu", "", None), ("gpu", "-gpu", "1")])
def test_the_manifests_are_accepted(api, folder, tag, gpus):
    stored = api.kubectl(*APPLY, "--kustomize", DEPLOY / "kubernetes" / folder, "--output=json")
    specs = {it["kind"]: it["spec"] for it in json.loads(stored)["items"]}
    template = specs["Deployment"]["template"]
    [jitney] = template["spec"]["containers"]
    version = subprocess.check_output([JITNEY, "--version"], text=True).split()[1]
    assert jitney["image"] == f"jitney:{version}{tag}"
    assert jitney["resources"]["limits"].get("nvidia.com/gpu") == gpus

    # The API server does not check that the objects find each other.
    labels = template["metadata"]["labels"]
    assert specs["Service"]["selector"] == specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    assert {it["targetPort"] for it in specs["Service"]["ports"]} <= {it["name"] for it in jitney["ports"]}
    api.kubectl("get", "{kind}/{name}".format(**specs["HorizontalPodAutoscaler"]["scaleTargetRef"]))


@pytest.mark.parametrize("name", PODS)
def test_the_pod_meets_the_restricted_level(api, name):
    api.kubectl(*APPLY, "--dry-run=server", "--filename=-", input=pod(name, PODS[name]))


@pytest.mark.parametrize(
    ("change", "complaint"), [({"volume": []}, "unknown field"), ({"securityContext": {}}, "PodSecurity")]
)
def test_the_api_server_does_refuse_a_wrong_pod(api, change, complaint):
    wrong = pod("wrong", PODS["deployment"] | change)
    assert complaint in api.attempt(*APPLY, "--dry-run=server", "--filename=-", input=wrong).stderr


@pytest.mark.parametrize("name", PODS)
def test_the_container_serves_and_drains(root, name):
    [spec] = PODS[name]["containers"]
    flags = dict(argument.split("=") for argument in spec["args"] if "=" in argument)
    drain = sum(int(flags[f"--shutdown-{part}"].removesuffix("s")) for part in ("delay", "grace"))
    assert drain < PODS[name].get("terminationGracePeriodSeconds", DEFAULT_GRACE_SECONDS)

    with container(spec, root) as started:
        model = started.url(int(flags["--port"]), "/v2/models/dense")
        request = get(f"{model}/example")
        started.process.terminate()
        wait_for("readiness to fail", lambda: status_of(started.probe("readiness")) == 503)
        assert status_of(started.probe("liveness")) == 200
        assert status_of(f"{model}/infer", request) == 200
        assert started.process.wait() == 0


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_the_image_s_variables_are_settings(target):
    """The server ignores a variable that it does not know."""
    flags = re.findall(r"--([\w-]+)", subprocess.check_output([JITNEY, "serve", "--help"], text=True))
    known = {f"JITNEY_{flag.upper().replace('-', '_')}" for flag in flags}
    assert {name for name in image_variables(target) if name.startswith("JITNEY_")} - known == set()


def test_prometheus_finds_a_pod_and_gives_the_autoscaler_its_metric(api, root, tmp_path):
    [rule] = read("kubernetes/prometheus-adapter.yaml")["rules"]["custom"]
    [wanted] = read("kubernetes/cpu/autoscaler.yaml")["spec"]["metrics"]
    assert wanted["pods"]["metric"]["name"] == rule["name"]["as"]
    config = yaml.safe_load((FILES / "kubernetes.yml").read_text())
    config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(api.kubeconfig)
    [spec] = TEMPLATE["spec"]["containers"]

    with container(spec, root) as started:
        # This is what a kubelet would report.
        ports = [it | {"containerPort": started.port(it["name"])} for it in spec["ports"]]
        placed = TEMPLATE["spec"] | {"containers": [spec | {"ports": ports}]}
        api.kubectl(*APPLY, "--filename=-", input=pod("one", placed, TEMPLATE["metadata"]["labels"]))
        status = json.dumps({"status": {"phase": "Running", "podIP": "127.0.0.1"}})
        api.kubectl("patch", "pod/one", "--subresource=status", "--type=merge", "--patch", status)

        with prometheus(config, tmp_path, PROGRAMS / "prometheus") as scraper:
            [name] = wait_for("a first scrape", lambda: scraper.values(rule["seriesQuery"], "__name__"))
            assert re.search(rule["name"]["matches"], name)
            assert len(scraper.call("targets")["activeTargets"]) == 1
            loadtest(started.url("inference"), "--duration=2s", may_fail=True)
            parts = {"Series": name, "LabelMatchers": 'namespace="default",pod=~"one|two"', "GroupBy": "pod"}
            query = re.sub(r"<<\.(\w+)>>", lambda match: parts[match[1]], rule["metricsQuery"])
            [(found, saturation)] = scraper.values(query, "pod").items()
            assert found == "one" and 0 < saturation <= 1
