//! The files that go with a model, such as its tokenizer.

use std::{
    fs,
    path::{Path, PathBuf},
};

use jitney_config::HubModel;

use super::hub::Hub;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where they are.
pub(crate) enum Companions {
    None,
    /// With the model's path.
    Disk(PathBuf),
    /// With the model's path in the repository.
    Hub(Hub, String),
}

/// Why it is not known whether a file exists, or what it holds.
pub(crate) enum Unavailable {
    /// It is not in the cache, and the hub is off or down.
    NotCached(String),
    Failed(String),
}

impl Companions {
    /// `None` only if the file is known not to exist.
    pub fn find(&self, name: &str) -> Result<Option<PathBuf>, Unavailable> {
        match self {
            Self::None => Ok(None),
            Self::Disk(model) => {
                let model =
                    std::path::absolute(model).map_err(|error| Unavailable::Failed(error.to_string()))?;
                // A broken link, or a file in a folder that cannot be read, is not an absent file.
                let exists = |path: &PathBuf| path.is_symlink() || path.try_exists().unwrap_or(true);
                Ok(places_of(&model, name).find(exists))
            }
            Self::Hub(hub, model) => {
                // The model's own library reads the repository's root, so that comes first.
                let places = Vec::from_iter(places_of(Path::new(model), name));
                let mut found = places.iter().rev().map(|place| hub.fetch_optional(&place.to_string_lossy()));
                let found = found.find_map(Result::transpose).transpose();
                found.map_err(if hub.has_answered() { Unavailable::Failed } else { Unavailable::NotCached })
            }
        }
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Unavailable> {
        let Some(path) = self.find(name)? else { return Ok(None) };
        let mut bytes = fs::read(path).map_err(|error| Unavailable::Failed(error.to_string()))?;
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(Some(bytes))
    }

    /// Whether a file that was unavailable may be there on another try.
    pub fn may_recover(&self) -> bool {
        matches!(self, Self::Hub(hub, _) if hub.may_recover())
    }

    /// Those of the `repository` that a hub model was converted from, if the model is a mirror of it. A fine-tuned
    /// model names its base in the same way, so only a repository of the same name counts.
    pub fn of_source(&self, repository: &str) -> Result<Option<Self>, String> {
        let (Self::Hub(hub, _), Some((owner, repo))) = (self, repository.split_once('/')) else {
            return Ok(None);
        };
        let (own, repo_name) = (hub.repository().to_lowercase(), format!("/{}", repo.to_lowercase()));
        let is_a_path = ["", ".", "..", "~"].contains(&owner) || repo.contains('/');
        if is_a_path
            || !own.trim_end_matches("-onnx").ends_with(&repo_name)
            || own.eq_ignore_ascii_case(repository)
        {
            return Ok(None);
        }
        let source = HubModel { owner: owner.into(), repo: repo.into(), revision: None, file: None };
        Ok(Some(Self::Hub(hub.open_source(&source)?, String::new())))
    }
}

/// Beside the model, and then above it if it is in an `onnx` folder, as the hub's repositories have it.
fn places_of(model: &Path, name: &str) -> impl Iterator<Item = PathBuf> {
    let folder = model.parent().unwrap_or(model);
    let above = folder.parent().filter(|_| folder.ends_with("onnx"));
    [folder].into_iter().chain(above).map(move |folder| folder.join(name))
}
