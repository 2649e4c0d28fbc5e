//! Tells from a folder's contents whether it is one model, a model's versions or a repository.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::raw::SourceKind;
use crate::{
    spec::{HubModel, Membership, Source},
    value::{ConfigError, Origin, version_number},
};

pub(crate) const MODEL_FILE: &str = "model.onnx";
pub(crate) const PYTHON_FILE: &str = "model.py";
pub(crate) const TRITON_FILE: &str = "config.pbtxt";
/// Beyond this, a folder is more likely a wrong path than a repository.
pub(super) const MAX_ENTRIES: usize = 10_000;
const STRAY_NAMES: [&str; 4] = ["lost+found", "__MACOSX", "__pycache__", "@eaDir"];
const STRAY_ENDINGS: [&str; 6] = ["~", ".bak", ".orig", ".swp", ".tmp", ".partial"];

/// A relative path starts from `base`.
pub(crate) fn parse_source(text: &str, base: &Path) -> Result<Source, String> {
    match text.split_once(':') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("hf") => HubModel::parse(rest)
            .map(Source::Hub)
            .ok_or_else(|| format!("`{text}` is not a hub model; write hf:owner/repo[@revision][:file]")),
        _ if text.is_empty() => {
            Err("a model's path is empty; give a .onnx file, a .py file or hf:owner/repo".into())
        }
        _ => Ok(Source::File(lone_model_in(base.join(text)))),
    }
}

/// What a path holds. This is decided once, so that a folder that is emptied does not change its kind.
pub(crate) fn kind_of(source: &Source, is_named: bool) -> SourceKind {
    let Source::File(path) = source else { return SourceKind::File };
    match path.is_dir() {
        false => SourceKind::File,
        true if !is_named && !path.join(TRITON_FILE).exists() && holds_models(path) => SourceKind::Repository,
        true => SourceKind::Versions(Membership::Named),
    }
}

/// The file, if `path` is a folder as an exporter or the hub leaves it: with one model, and no versions.
fn lone_model_in(path: PathBuf) -> PathBuf {
    let file =
        [path.join(MODEL_FILE), path.join("onnx").join(MODEL_FILE)].into_iter().find(|file| file.is_file());
    file.filter(|_| !holds_a_model(&path) && !holds_models(&path)).unwrap_or(path)
}

fn holds_models(folder: &Path) -> bool {
    subfolders(folder).is_ok_and(|all| all.values().any(|folder| holds_a_model(folder)))
}

pub(crate) fn holds_a_model(folder: &Path) -> bool {
    folder.join(TRITON_FILE).exists() || versions(folder).is_ok_and(|versions| !versions.is_empty())
}

/// Of `007` and `7`, the later name wins, as in TF Serving.
pub(crate) fn versions(folder: &Path) -> Result<BTreeMap<i64, PathBuf>, ConfigError> {
    Ok(subfolders(folder)?
        .into_iter()
        .filter_map(|(name, path)| Some((version_number(&name)?, path)))
        .collect())
}

/// The subfolders by name, without hidden ones, backups and others that tools leave behind.
pub(crate) fn subfolders(folder: &Path) -> Result<BTreeMap<String, PathBuf>, ConfigError> {
    let origin = Origin::File(folder.into());
    let entries =
        fs::read_dir(folder).and_then(|all| all.take(MAX_ENTRIES + 1).collect::<Result<Vec<_>, _>>());
    let entries = entries.map_err(|error| origin.error(format_args!("{error}; check the path")))?;
    if entries.len() > MAX_ENTRIES {
        return Err(origin.error(format_args!("it has more than {MAX_ENTRIES} entries; check the path")));
    }
    let is_stray = |name: &str| {
        name.starts_with(['.', '#'])
            || name.contains(char::is_control)
            || STRAY_NAMES.contains(&name)
            || STRAY_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    let named =
        entries.into_iter().filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
    Ok(named.filter(|(name, path)| !is_stray(name) && path.is_dir()).collect())
}
