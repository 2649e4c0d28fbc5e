//! A socket between two processes that take turns. Each message is a line of JSON, and may carry open files.

use std::{
    io::{self, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use rustix::{
    io::Errno,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
};
use serde::{Serialize, de::DeserializeOwned};

const LONGEST_MESSAGE: usize = 16 << 20;
const ROOM_FOR_FILES: usize = rustix::cmsg_space!(ScmRights(4));
/// A child reads an order as it is written, so only one that has been stopped makes a write wait this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Channel {
    socket: UnixStream,
    line: Vec<u8>,
    files: Vec<OwnedFd>,
}

pub struct Received<T> {
    pub message: T,
    pub files: Vec<OwnedFd>,
}

impl Channel {
    /// Returns the server's end, whose [`receive`](Self::receive) waits for at most `patience`, and the child's.
    pub fn pair(patience: Duration) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(patience))?;
        ours.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok((OwnedFd::from(ours).into(), theirs.into()))
    }

    pub fn send(&mut self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut sent = 0;
        if !files.is_empty() {
            let mut room = [MaybeUninit::uninit(); ROOM_FOR_FILES];
            let mut attached = SendAncillaryBuffer::new(&mut room);
            assert!(
                attached.push(SendAncillaryMessage::ScmRights(files)),
                "a message has at most four files"
            );
            let send = || sendmsg(&self.socket, &[IoSlice::new(&line)], &mut attached, SendFlags::empty());
            sent = rustix::io::retry_on_intr(send)?;
        }
        self.socket.write_all(&line[sent..])
    }

    /// Returns `None` if no whole message has come yet, and an error once the other process has gone.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<Received<T>>> {
        while self.line.last() != Some(&b'\n') {
            let (mut chunk, mut room) = ([0; 2048], [MaybeUninit::uninit(); ROOM_FOR_FILES]);
            let mut attached = RecvAncillaryBuffer::new(&mut room);
            let into = &mut [IoSliceMut::new(&mut chunk)];
            let length = match recvmsg(self.socket.as_fd(), into, &mut attached, RecvFlags::empty()) {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                received => received?.bytes,
            };
            if length == 0 || self.line.len() > LONGEST_MESSAGE {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.line.extend_from_slice(&chunk[..length]);
            for attachment in attached.drain() {
                if let RecvAncillaryMessage::ScmRights(files) = attachment {
                    self.files.extend(files);
                }
            }
        }
        let message = serde_json::from_slice(&self.line);
        self.line.clear();
        Ok(Some(Received { message: message?, files: std::mem::take(&mut self.files) }))
    }

    /// Waits for as long as it takes. Returns `None` once the other process has gone.
    pub fn next<T: DeserializeOwned>(&mut self) -> Option<Received<T>> {
        loop {
            if let Some(received) = self.receive().ok()? {
                return Some(received);
            }
        }
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self { socket: socket.into(), line: Vec::new(), files: Vec::new() }
    }
}
