//! What `jitney export` fetches, keeps and serves, with a stand-in Python. `tools/run export` has the real exporter.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::*;

/// Its exporter takes the weights for the graph, and its exit codes come from variables.
const PYTHON: &str = r#"#!/bin/sh
case "$*" in
*"-m venv"*) for folder; do :; done; mkdir -p "$folder/bin"; cp "$0" "$folder/bin/python";;
*"-m pip"*) echo "Collecting packages"; exit "${PIP_STATUS:-0}";;
*"-m jitney_export"*)
    echo "Exporting" $(cd original; find . -type l | LC_ALL=C sort) "with token '$HF_TOKEN'"
    mkdir export; cp original/model.safetensors export/model.onnx; exit "${EXPORT_STATUS:-0}";;
esac"#;

struct Machine {
    hub: MockHub,
    folder: Folder,
    variables: String,
}

impl Machine {
    async fn new() -> Self {
        let (hub, folder) = (MockHub::start().await, Folder::empty());
        let python = folder.write("python", PYTHON);
        fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
        let variables = format!(
            "{} XDG_CACHE_HOME={} ORT_DYLIB_PATH={} JITNEY_PYTHON={}",
            hub.variables(),
            folder.path("cache").display(),
            folder.cpu_runtime().await.display(),
            python.display(),
        );
        Self { hub, folder, variables }
    }

    /// Commits a model that multiplies by `factor`, with other files beside it.
    fn commit(&self, factor: u8, others: &[(&str, &str)]) {
        let weights = onnx::compile(&DOUBLE.replace("FP32 2", &format!("FP32 {factor}")));
        let mut files = vec![("config.json", b"{}".to_vec()), ("model.safetensors", weights)];
        files.extend(others.iter().map(|&(name, text)| (name, text.into())));
        self.hub.commit("o/r", &files);
    }

    /// The folder that it prints, and its progress.
    async fn export(&self, variables: &str) -> (PathBuf, String) {
        let command = format!("{} {variables} export hf:o/r", self.variables);
        let output = self.folder.jitney(&command).output().await.unwrap();
        let [folder, progress] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(output.status.success(), "{progress}");
        (folder.trim_end().into(), progress)
    }

    async fn failure(&self, arguments: &str) -> String {
        self.folder.failure(&format!("{} {arguments}", self.variables)).await
    }

    async fn assert_serves(&self, model: &str, factor: u8) {
        let server = Folder::empty().start(&format!("{} serve {model}", self.variables)).await;
        assert_eq!(server.infer("r", "x FP32 [[1]]").await.output(), tensor(&format!("FP32 [[{factor}]]")));
    }
}

#[tokio::test]
async fn serve_names_the_command_and_then_uses_its_export() {
    let machine = Machine::new().await;
    machine.commit(2, &[]);
    assert_contains(&machine.failure("serve hf:o/r").await, "run `jitney export hf:o/r`");

    let (folder, progress) = machine.export("").await;
    assert_contains(&progress, "Collecting packages");
    for model in ["hf:o/r", "hf:o/r --offline", folder.to_str().unwrap()] {
        machine.assert_serves(model, 2).await;
    }
    assert_eq!(machine.export("").await, (folder, "Serve it with `jitney serve hf:o/r`.\n".into()));
}

#[tokio::test]
async fn the_last_export_serves_until_a_newer_commit_has_one() {
    let machine = Machine::new().await;
    machine.commit(2, &[]);
    machine.export("").await;
    machine.commit(3, &[]);
    assert_contains(&machine.failure("EXPORT_STATUS=1 export hf:o/r").await, "nothing was exported");
    machine.assert_serves("hf:o/r", 2).await;

    let (_, progress) = machine.export("").await;
    assert!(!progress.contains("Collecting packages"), "the exporter is set up once");
    machine.assert_serves("hf:o/r --offline", 3).await;
}

#[tokio::test]
async fn the_exporter_gets_every_step_and_no_code_pickle_or_token() {
    let machine = Machine::new().await;
    let modules = r#"[{"path": ""}, {"path": "2_Dense"}]"#;
    let wanted =
        [("modules.json", modules), ("2_Dense/config.json", "{}"), ("2_Dense/model.safetensors", "w")];
    let unwanted = [("modeling.py", "x"), ("pytorch_model.bin", "y"), ("2_Dense/pytorch_model.bin", "z")];
    machine.commit(2, &[wanted, unwanted].concat());
    assert_contains(
        &machine.export("HF_TOKEN=secret").await.1,
        "Exporting ./2_Dense/config.json ./2_Dense/model.safetensors ./config.json ./model.safetensors \
         ./modules.json with token ''",
    );
}

#[tokio::test]
async fn what_cannot_be_exported_says_why_and_leaves_nothing() {
    let machine = Machine::new().await;
    machine.commit(2, &[]);
    let pickled_shard = r#"{"weight_map": {"w": "pytorch_model.bin"}}"#;
    let pickle = [("config.json", "{}"), ("pytorch_model.bin", "x")];
    machine.hub.commit("o/pickle", &pickle);
    machine
        .hub
        .commit("o/shard", &[&pickle[..], &[("model.safetensors.index.json", pickled_shard)]].concat());
    machine.hub.commit("o/other", &[("model.gguf", "x")]);
    let cases = [
        ("export hf:o/typo", "check the name"),
        ("export hf:o/pickle", "reads no pickles"),
        ("export hf:o/shard", "reads no pickles"),
        ("export hf:o/other", "has no config.json"),
        ("export hf:o/r --python missing", "give an interpreter with `--python`"),
        ("PIP_STATUS=1 export hf:o/r", "could not be set up"),
        (&format!("export hf:o/r@{:040x} --offline", 1), "the exporter is not set up"),
        ("EXPORT_STATUS=1 export hf:o/r", "nothing was exported"),
    ];
    for (arguments, expected) in cases {
        assert_contains(&machine.failure(arguments).await, expected);
    }
    for left in ["exports", "exporting"] {
        assert!(!machine.folder.path("cache/jitney").join(left).exists(), "{left}");
    }
}

#[tokio::test]
async fn a_folder_of_safetensors_is_told_what_it_lacks() {
    let folder = Folder::empty();
    folder.write("tuned/model.safetensors", "");
    assert_contains(&folder.failure("serve --model-id tuned").await, "it has safetensors and no model.onnx");
}
