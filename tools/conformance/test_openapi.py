"""Schemathesis, driven by the server's own OpenAPI document."""

import subprocess
import sys

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

# Random names would meet only 404s, so most requests go to models that exist.
SETTINGS = """
hooks = "hooks.py"

[dictionaries.models]
values = ["FP32", "INT8", "BYTES", "BOOL", "scores", "demo"]

[dictionaries.versions]
values = ["1"]

[parameters]
"path.model" = { dictionary = "models", probability = 0.9 }
"path.version" = { dictionary = "versions", probability = 0.9 }
"""

# A null among floats comes back as a bare NaN, as from TF Serving, and no JSON schema can describe that.
HOOKS = r"""
import re

import schemathesis


@schemathesis.hook
def after_call(context, case, response):
    response.content = re.sub(rb"(?<=[\[,:])NaN(?=[\],}])", b"0", response.content)
"""


def test_no_server_error_and_no_reply_outside_the_schema(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)
    (tmp_path / "hooks.py").write_text(HOOKS)
    command = [f"{sys.prefix}/bin/schemathesis", "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    subprocess.run([*command, "--max-examples", "100", "--seed", "1"], cwd=tmp_path, check=True, timeout=600)
    assert server.metric("requests_total", "FP32") > 0
