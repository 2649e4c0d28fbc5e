//! The regions of system shared memory that clients have registered.
//!
//! # Invariants
//! - A region is part of a plain file that lies directly in the shared-memory folder.
//! - A region is read and written as a file, and never mapped, so nothing that a client does to it can fault the server.
//! - A request keeps its regions open, also if they are unregistered meanwhile. They count against the bound until then.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use jitney_protocol::{
    Error, Place,
    pb::inference::{SystemSharedMemoryRegisterRequest, system_shared_memory_status_response::RegionStatus},
};
use parking_lot::RwLock;
use rustix::buffer::spare_capacity;

use crate::base::failure::{Cause, Failure};

/// Where Linux keeps the objects of `shm_open`.
const FOLDER: &str = "/dev/shm";
const MOST_REGIONS: usize = 4096;
/// The longest name of a file, and a slash.
const LONGEST_NAME: usize = 256;
const OFF: &str = "shared memory is off; send the data in the request, or set `shared_memory` on the server";

pub struct Regions {
    /// 0 if `shared_memory` is off.
    most: usize,
    by_name: RwLock<BTreeMap<String, Arc<Region>>>,
    /// Each open region holds a clone, so the count of clones is the count of open files.
    open_files: Arc<()>,
}

struct Region {
    status: RegionStatus,
    file: File,
    /// Two regions may be parts of one file.
    inode: u64,
    _open_file: Arc<()>,
}

/// Bytes of a region that one tensor may use.
pub struct Span {
    region: Arc<Region>,
    in_file: Range<u64>,
}

impl Regions {
    pub fn new(is_allowed: bool) -> io::Result<Self> {
        let files = || rlimit::increase_nofile_limit(u64::MAX).map(|files| files as usize);
        let most = if is_allowed { MOST_REGIONS.min(files()? / 8) } else { 0 };
        Ok(Self { most, by_name: RwLock::default(), open_files: Arc::default() })
    }

    /// The most files that regions hold open.
    pub fn most(&self) -> usize {
        self.most
    }

    pub fn register(&self, request: SystemSharedMemoryRegisterRequest) -> Result<(), Failure> {
        if self.most == 0 {
            return Err(Failure::new(Cause::Unsupported, OFF));
        }
        let SystemSharedMemoryRegisterRequest { name, key, offset, byte_size } = request;
        let refuse = |problem: String| {
            Failure::new(Cause::Invalid, format!("region `{name:.200}` cannot be registered: {problem}"))
        };
        if name.is_empty() || name.len().max(key.len()) > LONGEST_NAME {
            return Err(refuse(format!("its name and its key must each have 1 to {LONGEST_NAME} bytes")));
        }

        let mut by_name = self.by_name.write();
        if by_name.contains_key(&name) {
            return Err(refuse("that name is in use; unregister it first".into()));
        }
        if Arc::strong_count(&self.open_files) > self.most {
            return Err(refuse(format!("the server holds at most {} regions; unregister some", self.most)));
        }
        let (file, metadata) = open(&key).map_err(|problem| refuse(format!("the key `{key}` {problem}")))?;
        let (length, inode) = (metadata.len(), metadata.ino());
        if offset.checked_add(byte_size).is_none_or(|end| end > length) {
            return Err(refuse(format!("{byte_size} bytes at offset {offset} do not fit in {length} bytes")));
        }
        let status = RegionStatus { name: name.clone(), key, offset, byte_size };
        by_name.insert(name, Arc::new(Region { status, file, inode, _open_file: self.open_files.clone() }));
        Ok(())
    }

    /// An empty `name` means every region.
    pub fn unregister(&self, name: &str) {
        self.by_name.write().retain(|other, _| !name.is_empty() && other != name);
    }

    /// An empty `name` means every region.
    pub fn statuses(&self, name: &str) -> Vec<RegionStatus> {
        let by_name = self.by_name.read();
        let chosen = by_name.values().filter(|region| name.is_empty() || region.status.name == name);
        chosen.map(|region| region.status.clone()).collect()
    }

    pub fn find(&self, Place { region: name, offset, byte_size }: &Place) -> Result<Span, Error> {
        if self.most == 0 {
            return Err(Error::Invalid(OFF.into()));
        }
        let unknown = || Error::Invalid(format!("no shared-memory region `{name:.200}` is registered"));
        let region = self.by_name.read().get(name).cloned().ok_or_else(unknown)?;
        let length = region.status.byte_size;
        if offset.checked_add(*byte_size).is_none_or(|end| end > length) {
            return Err(Error::Invalid(format!(
                "{byte_size} bytes at offset {offset} do not fit in region `{name}`, which has {length}"
            )));
        }
        let start = region.status.offset + offset;
        Ok(Span { region, in_file: start..start + byte_size })
    }
}

/// An error completes a sentence about the key.
fn open(key: &str) -> Result<(File, std::fs::Metadata), String> {
    let name = key.trim_start_matches('/');
    if name.contains('/') || matches!(name, "" | "." | "..") {
        return Err("must be a name such as `/images`, with no other slash".into());
    }
    // A link is not followed, and a pipe or a terminal cannot hold the server up.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let opened =
        File::options().read(true).write(true).custom_flags(flags).open(Path::new(FOLDER).join(name));
    let not_plain = || "is a link or a special file, and not plain shared memory".to_owned();
    match opened.and_then(|file| Ok((file.metadata()?, file))) {
        Ok((metadata, file)) if metadata.is_file() && metadata.nlink() <= 1 => Ok((file, metadata)),
        Ok(_) => Err(not_plain()),
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(not_plain()),
        Err(error) => Err(format!(
            "cannot be opened: {error}; the server must share its client's shared memory, and be allowed to write it"
        )),
    }
}

impl Span {
    fn len(&self) -> usize {
        (self.in_file.end - self.in_file.start) as usize
    }

    /// Copies the bytes, so that a later change to the region cannot reach a batch.
    pub fn read(&self) -> Result<Bytes, Error> {
        let mut bytes = Vec::with_capacity(self.len());
        while bytes.len() < self.len() {
            let at = self.in_file.start + bytes.len() as u64;
            let count = rustix::io::pread(&self.region.file, spare_capacity(&mut bytes), at);
            if count.map_err(|error| self.failed(error.into()))? == 0 {
                return Err(self.truncated());
            }
        }
        bytes.truncate(self.len());
        Ok(bytes.into())
    }

    /// Keeps the first `size` bytes, if they are there to be written.
    pub fn shorten(&mut self, size: usize) -> Result<(), Error> {
        if size > self.len() {
            let room = self.len();
            return Err(Error::Invalid(format!(
                "it has {size} bytes, but `shared_memory_byte_size` is {room}"
            )));
        }
        self.in_file.end = self.in_file.start + size as u64;
        // A write past the end would make the file grow again.
        let length = self.region.file.metadata().map_err(|error| self.failed(error))?.len();
        if self.in_file.end > length { Err(self.truncated()) } else { Ok(()) }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (start, end) =
            (self.in_file.start.max(other.in_file.start), self.in_file.end.min(other.in_file.end));
        self.region.inode == other.region.inode && start < end
    }

    /// `bytes` are as many as [`shorten`](Self::shorten) has kept.
    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        self.region.file.write_all_at(bytes, self.in_file.start).map_err(|error| self.failed(error))
    }

    fn truncated(&self) -> Error {
        Error::Invalid(format!(
            "region `{}` has been truncated since it was registered",
            self.region.status.name
        ))
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::Invalid(format!("region `{}` cannot be used: {error}", self.region.status.name))
    }
}
