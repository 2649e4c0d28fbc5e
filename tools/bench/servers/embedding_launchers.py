"""How to start each embedding server, and the settings that it is tried with."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from tools.bench.servers.contender import Contender, start
from tools.bench.servers.launchers import DEFAULTS, Launch, Launcher, Place, mosec_command
from tools.bench.texts import MODEL, REPOSITORY, hub_file, tokenizer
from tools.bench.wire import Format
from tools.bench.workloads import Settings, Workload
from tools.harness.install import install
from tools.harness.measuring import CORES
from tools.harness.paths import WORK

ROUTE = "/v1/embeddings"
# Jitney's launcher ignores its settings.
NO_SETTINGS = Settings(0, 0, 0, 0)


def jitney(_workload: Workload, _settings: Settings, _place: Place) -> Launch:
    # The peers read this mirror's 512 tokens, and not its source's 256.
    return Launch([f"hf:{REPOSITORY}", "--max-length", "512"], ROUTE, Format.EMBEDDINGS, is_jitney=True)


def infinity(workload: Workload, settings: Settings, place: Place) -> Launch:
    # From the hub it would choose the quantised file. A local model loads only from the working folder.
    (place.folder / "model.onnx").symlink_to(workload.path)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hub_file(name), place.folder)
    command: list[str | Path] = [
        install("infinity") / "bin" / "infinity_emb",
        "v2",
        "--model-id=.",
        f"--served-model-name={MODEL}",
        "--engine=optimum",
        "--device=cpu",
        f"--device-id={','.join(map(str, range(settings.workers)))}",
        "--pooling-method=mean",
        f"--batch-size={settings.max_batch_size}",
        "--no-onnx-disable-optimize" if settings.is_fused else "--onnx-disable-optimize",
        "--no-model-warmup",
        "--no-bettertransformer",
        "--no-trust-remote-code",
        "--url-prefix=/v1",
        "--host=127.0.0.1",
        f"--port={place.port}",
        "--log-level=warning",
    ]
    environment = {
        "INFINITY_ANONYMOUS_USAGE_STATS": "0",
        "HF_HUB_OFFLINE": "1",
        # It keeps the fused copy of the model here.
        "HF_HOME": str(WORK / "models" / "infinity"),
    }
    return Launch(command, ROUTE, Format.EMBEDDINGS, environment=environment)


def mosec(_workload: Workload, _settings: Settings, place: Place) -> Launch:
    tokenizer().save(str(place.folder / "tokenizer.json"))
    command = mosec_command("mosec_embeddings.py", place)
    # Its workers already use every core.
    return Launch(command, ROUTE, Format.EMBEDDINGS, environment={"TOKENIZERS_PARALLELISM": "false"})


LAUNCHERS: dict[str, Launcher] = {DEFAULTS: jitney, "Infinity": infinity, "mosec": mosec}
CANDIDATES = {
    # It has no setting for threads or for the wait.
    "Infinity": [
        *(Settings(1, CORES, size, 0) for size in (4, 8)),
        Settings(1, CORES, 8, 0, is_fused=True),
        Settings(CORES, CORES, 4, 0),
    ],
    "mosec": [*(Settings(CORES, 1, size, 1) for size in (2, 4, 8)), Settings(1, CORES, 8, 1)],
}


def serve_texts(
    name: str, workload: Workload, settings: Settings = NO_SETTINGS
) -> AbstractContextManager[Contender]:
    return start(name, LAUNCHERS[name], workload, settings)
