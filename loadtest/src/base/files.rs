//! Reading and writing the user's files, with errors that name them.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use super::error::Error;

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let cause = match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Ok(size) if size <= limit => return Ok(bytes),
        Ok(_) => format!("it is larger than {} MiB", limit >> 20),
        Err(error) => error.to_string(),
    };
    Err(Error::Read { path: path.into(), cause })
}

/// Fails as [`write()`] would, and leaves things as they are.
pub fn check_writable(path: &Path) -> Result<(), Error> {
    let checked = match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        // Whoever reads a named pipe would take its closing for the end.
        Err(_) if fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir()) => Ok(()),
        Err(_) => File::options().append(true).create(true).open(path).map(drop),
    };
    checked.map_err(|cause| Error::Write { path: path.into(), cause })
}

/// Keeps an `output` from replacing one of the `others`.
pub fn check_not_among<'a>(
    output: &Option<PathBuf>,
    others: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), Error> {
    let resolved = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    match output {
        Some(path) if others.into_iter().any(|other| resolved(other) == resolved(path)) => {
            Err(Error::Usage(format!("{} is named twice, so it would be overwritten", path.display())))
        }
        _ => Ok(()),
    }
}

pub fn write(path: &Path, text: &str) -> Result<(), Error> {
    fs::write(path, text).map_err(|cause| Error::Write { path: path.into(), cause })
}
