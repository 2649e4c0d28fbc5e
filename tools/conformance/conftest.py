import pytest

from tools.fixtures import small_models
from tools.harness.reference import Reference
from tools.harness.server import serve


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def server(folder):
    with serve("--demo", *small_models.write(folder), "--batch-timeout-micros", "2000") as running:
        yield running


@pytest.fixture(scope="session")
def reference(folder, server):
    return lambda model: Reference(folder / f"{model}.onnx")
