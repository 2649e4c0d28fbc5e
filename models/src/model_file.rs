//! A model as it was when it was read, which nothing on disk can change afterwards.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitney_config::{Source, stays_inside};
use tempfile::TempDir;

use crate::{artifact::hub::Hub, graph::Graph};

const DEMO_MODEL: &[u8] = include_bytes!("../demo/digits.onnx");
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(crate) struct ModelFile {
    pub graph: Graph,
    /// Where its external weights are.
    pub folder: PathBuf,
    home: Home,
    _private_copy: Option<TempDir>,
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
                    _private_copy: None,
                });
            }
        };
        let graph = Graph::new(read_bytes(&path)?);
        let (weights, folder) = (graph.external_files(), path.parent().unwrap_or(&path).to_owned());
        if let Some(name) = weights.iter().find(|name| !stays_inside(name)) {
            return Err(format!("its external weights file {name:?} is outside its folder; export it again"));
        } else if let Some(name) = weights.iter().find(|name| !folder.join(name).exists()) {
            return Err(format!("its external weights file {name:?} is missing; put it beside the model"));
        } else if weights.is_empty() {
            return Ok(Self { graph, folder, home, _private_copy: None });
        }

        // ONNX Runtime maps weights files, so overwriting one would change answers, and shortening it would kill
        // the process. The mappings outlive the copy's names.
        let copy = || {
            let private = tempfile::Builder::new().prefix("jitney-weights-").tempdir()?;
            for name in &weights {
                let to = private.path().join(name);
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                fs::copy(folder.join(name), to)?;
            }
            io::Result::Ok(private)
        };
        let private = copy().map_err(|error| {
            format!(
                "its external weights cannot be copied: {error}; point TMPDIR at a folder with room for them"
            )
        })?;
        Ok(Self { graph, folder: private.path().into(), home, _private_copy: Some(private) })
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

    /// With its external weights.
    pub fn size(&self) -> u64 {
        let weights = self
            .graph
            .external_files()
            .into_iter()
            .filter_map(|name| fs::metadata(self.folder.join(name)).ok());
        self.graph.bytes().len() as u64 + weights.map(|file| file.len()).sum::<u64>()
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
