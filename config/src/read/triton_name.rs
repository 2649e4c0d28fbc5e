//! Finds a model's `config.pbtxt`. A file that was meant as one must not be passed over, since the model would then
//! serve with other settings.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::folders::{MAX_ENTRIES, TRITON_FILE, versions};
use crate::value::{ConfigError, Origin};

const TEXT_PROTO_ENDINGS: [&str; 6] = ["pbtxt", "pbtext", "pb.txt", "prototxt", "textproto", "txtpb"];
/// Words with which people and editors set a file aside on purpose.
const SET_ASIDE: [&str; 15] = [
    "bak", "backup", "orig", "old", "save", "swp", "tmp", "partial", "disabled", "off", "example", "sample",
    "template", "j2", "in",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Likeness {
    /// It differs only in case, spaces or an added `.txt`, so it may hold the latest edits even beside the real file.
    Twin,
    /// A typing mistake, a copy or an alternative. It matters only if there is no real file.
    Similar,
    SetAside,
}

/// The file's path, if the model has one.
pub(crate) fn find(folder: &Path, warnings: &mut Vec<String>) -> Result<Option<PathBuf>, ConfigError> {
    let path = folder.join(TRITON_FILE);
    let exists = path.is_file();
    if !exists && path.symlink_metadata().is_ok() {
        return Err(Origin::File(path).error("it is a folder or a broken link; make it a file, or remove it"));
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let mut others: Vec<_> = entries
        .filter_map(|entry| Some((entry.path(), likeness(&entry.file_name().to_string_lossy())?)))
        .collect();
    // Where the file system ignores case, a twin may be the file itself.
    others.retain(|(other, _)| other.is_file() && !same_file::is_same_file(other, &path).unwrap_or(false));
    others.sort_by(|a, b| a.0.cmp(&b.0));

    for (other, likeness) in others {
        let origin = Origin::File(other);
        match (likeness, exists) {
            (Likeness::Twin, true) => {
                return Err(origin
                    .error(format_args!("there is also a {TRITON_FILE}; keep only one, under that name")));
            }
            (Likeness::Twin | Likeness::Similar, false) => {
                return Err(origin.error(format_args!(
                    "only the exact name {TRITON_FILE} is read; rename it, or remove it"
                )));
            }
            (Likeness::SetAside, false) => {
                warnings.push(format!("{origin} is not read, and the model has no {TRITON_FILE}"));
            }
            (Likeness::Similar | Likeness::SetAside, true) => {}
        }
    }
    if exists {
        return Ok(Some(path));
    }
    match versions(folder)?.values().map(|version| version.join(TRITON_FILE)).find(|it| it.is_file()) {
        Some(misplaced) => Err(Origin::File(misplaced)
            .error("it is not read in a version's folder; move it up one, or remove it")),
        None => Ok(None),
    }
}

fn likeness(name: &str) -> Option<Likeness> {
    if name == TRITON_FILE || name.starts_with(['.', '#']) {
        return None;
    }
    let name = name.to_lowercase().replace(char::is_whitespace, "");
    let is_text_proto = name.starts_with("config") && TEXT_PROTO_ENDINGS.iter().any(|it| name.contains(it));
    let mut words = name.split(|character: char| !character.is_alphanumeric());
    if name.trim_end_matches(".txt").trim_end_matches('.') == TRITON_FILE {
        Some(Likeness::Twin)
    } else if !is_text_proto && strsim::damerau_levenshtein(&name, TRITON_FILE) > 2 {
        None
    } else if name.ends_with('~') || words.any(|word| SET_ASIDE.contains(&word)) {
        Some(Likeness::SetAside)
    } else {
        Some(Likeness::Similar)
    }
}
