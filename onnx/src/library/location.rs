//! A copy of the library on disk, and how it was found.

use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
};

const PATH_VARIABLE: &str = "ORT_DYLIB_PATH";
const PYTHON: &str = "the Python environment";

#[derive(Debug, Clone)]
pub struct Library {
    pub(super) path: PathBuf,
    pub(super) found_in: &'static str,
}

impl Library {
    pub(super) fn has_cuda(&self) -> bool {
        self.path.with_file_name("libonnxruntime_providers_cuda.so").exists()
    }

    /// The end of an error's advice: if `ORT_DYLIB_PATH` chose this library, it must be unset to use the cached one.
    pub(super) fn unless_cached(&self) -> &'static str {
        if self.found_in == PATH_VARIABLE { ", and unset ORT_DYLIB_PATH" } else { "" }
    }

    pub(super) fn remedy(&self) -> &'static str {
        match self.found_in {
            PATH_VARIABLE => "unset it to let Jitney install one",
            PYTHON => "run `pip install --upgrade onnxruntime`",
            _ => "delete that folder to let Jitney install it again",
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.found_in)
    }
}

pub(super) fn named_by_variable() -> Option<Library> {
    let path = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty())?;
    // `ort` would look for a relative path beside the program. A bare name is left to the system's loader.
    let path = fs::canonicalize(&path).unwrap_or_else(|_| path.into());
    Some(Library { path: library_in(&path).unwrap_or(path), found_in: PATH_VARIABLE })
}

pub(super) fn in_python_environment() -> Option<Library> {
    let program = env::current_exe().ok()?;
    let pythons = fs::read_dir(program.parent()?.parent()?.join("lib")).ok()?;
    let path = pythons
        .flatten()
        .find_map(|python| library_in(&python.path().join("site-packages/onnxruntime/capi")))?;
    Some(Library { path, found_in: PYTHON })
}

/// The `libonnxruntime.so.X` or `libonnxruntime.X.dylib` in a folder.
pub(super) fn library_in(folder: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(folder).ok()?.flatten();
    files
        .find(|file| file.file_name().to_string_lossy().starts_with("libonnxruntime."))
        .map(|file| file.path())
}

/// The system's own words, which name the file at fault.
pub(super) fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
