//! What a model's first load found out. `jitney_worker/notes.py` writes it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::PathBuf,
};

use jitney_engine::process::memory_file;
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Deserialize;
use serde_json::Value;

const MOST_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(crate) struct Notes {
    /// Where the interpreter really is, once it has started.
    pub interpreter: Option<String>,
    pub files: Vec<ReadFile>,
    pub triton_config: Option<Value>,
    pub can_add_threads: bool,
}

/// A file in the model's folder that its load read, or looked for.
#[derive(Debug, Clone, Deserialize)]
pub struct ReadFile {
    pub path: PathBuf,
    /// Its inode, length and time of change in nanoseconds, if it was there.
    stamp: Option<(u64, u64, i64)>,
}

#[derive(Deserialize)]
enum Note {
    Interpreter(String),
    Read(ReadFile),
    Wrote(PathBuf),
    Loaded { config: Option<Value>, can_add_threads: bool },
}

impl Notes {
    /// Several processes append to it.
    pub fn new_file() -> io::Result<File> {
        let file = memory_file()?;
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(file.into())
    }

    pub fn read(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; file.metadata()?.len().min(MOST_BYTES) as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let mut notes = Self::default();
        for note in serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok) {
            match note {
                Note::Interpreter(path) => notes.interpreter = Some(path),
                Note::Read(file) => notes.files.push(file),
                Note::Wrote(path) => notes.files.retain(|file| file.path != path),
                Note::Loaded { config, can_add_threads } => {
                    (notes.triton_config, notes.can_add_threads) = (config, can_add_threads);
                }
            }
        }
        Ok(notes)
    }
}

impl ReadFile {
    pub fn has_changed(&self) -> bool {
        let stamp =
            |file: fs::Metadata| (file.ino(), file.len(), file.ctime() * 1_000_000_000 + file.ctime_nsec());
        fs::metadata(&self.path).ok().map(stamp) != self.stamp
    }
}
