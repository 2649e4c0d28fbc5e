//! The memory that the server shares with one runner. A batch's inputs lie at its start, and its outputs after them.
//!
//! The runner computes straight from its mapping. The server only reads and writes the file, so nothing that a runner
//! does to the memory can fault the server, or change an answer once it is taken.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use bytes::Bytes;
use jitney_tensor::Tensor;
use serde::{Deserialize, Serialize};

use crate::Fault;

/// Each tensor starts on a cache line, which suits every element type and vector width.
const ALIGNMENT: usize = 64;

pub struct Buffer {
    file: File,
    mapping: Bytes,
    /// The end of the furthest tensor that has passed through.
    size: usize,
}

/// Where a tensor lies in a buffer. A Python runner sends it as a list, so the order of the fields matters.
#[derive(Serialize, Deserialize)]
pub struct Placed {
    datatype: String,
    shape: Vec<usize>,
    offset: usize,
    length: usize,
}

impl Placed {
    pub fn end(&self) -> usize {
        self.offset.saturating_add(self.length)
    }

    fn tensor(&self, bytes: Bytes) -> Result<Tensor, Fault> {
        Ok(Tensor::from_bytes(self.datatype.parse().map_err(Fault::other)?, &self.shape, bytes)?)
    }
}

impl Buffer {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Puts a tensor at or after `cursor`, and moves that past it.
    pub fn write(&mut self, tensor: &Tensor, cursor: &mut usize) -> Result<Placed, Fault> {
        let (offset, length) = (cursor.next_multiple_of(ALIGNMENT), tensor.bytes().len());
        self.file.write_all_at(tensor.bytes(), offset as u64).map_err(unusable)?;
        *cursor = offset + length;
        self.size = self.size.max(*cursor);
        Ok(Placed { datatype: tensor.datatype().name().into(), shape: tensor.shape().into(), offset, length })
    }

    /// Copies a tensor out.
    pub fn read(&mut self, placed: &Placed) -> Result<Tensor, Fault> {
        if placed.end() > self.size {
            self.size = self.file.metadata().map_err(unusable)?.len() as usize;
        }
        // A runner whose memory is corrupt may claim any length, so the file's own size bounds the allocation.
        let mut bytes = vec![0; placed.length.min(self.size)];
        self.file.read_exact_at(&mut bytes, placed.offset as u64).map_err(unusable)?;
        placed.tensor(bytes.into())
    }

    /// A tensor over the shared memory itself. It must be dropped before the server is answered.
    #[allow(unsafe_code)]
    pub fn borrow(&mut self, placed: &Placed) -> Result<Tensor, Fault> {
        if placed.length == 0 {
            return placed.tensor(Bytes::new());
        }
        if placed.end() > self.mapping.len() {
            // SAFETY: the file never shrinks, and the server writes to it only while this process waits for an order.
            self.mapping = Bytes::from_owner(unsafe { memmap2::Mmap::map(&self.file) }.map_err(unusable)?);
        }
        placed.tensor(self.mapping.slice(placed.offset..placed.end()))
    }
}

impl From<OwnedFd> for Buffer {
    fn from(file: OwnedFd) -> Self {
        Self { file: file.into(), mapping: Bytes::new(), size: 0 }
    }
}

impl AsFd for Buffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A file in memory with no name. It takes no room in `/dev/shm`, which is small in containers.
#[cfg(target_os = "linux")]
pub fn memory_file() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("jitney", rustix::fs::MemfdFlags::CLOEXEC)?)
}

#[cfg(not(target_os = "linux"))]
pub fn memory_file() -> io::Result<OwnedFd> {
    Ok(tempfile::tempfile()?.into())
}

fn unusable(error: io::Error) -> Fault {
    Fault::other(format_args!("its shared memory cannot be used: {error}"))
}
