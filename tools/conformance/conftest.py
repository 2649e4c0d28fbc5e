import pytest

from tools.fixtures import small_models
from tools.harness.reference import Reference
from tools.harness.server import serve


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def server(folder):
    flags = ["--batch-timeout-micros", "2000", "--shared-memory"]
    with serve("--demo", *small_models.write(folder), *flags) as running:
        yield running


@pytest.fixture(scope="session")
def reference(folder, server):
    return lambda model: Reference(folder / f"{model}.onnx")
