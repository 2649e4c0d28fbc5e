//! One repository's folder in the cache, laid out as `huggingface_hub` lays it out.
//!
//! | Path | Holds |
//! |---|---|
//! | `blobs/HASH` | A file's content |
//! | `snapshots/COMMIT/FILE` | A relative link to its blob |
//! | `.no_exist/COMMIT/FILE` | Nothing. It records that the commit has no such file. |
//! | `trees/COMMIT.json` | A list of all the commit's files, which only Python writes |
//! | `refs/REVISION` | The commit that a branch or tag last named |
//!
//! Each entry appears by a rename, so no process ever sees part of one.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::failure::Failure;

/// Cached files up to this size are hashed on each use. That covers every tokenizer and configuration, and any error
/// page that a careless client stored in place of a larger file.
const MAX_REHASHED_BYTES: u64 = 64 << 20;
const MAX_COMPANIONS: usize = 64;
const PARTIAL_SUFFIX: &str = ".incomplete";

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// What the cache knows of a file at a commit.
pub(super) enum Entry {
    Present(PathBuf),
    Absent,
    Damaged,
    Unknown,
}

/// A file's content, as the hub describes it.
pub(super) struct Blob {
    /// Git's SHA-1 of the content, or its SHA-256 for a large file. A mirror may give some other name.
    pub etag: String,
    pub size: Option<u64>,
}

impl Cache {
    pub fn new(root: &Path, owner: &str, repo: &str) -> Self {
        let name = format!("models--{owner}--{repo}");
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn read_ref(&self, revision: &str) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_file_name(commit))
    }

    pub fn write_ref(&self, revision: &str, commit: &str) -> io::Result<()> {
        let path = self.folder.join("refs").join(revision);
        let mut partial = partial_file(&path)?;
        partial.write_all(commit.as_bytes())?;
        publish(partial, &path)
    }

    pub fn entry(&self, commit: &str, file: &str) -> Entry {
        let path = self.path("snapshots", commit, file);
        if path.is_file() {
            // A cache that was copied without its links no longer says what each file's hash was.
            let blob = fs::read_link(&path).unwrap_or_default();
            let etag = blob.file_name().unwrap_or_default().to_string_lossy().into_owned();
            return if is_intact(&path, &Blob { etag, size: None }) {
                Entry::Present(path)
            } else {
                Entry::Damaged
            };
        }
        if self.path(".no_exist", commit, file).is_file() {
            return Entry::Absent;
        }
        if self.tree_lacks(commit, file) {
            self.mark_absent(commit, file);
            return Entry::Absent;
        }
        Entry::Unknown
    }

    /// A read-only cache cannot record this, and the hub is then asked again at the next start.
    pub fn mark_absent(&self, commit: &str, file: &str) {
        let path = self.path(".no_exist", commit, file);
        _ = create_parent(&path).and_then(|_| File::create(&path));
    }

    /// The JSON files that are known to be present or absent at a commit, nearest to the root first.
    pub fn companions(&self, commit: &str) -> BTreeSet<String> {
        let roots = ["snapshots", ".no_exist"].map(|kind| self.folder.join(kind).join(commit));
        let mut folders: VecDeque<_> = roots.into_iter().map(|root| (root, String::new())).collect();
        let mut files = BTreeSet::new();
        while let Some((folder, prefix)) = folders.pop_front() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let name = format!("{prefix}{}", entry.file_name().display());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push_back((entry.path(), name + "/"));
                } else if name.ends_with(".json") && files.len() < MAX_COMPANIONS {
                    files.insert(name);
                }
            }
        }
        files
    }

    /// Adds a file to a snapshot. `download` is called only if the cache lacks the content, and what it writes is
    /// kept only if it is that content.
    pub fn store(
        &self,
        commit: &str,
        file: &str,
        blob: &Blob,
        download: impl FnOnce(&mut File) -> Result<(), Failure>,
    ) -> Result<PathBuf, Failure> {
        let content = self.folder.join("blobs").join(&blob.etag);
        // The lock only saves a second download, so a file system without locks still works.
        let lock = self.lock(&blob.etag);
        if !is_intact(&content, blob) {
            if lock.is_ok() {
                self.remove_partial_downloads(&blob.etag);
            }
            let mut partial = partial_file(&content)?;
            download(partial.as_file_mut())?;
            if !matches(partial.path(), blob, u64::MAX)? {
                return Err(Failure::Mismatch);
            }
            publish(partial, &content)?;
        }

        let path = self.path("snapshots", commit, file);
        let depth = Path::new(file).components().count();
        let target = format!("{}blobs/{}", "../".repeat(depth + 1), blob.etag);
        let link_or_copy = |to: &Path| symlink(&target, to).or_else(|_| fs::copy(&content, to).map(drop));
        let link = tempfile::Builder::new().make_in(create_parent(&path)?, link_or_copy)?;
        link.persist(&path).map_err(io::Error::from)?;
        Ok(path)
    }

    fn path(&self, kind: &str, commit: &str, file: &str) -> PathBuf {
        self.folder.join(kind).join(commit).join(file)
    }

    fn tree_lacks(&self, commit: &str, file: &str) -> bool {
        let json = fs::read(self.folder.join("trees").join(format!("{commit}.json"))).unwrap_or_default();
        let tree: Value = serde_json::from_slice(&json).unwrap_or_default();
        tree["format_version"] == 1 && tree["files"].as_object().is_some_and(|all| !all.contains_key(file))
    }

    /// Python takes the same lock.
    fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let lock = File::create(self.locks.join(format!("{etag}.lock")))?;
        if lock.try_lock().is_err() {
            tracing::info!("waiting for another process that is downloading the same file");
            lock.lock()?;
        }
        Ok(lock)
    }

    /// A process that is killed leaves its download behind, so repeated restarts would fill the disk.
    fn remove_partial_downloads(&self, etag: &str) {
        for entry in fs::read_dir(self.folder.join("blobs")).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(&format!("{etag}.")) && name.ends_with(PARTIAL_SUFFIX) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// Whether a value from the hub is safe to use as one part of a path or a URL.
pub(super) fn is_file_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=128).contains(&text.len()) && !text.starts_with('.') && text.chars().all(is_allowed)
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_intact(path: &Path, blob: &Blob) -> bool {
    matches(path, blob, MAX_REHASHED_BYTES).unwrap_or(false)
}

