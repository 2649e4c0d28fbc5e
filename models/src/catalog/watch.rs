//! Detects changes to a model's files. It polls the file system, since file events do not work on every kind of
//! mount or through every symlink.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use jitney_config::Source;
use jitney_python::ReadFile;

use crate::{
    artifact::weights_of,
    tasks::{image, text},
};

/// The state of a model's file, its task's files and its external weights. `None` is a missing file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Files(pub Vec<Option<Stamp>>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    /// The device, the inode and, since inodes are reused, the time of creation.
    pub identity: (u64, u64, Option<SystemTime>),
    /// The length, and the time of the last change, which no tool can set back.
    pub state: (u64, i64, i64),
}

/// Remembers which weights files a model names, since finding out means reading all of it, or running it.
#[derive(Default)]
pub(super) struct Watcher {
    weights: Vec<PathBuf>,
    listed_at: Option<Stamp>,
    last_seen: Option<Stamp>,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            identity: (file.dev(), file.ino(), file.created().ok()),
            state: (file.len(), file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Files {
    /// Whether files are missing since `earlier`, and all the others are as they were.
    pub fn has_only_lost_since(&self, earlier: &Self) -> bool {
        self.0.iter().flatten().all(|stamp| earlier.0.contains(&Some(*stamp)))
    }
}

impl Watcher {
    /// A model that is still being written is not read, unless the look is forced.
    pub fn look(&mut self, source: &Source, is_forced: bool) -> Files {
        let Source::File(model) = source else { return Files::default() };
        let stamp = Stamp::of(model);
        let is_stable = std::mem::replace(&mut self.last_seen, stamp) == stamp;
        if stamp != self.listed_at && (is_forced || is_stable) && source.python_file().is_none() {
            // Reading a pipe or a device could block for ever.
            self.weights = if model.is_file() { weights_of(model) } else { Vec::new() };
            self.listed_at = stamp;
        }
        let others = [text::files_beside(model), image::files_beside(model), self.weights.clone()]
            .into_iter()
            .flatten();
        Files([stamp].into_iter().chain(others.map(|path| Stamp::of(&path))).collect())
    }

    /// Returns whether the `files` are as they were when the load began, and those that it `read` as it found them.
    /// Those are watched from here on, and join the `files` unless another load is due.
    pub fn end_load(
        &mut self,
        source: &Source,
        is_forced: bool,
        read: &[ReadFile],
        files: &mut Files,
    ) -> bool {
        if source.python_file().is_none() {
            return self.look(source, is_forced) == *files;
        }
        self.weights = read.iter().map(|file| file.path.clone()).collect();
        let now = self.look(source, is_forced);
        // Of the earlier list, only the model's own file is sure to matter still. It may have written the others.
        let is_intact = now.0[0] == files.0[0] && !read.iter().any(ReadFile::has_changed);
        *files = if is_intact { now } else { Files::default() };
        is_intact
    }
}
