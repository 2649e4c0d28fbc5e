//! The exporter's virtual environment. It is filled by pip, so that the user's index, proxy and certificates apply.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{ExportError, Exporter};

const REQUIREMENTS: &str = include_str!("requirements.txt");

impl Exporter {
    /// Makes the environment from `interpreter`, unless it is already whole and has this release's packages.
    pub fn set_up(&self, interpreter: &Path, offline: bool) -> Result<(), ExportError> {
        let folder = self.environment();
        // It is written last, so an interrupted installation has none.
        let record = folder.join("installed.txt");
        if fs::read_to_string(&record).is_ok_and(|installed| Some(installed) == self.wanted()) {
            return Ok(());
        }
        if offline {
            return Err(ExportError::Offline);
        }

        tracing::info!("setting up the exporter in {}, which is done once", folder.display());
        _ = fs::remove_file(&record);
        let is_made =
            self.run(Command::new(interpreter).args(["-I", "-m", "venv", "--clear"]).arg(&folder))?;
        let mut pip = Command::new(self.python());
        pip.args(["-I", "-m", "pip", "install", "--disable-pip-version-check", "--only-binary=:all:"]);
        // Most of PyTorch is never imported, and compiling all of it would double the time.
        pip.arg("--no-compile").args(REQUIREMENTS.lines());
        if !is_made.success() || !self.run(&mut pip)?.success() {
            return Err(ExportError::SetUp);
        }
        Ok(fs::write(record, self.wanted().ok_or(ExportError::SetUp)?)?)
    }

    pub(super) fn python(&self) -> PathBuf {
        self.environment().join("bin/python")
    }

    fn environment(&self) -> PathBuf {
        self.cache.join("exporter")
    }

    /// It includes Python's version, since an upgrade of the interpreter that the environment links to hides all its
    /// packages. `None` if that interpreter is gone.
    fn wanted(&self) -> Option<String> {
        let ask = ["-I", "-c", "import sys; print(sys.implementation.cache_tag)"];
        let version = Command::new(self.python()).args(ask).output().ok()?.stdout;
        Some(String::from_utf8(version).ok()? + REQUIREMENTS)
    }
}
