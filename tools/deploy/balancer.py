"""HAProxy, with the shipped configuration moved to free ports."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tools.harness.paths import DEPLOY
from tools.harness.processes import free_port, running, wait_until_ok

CONFIG = (DEPLOY / "haproxy.cfg").read_text()


@contextmanager
def haproxy(replica_ports: Sequence[int], config: str = CONFIG) -> Iterator[str]:
    """Yields its URL."""
    ports = [free_port(), *replica_ports]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(re.sub(r":800(\d)\b", lambda match: f":{ports[int(match[1])]}", config))
        file.flush()
        with running("haproxy", "-db", "-f", file.name) as process:
            url = f"http://127.0.0.1:{ports[0]}"
            wait_until_ok(f"{url}/v2/health/ready", process)
            yield url
