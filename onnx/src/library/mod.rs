//! Finds the ONNX Runtime library, installs it if there is none, and loads it.

mod cuda;
mod install;
mod location;
mod options;

use std::{env, ffi::CStr, fmt, io, os::unix::process::CommandExt, path::Path, process::Command, sync::Arc};

pub use cuda::count_gpus;
pub use install::{Build, PINNED_VERSION, cache_folder};
use jitney_engine::{Device, process::Supervisor};
pub use location::Library;
use location::{in_python_environment, loader_message, named_by_variable};
use ort::{LoadDynamicError, environment::Environment, logging::LogLevel, session::builder::SessionBuilder};

/// This must be `1` before any thread starts, or ONNX Runtime's official builds send telemetry.
pub const TELEMETRY_OPT_OUT: &str = "ORT_DISABLE_TELEMETRY";

/// The subcommand of this program that must call `serve_models`, with the library's path and perhaps a folder.
pub const SERVE_MODELS: &str = "serve-models";

/// The loaded library. A process can load one, once.
#[derive(Clone)]
pub struct Runtime {
    environment: Environment,
    library: Library,
    version: String,
    supervisor: Arc<Supervisor>,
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
        let pieces = cuda::pieces(&runtime.library, &runtime.environment, &[]).into_iter();
        let lines = pieces
            .map(|it| it.map_or_else(|it| format!("  missing: {it}\n"), |it| format!("  found:   {it}\n")));
        Ok(format!("{runtime}\n\nTo run on a GPU:\n{}", lines.collect::<String>()))
    }

    pub fn check_devices(&self, devices: &[Device]) -> Result<(), RuntimeError> {
        if devices.iter().all(|&device| device == Device::Cpu) {
            return Ok(());
        }
        let mut pieces = cuda::pieces(&self.library, &self.environment, devices).into_iter();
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
        let path = library.path.clone();
        let supervisor = Arc::new(Supervisor::new(move |folder| fork_server(&path, folder)));
        Ok(Self { environment, library, version, supervisor })
    }

    /// Loads the library that the server found.
    pub(crate) fn in_child(path: &Path) -> Result<Self, RuntimeError> {
        Self::load(Library { path: path.into(), found_in: "the server's choice" })
    }

    /// It starts the processes that run models on this library.
    pub fn supervisor(&self) -> &Arc<Supervisor> {
        &self.supervisor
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

fn fork_server(library: &Path, folder: Option<&Path>) -> io::Result<Command> {
    // This path names the very program that is running, even after an upgrade has replaced its file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0("jitney").arg(SERVE_MODELS).arg(library).args(folder);
    Ok(command)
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

/// Does nothing if the pinned version is already in the cache.
pub fn install(build: Build) -> Result<Library, RuntimeError> {
    install::installed(build)
        .map_or_else(|| install::install_once(build), Ok)
        .map_err(|error| RuntimeError::Install(error.to_string()))
}

/// Looks in `ORT_DYLIB_PATH`, then the Python environment that holds this program, then the user's cache.
/// The CUDA build also runs on the CPU.
fn find(build: Build) -> Option<Library> {
    let others = [in_python_environment(), install::installed(Build::Cuda), install::installed(Build::Cpu)];
    named_by_variable()
        .or(others.into_iter().flatten().find(|library| build == Build::Cpu || library.has_cuda()))
}
