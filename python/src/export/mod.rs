//! Turns a model's safetensors into a folder that serves, with PyTorch's exporter.
//!
//! # Invariants
//! - An export appears by one rename, after it has been checked against the original.
//! - One export runs at a time in a cache, and it clears away whatever an interrupted one left.
//! - The exporter sees only the files that it is given, and has no token and no hub.

mod environment;

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

const PACKAGE: &str = "jitney_export";
const SOURCES: [(&str, &str); 6] = [
    ("__init__.py", include_str!("jitney_export/__init__.py")),
    ("__main__.py", include_str!("jitney_export/__main__.py")),
    ("files.py", include_str!("jitney_export/files.py")),
    ("graph.py", include_str!("jitney_export/graph.py")),
    ("loading.py", include_str!("jitney_export/loading.py")),
    ("samples.py", include_str!("jitney_export/samples.py")),
];

/// The sole right to export into a cache, until it is dropped.
pub struct Exporter {
    cache: PathBuf,
    lock: File,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("Jitney's cache cannot be used ({0}); see XDG_CACHE_HOME")]
    Cache(#[from] io::Error),
    #[error("the exporter is not set up; run this once without `--offline` and HF_HUB_OFFLINE")]
    Offline,
    #[error("{} cannot be run ({cause}); give an interpreter with `--python`", program.display())]
    NotRun { program: PathBuf, cause: io::Error },
    #[error(
        "the exporter could not be set up, for the reason above; it needs Python 3.11 or later with its `venv` \
         module, which `--python` can name"
    )]
    SetUp,
    #[error("nothing was exported; the exporter ended with {0}")]
    Failed(ExitStatus),
}

impl Exporter {
    /// Waits for any other export to end.
    pub fn lock(cache: &Path) -> Result<Self, ExportError> {
        fs::create_dir_all(cache)?;
        let lock = File::options().read(true).append(true).create(true).open(cache.join("exporter.lock"))?;
        if lock.try_lock().is_err() {
            tracing::info!("waiting for another export to end");
            lock.lock()?;
        }
        Ok(Self { cache: cache.into(), lock })
    }

    /// Exports the model that has these `files`, each a name in its repository and a path, as the folder `into`.
    /// It needs [`Self::set_up`] first.
    pub fn export(&self, files: &[(String, PathBuf)], into: &Path) -> Result<(), ExportError> {
        let work = self.cache.join("exporting");
        if work.exists() {
            fs::remove_dir_all(&work)?;
        }
        let result = self.export_in(&work, files, into);
        _ = fs::remove_dir_all(&work);
        result
    }

    fn export_in(&self, work: &Path, files: &[(String, PathBuf)], into: &Path) -> Result<(), ExportError> {
        fs::create_dir_all(work.join(PACKAGE))?;
        for (name, source) in SOURCES {
            fs::write(work.join(PACKAGE).join(name), source)?;
        }
        // The hub's cache may also hold a repository's code and pickles, if another program fetched them.
        for (name, path) in files {
            let link = work.join("original").join(name);
            create_parent(&link)?;
            symlink(std::path::absolute(path)?, link)?;
        }

        let mut command = Command::new(self.python());
        // The flags keep the user's own packages out.
        command.args(["-E", "-s", "-m", PACKAGE, "original", "export"]).current_dir(work);
        command.env("HF_HUB_OFFLINE", "1").env_remove("HF_TOKEN").env_remove("HUGGING_FACE_HUB_TOKEN");
        for variable in ["HF_HOME", "HF_HUB_CACHE", "HF_TOKEN_PATH"] {
            command.env(variable, work.join(variable));
        }
        let status = self.run(&mut command)?;
        if !status.success() {
            return Err(ExportError::Failed(status));
        }

        create_parent(into)?;
        if into.exists() {
            // Someone removed the model and left the folder.
            fs::remove_dir_all(into)?;
        }
        Ok(fs::rename(work.join("export"), into)?)
    }

    /// Runs a program with all its output on standard error.
    fn run(&self, command: &mut Command) -> Result<ExitStatus, ExportError> {
        // The lock is its empty input, so that it keeps other exports out even if it outlives this process.
        command.stdin(self.lock.try_clone()?).stdout(io::stderr());
        command.status().map_err(|cause| ExportError::NotRun { program: command.get_program().into(), cause })
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().expect("it is inside the cache"))
}
