//! Chooses the interpreter.

use std::{
    env,
    path::{Path, PathBuf},
};

const NAME: &str = "python3";

/// The one that the `python` setting gives, else that of the environment that holds this program, else the first on
/// the `PATH`.
pub fn interpreter(given: Option<&Path>) -> PathBuf {
    let beside = || Some(env::current_exe().ok()?.with_file_name(NAME)).filter(|python| python.is_file());
    given.map(Path::to_owned).or_else(beside).unwrap_or_else(|| NAME.into())
}
