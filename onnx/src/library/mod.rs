//! Finds the ONNX Runtime library, installs it if there is none, and loads it.

mod cuda;
mod install;
mod options;

use std::{
    env,
    ffi::CStr,
    fmt, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use cuda::count_gpus;
pub use install::{Build, PINNED_VERSION, install};
use jitney_engine::Device;
use ort::{LoadDynamicError, environment::Environment, logging::LogLevel, session::builder::SessionBuilder};

const PATH_VARIABLE: &str = "ORT_DYLIB_PATH";

/// Variables that must be `1` before any thread starts. ONNX Runtime's official builds and the hub's transfer
/// library both send telemetry otherwise, and the first reads its variable as it loads.
pub const TELEMETRY_OPT_OUTS: [&str; 2] = ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"];

/// The loaded library. A process can load one, once.
#[derive(Clone)]
pub struct Runtime {
    environment: Environment,
    library: Library,
    version: String,
}

#[derive(Debug, Clone)]
pub struct Library {
    path: PathBuf,
    found_in: &'static str,
}

#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(
        "ONNX Runtime is not installed; run `{}` where downloads are allowed, or {SUPPLY}", .0.install_command()
    )]
    NotInstalled(Build),
    #[error("cannot use a GPU: {0}")]
    Gpu(String),
    #[error("cannot load ONNX Runtime from {library}: {problem}; {SUPPLY}, or {}", library.remedy())]
    Load { library: Library, problem: String },
    #[error("cannot install ONNX Runtime {PINNED_VERSION}: {0}; fix that and try again, or {SUPPLY}")]
    Install(String),
}

const SUPPLY: &str = "set ORT_DYLIB_PATH to a libonnxruntime of version 1.24 or later \
                      (the `onnxruntime` Python package has one in `onnxruntime/capi`)";

impl Runtime {
    /// Loads a library that can run on the CPU and on these `gpus`. If there is none, installs one unless `offline`.
    pub fn for_serving(gpus: &[Device], offline: bool) -> Result<Self, RuntimeError> {
        let build = if gpus.is_empty() { Build::Cpu } else { Build::Cuda };
        if build == Build::Cuda {
            cuda::devices(gpus).map_err(RuntimeError::Gpu)?;
        }
        let runtime = Self::load(match find(build) {
            Some(library) => library,
            None if offline => return Err(RuntimeError::NotInstalled(build)),
            None => install(build)?,
        })?;
        runtime.check_devices(gpus).map(|()| runtime)
    }

    /// What `jitney runtime` prints.
    pub fn report() -> Result<String, RuntimeError> {
        let runtime = Self::load(
            find(Build::Cuda).or(find(Build::Cpu)).ok_or(RuntimeError::NotInstalled(Build::Cpu))?,
        )?;
        let pieces = cuda::pieces(&runtime, &[]).into_iter();
        let lines = pieces
            .map(|it| it.map_or_else(|it| format!("  missing: {it}\n"), |it| format!("  found:   {it}\n")));
        Ok(format!("{runtime}\n\nTo run on a GPU:\n{}", lines.collect::<String>()))
    }

    pub fn check_devices(&self, devices: &[Device]) -> Result<(), RuntimeError> {
        if devices.iter().all(|&device| device == Device::Cpu) {
            return Ok(());
        }
        let mut pieces = cuda::pieces(self, devices).into_iter();
        pieces.try_for_each(|piece| piece.map(drop)).map_err(RuntimeError::Gpu)
    }

    fn load(library: Library) -> Result<Self, RuntimeError> {
        let failed = |problem| RuntimeError::Load { library: library.clone(), problem };
        let builder = ort::init_from(&library.path).map_err(|error| {
            failed(match error {
                LoadDynamicError::BadVersion { version_str, .. } => {
                    format!("version {version_str} is too old")
                }
                LoadDynamicError::Dlopen { error, .. } => loader_message(&error),
                other => other.to_string(),
            })
        })?;
        // ONNX Runtime also returns every error that it logs, so its log is kept at debug level.
        let logger = Arc::new(|_: LogLevel, _: &str, _: &str, _: &str, message: &str| {
            tracing::debug!(target: "onnxruntime", "{message}");
        });
        let environment = builder.with_name("jitney").with_telemetry(false).with_logger(logger).build();
        let environment = environment.map_err(|error| failed(error.to_string()))?;
        environment.set_log_level(LogLevel::Warning);
        let version = version_of(&library.path).map_err(failed)?;
        Ok(Self { environment, library, version })
    }

    pub(crate) fn session_builder(&self, device: Device, threads: usize) -> ort::Result<SessionBuilder> {
        options::session_builder(&self.environment, device, threads)
    }

    pub fn version(&self) -> &str {
        &self.version
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ONNX Runtime {} from {}", self.version, self.library)
    }
}

/// The version of the library that `ort` has loaded from `path`.
#[allow(unsafe_code)]
fn version_of(path: &Path) -> Result<String, String> {
    // SAFETY: the library is already loaded, so opening it again runs no code, and `ort` has called these same
    // two functions. The version is a static C string.
    unsafe {
        let library = libloading::Library::new(path).map_err(|error| error.to_string())?;
        let base = library.get::<unsafe extern "C" fn() -> *const ort::sys::OrtApiBase>(b"OrtGetApiBase");
        let base = base.map_err(|error| error.to_string())?();
        Ok(CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy().into_owned())
    }
}

/// The system's own words, which name the file at fault.
fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

impl Library {
    fn has_cuda(&self) -> bool {
        self.path.with_file_name("libonnxruntime_providers_cuda.so").exists()
    }

    /// The end of an error's advice: if `ORT_DYLIB_PATH` chose this library, it must be unset to use the cached one.
    fn unless_cached(&self) -> &'static str {
        if self.found_in == PATH_VARIABLE { ", and unset ORT_DYLIB_PATH" } else { "" }
    }

    fn remedy(&self) -> &'static str {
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

const PYTHON: &str = "the Python environment";

/// Looks in `ORT_DYLIB_PATH`, then the Python environment that holds this program, then the user's cache.
/// The CUDA build also runs on the CPU.
fn find(build: Build) -> Option<Library> {
    let named = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map(|path| {
        // `ort` would look for a relative path beside the program. A bare name is left to the system's loader.
        let path = fs::canonicalize(&path).unwrap_or_else(|_| path.into());
        Library { path: library_in(&path).unwrap_or(path), found_in: PATH_VARIABLE }
    });
    let others = [in_python_environment(), install::installed(Build::Cuda), install::installed(Build::Cpu)];
    named.or(others.into_iter().flatten().find(|library| build == Build::Cpu || library.has_cuda()))
}

fn in_python_environment() -> Option<Library> {
    let program = env::current_exe().ok()?;
    let pythons = fs::read_dir(program.parent()?.parent()?.join("lib")).ok()?;
    let path = pythons
        .flatten()
        .find_map(|python| library_in(&python.path().join("site-packages/onnxruntime/capi")))?;
    Some(Library { path, found_in: PYTHON })
}

/// The `libonnxruntime.so.X` or `libonnxruntime.X.dylib` in a folder.
fn library_in(folder: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(folder).ok()?.flatten();
    files
        .find(|file| file.file_name().to_string_lossy().starts_with("libonnxruntime."))
        .map(|file| file.path())
}