/// Compares the size, and the hash too if the etag is one and the file has at most `max_hashed` bytes.
fn matches(path: &Path, blob: &Blob, max_hashed: u64) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    if blob.size.is_some_and(|expected| expected != size) {
        return Ok(false);
    }
    let (algorithm, header) = match &blob.etag {
        _ if size > max_hashed => return Ok(true),
        etag if is_hex(etag, 40) => (&SHA1_FOR_LEGACY_USE_ONLY, format!("blob {size}\0")),
        etag if is_hex(etag, 64) => (&SHA256, String::new()),
        _ => return Ok(true),
    };
    let mut hash = Context::new(algorithm);
    hash.update(header.as_bytes());
    let mut buffer = vec![0; 1 << 16];
    while let count @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..count]);
    }
    let hex: String = hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(hex.eq_ignore_ascii_case(&blob.etag))
}

/// A temporary file beside `path`. It has the usual permissions, since several users may share a cache.
fn partial_file(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .prefix(&format!("{}.", path.file_name().unwrap_or_default().display()))
        .suffix(PARTIAL_SUFFIX)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(create_parent(path)?)
}

fn publish(partial: NamedTempFile, path: &Path) -> io::Result<()> {
    partial.as_file().sync_all()?;
    partial.persist(path)?;
    Ok(())
}

fn create_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().expect("every entry is inside the cache's folder");
    fs::create_dir_all(parent)?;
    Ok(parent)
}
