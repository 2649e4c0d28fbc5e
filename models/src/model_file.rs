//! A model's file, and where the files that go with it are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitney_config::{Source, stays_inside};
use jitney_onnx::Graph;

use crate::artifact::hub::Hub;

const DEMO_MODEL: &[u8] = include_bytes!("../demo/digits.onnx");
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct ModelFile {
    pub graph: Graph,
    /// Where its external weights are.
    pub folder: PathBuf,
    home: Home,
}

/// Where the files that go with a model are.
enum Home {
    None,
    /// With the model's path.
    Disk(PathBuf),
    /// With the model's path in the repository.
    Hub(Hub, String),
}

impl ModelFile {
    /// An error is a sentence with a remedy.
    pub fn read(source: &Source, offline: bool) -> Result<Self, String> {
        let (path, home) = match source {
            Source::File(path) => (path.clone(), Home::Disk(path.clone())),
            Source::Hub(model) => {
                let hub = Hub::open(model, offline)?;
                let (name, path) = hub.fetch_model(model.file.as_deref())?;
                (path, Home::Hub(hub, name))
            }
            Source::Demo => {
                return Ok(Self {
                    graph: Graph::new(DEMO_MODEL.into()),
                    folder: PathBuf::new(),
                    home: Home::None,
                });
            }
        };
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(Self { graph: Graph::new(read_bytes(&path)?), folder, home })
    }

    /// Reads a file that goes with the model, such as its tokenizer.
    pub fn companion(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let path = match &self.home {
            Home::None => None,
            Home::Disk(model) => companion_of(model, name),
            Home::Hub(hub, model) => {
                let places = places_of(Path::new(model), name);
                places
                    .map(|place| hub.fetch_optional(&place.to_string_lossy()))
                    .find_map(Result::transpose)
                    .transpose()?
            }
        };
        let Some(path) = path else { return Ok(None) };
        let mut bytes = fs::read(path).map_err(|error| error.to_string())?;
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(bytes))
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

pub(crate) fn companion_of(model: &Path, name: &str) -> Option<PathBuf> {
    places_of(&std::path::absolute(model).ok()?, name).find(|path| path.exists())
}

/// Beside the model, and then above it if it is in an `onnx` folder, as the hub's repositories have it.
fn places_of(model: &Path, name: &str) -> impl Iterator<Item = PathBuf> {
    let folder = model.parent().unwrap_or(model);
    let above = folder.parent().filter(|_| folder.ends_with("onnx"));
    [folder].into_iter().chain(above).map(move |folder| folder.join(name))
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
