"""A real Kubernetes API server with no nodes: it validates and stores objects, and runs nothing."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.harness.paths import PROGRAMS
from tools.harness.processes import free_port, running, wait_for, wait_until_ok


@dataclass
class Cluster:
    kubeconfig: Path

    def attempt(self, *arguments: str | Path, input: object = None) -> subprocess.CompletedProcess[str]:
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent}/cache"]
        command = [PROGRAMS / "kubectl", *flags, "--warnings-as-errors", *arguments]
        return subprocess.run(command, input=json.dumps(input), capture_output=True, text=True)

    def kubectl(self, *arguments: str | Path, input: object = None) -> str:
        ended = self.attempt(*arguments, input=input)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout


@contextmanager
def cluster(folder: Path) -> Iterator[Cluster]:
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(), folder / "accounts.key"
    subprocess.run([PROGRAMS / "openssl", "genrsa", "-out", key], check=True)
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    etcd = [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    api_server = [
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        # It would refuse to publish a loopback address as its own endpoint.
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    with running(PROGRAMS / "etcd", *etcd) as process:
        wait_until_ok(f"{store}/health", process)
        with running(PROGRAMS / "kube-apiserver", *api_server):
            started = Cluster(folder / "kubeconfig")
            wait_for("the API server", lambda: started.attempt("get", "--raw=/readyz").returncode == 0)
            yield started
