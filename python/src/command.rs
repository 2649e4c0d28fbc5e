//! How the interpreter is started: its code, its manifest and its variables.

use std::{
    collections::BTreeMap,
    env,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

/// It reads the manifest, whose file is its second argument. The server's folder must not hide any module.
pub(crate) const START: &str = "import sys; sys.path[:] = filter(None, sys.path); import json, os; \
    file = int(sys.argv[2]); manifest = json.loads(os.pread(file, os.fstat(file).st_size, 0).decode()); \
    boot = {}; exec(manifest['modules']['jitney_worker.boot'], boot); boot['start'](manifest)";

macro_rules! modules {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../jitney_worker/", $path, ".py")))),*]
    };
}

const MODULES: &[(&str, &str)] = modules![
    "__init__",
    "boot",
    "channel",
    "family",
    "loading",
    "log",
    "model",
    "notes",
    "plain",
    "randomness",
    "runner",
    "spec",
    "system",
    "tensors",
    "triton/__init__",
    "triton/config",
    "triton/errors",
    "triton/model",
    "triton/requests",
    "triton/telemetry",
    "triton/tensor",
    "triton/utils",
];

/// Each library would otherwise start a thread for every core, in every worker.
const THREAD_COUNTS: [&str; 10] = [
    "BLIS_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "VECLIB_MAXIMUM_THREADS",
];
const HASH_SEED: &str = "PYTHONHASHSEED";

pub struct PythonModel<'a> {
    pub path: &'a Path,
    pub interpreter: &'a Path,
    /// For each worker.
    pub threads: usize,
    pub is_on_gpu: bool,
    pub version: i64,
    /// Triton's `ModelConfig`, as JSON. Only a `TritonPythonModel` reads it.
    pub triton_config: Value,
}

/// All that the worker is told. It holds the model's source, so a restart runs the same code.
pub(crate) fn manifest(model: &PythonModel<'_>, path: &str, source: &[u8], marker: &str) -> Value {
    let named = |(path, source): &(&str, &'static str)| {
        (format!("jitney_worker.{}", path.replace('/', ".")).replace(".__init__", ""), *source)
    };
    json!({
        "modules": MODULES.iter().map(named).collect::<BTreeMap<_, _>>(),
        "start": START,
        "marker": marker,
        "path": path,
        "source": BASE64_STANDARD.encode(source),
        "threads": model.threads,
        "is_on_gpu": model.is_on_gpu,
        "config": model.triton_config,
        "version": model.version,
    })
}

pub(crate) fn environment(threads: usize) -> Vec<(String, String)> {
    // Every worker must order a set of strings alike, or a list of labels made from one would differ between them.
    let seed = env::var(HASH_SEED).ok().filter(|seed| seed.parse::<u32>().is_ok());
    let seed = seed.unwrap_or_else(|| (random() as u32).to_string());
    let counts = THREAD_COUNTS.map(|name| (name, threads.to_string()));
    let others = [(HASH_SEED, seed), ("PYTHONUNBUFFERED", "1".into())];
    counts.into_iter().chain(others).map(|(name, value)| (name.into(), value)).collect()
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}
