//! The temporary folder that holds one server's copies of its models.

use std::{
    env,
    fs::{self, File},
    io,
    path::Path,
};

use tempfile::TempDir;

const PREFIX: &str = "jitney-models-";
const LOCK: &str = "lock";

pub(super) struct Folder {
    folder: TempDir,
    _lock: File,
}

impl Folder {
    /// Also removes the folders of servers that were killed together with their children, as in a container whose
    /// temporary files outlast a restart.
    pub fn new() -> io::Result<Self> {
        for entry in fs::read_dir(env::temp_dir())?.flatten() {
            let is_a_servers = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_a_servers && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir()?;
        // The lock is taken before it has its name, so another server never finds it free.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
