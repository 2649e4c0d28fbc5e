//! A model's file, and where the files that go with it are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitney_config::{Source, is_python, stays_inside};
use jitney_onnx::Graph;

use super::{
    companions::Companions,
    hub::{Fetched, Hub},
};

const DEMO_MODEL: &[u8] = include_bytes!("../../demo/digits.onnx");

pub(crate) struct ModelFile {
    pub graph: Graph,
    /// Where its external weights are.
    pub folder: PathBuf,
    pub companions: Companions,
}

impl ModelFile {
    /// An error is a sentence with a remedy.
    pub fn read(source: &Source, offline: bool) -> Result<Self, String> {
        let (path, companions) = match source {
            Source::File(path) => (path.clone(), Companions::Disk(path.clone())),
            Source::Hub(model) if model.file.as_deref().is_some_and(|file| is_python(file.as_ref())) => {
                return Err("Python from the hub is never run; read the file, and serve a copy of it".into());
            }
            Source::Hub(model) => {
                let hub = Hub::open(model, offline)?;
                match hub.fetch_model(model.file.as_deref())? {
                    Fetched::File { name, path } => (path, Companions::Hub(hub, name)),
                    Fetched::Export(path) => (path.clone(), Companions::Disk(path)),
                }
            }
            Source::Pipeline(_) => unreachable!("the catalog joins a pipeline, and fetches nothing"),
            Source::Demo => {
                return Ok(Self {
                    graph: Graph::new(DEMO_MODEL.into()),
                    folder: PathBuf::new(),
                    companions: Companions::None,
                });
            }
        };
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(Self { graph: Graph::new(read_bytes(&path)?), folder, companions })
    }
}

/// None if the model cannot be read.
pub(crate) fn weights_of(model: &Path) -> Vec<PathBuf> {
    let names = Graph::new(read_bytes(model).unwrap_or_default()).external_files();
    names
        .iter()
        .filter(|name| stays_inside(name))
        .map(|name| model.parent().unwrap_or(model).join(name))
        .collect()
}

/// Names the common mistakes, for which the runtime has only "protobuf parsing failed" or a C++ path.
fn read_bytes(path: &Path) -> Result<Bytes, String> {
    let file = fs::read(path).map_err(|error| match path.with_file_name("saved_model.pb").exists() {
        true => "there is only a SavedModel; convert it with `python -m tf2onnx.convert --saved-model . --output model.onnx`".into(),
        false => format!("{error}; check the path, or write hf:owner/repo for a model on the hub"),
    })?;
    match &file[..] {
        [] => Err("the file is empty; copy or export it again".into()),
        text if text.starts_with(b"version https://git-lfs") => {
            Err("it is a Git LFS pointer, not the model; run `git lfs pull`".into())
        }
        [b'P', b'K', 3, 4, ..] => {
            Err("it is a zip archive, such as a PyTorch or Keras file; export it to ONNX".into())
        }
        _ => Ok(file.into()),
    }
}
