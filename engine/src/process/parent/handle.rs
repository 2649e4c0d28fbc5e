//! The server's hold on one child process.

use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Fault,
    process::wire::{Channel, Ending, Order},
};

/// While the server waits for a child, it looks at the time, the callers and the memory this often.
pub(super) const TICK: Duration = Duration::from_millis(20);
/// Forking and reaping take milliseconds, so a process that takes this long over them is frozen.
pub(super) const FORK_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping it ends the process.
pub(super) struct Process {
    pub id: i32,
    /// `None` once a call has gone unanswered, since a late reply would be taken for the next call's.
    channel: Mutex<Option<Channel>>,
    parent: Parent,
    ending: OnceLock<Ending>,
}

enum Parent {
    Server(Mutex<Child>),
    Forked(Arc<Process>),
}

/// Why a call gave no result.
pub(super) enum Stop<T> {
    Failed(Fault),
    /// The process has gone.
    Lost,
    /// The server stopped waiting.
    Abandoned(T),
}

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (channel, socket) = Channel::pair(TICK)?;
        // In a group of its own, it gets no signal from the terminal.
        let child = command.stdin(socket).stdout(Stdio::null()).process_group(0).spawn()?;
        Ok(Self::new(child.id() as i32, channel, Parent::Server(Mutex::new(child))))
    }

    fn new(id: i32, channel: Channel, parent: Parent) -> Self {
        Self { id, channel: Mutex::new(Some(channel)), parent, ending: OnceLock::new() }
    }

    /// Has this process start a child, which gets `files`.
    pub fn fork(
        self: &Arc<Self>,
        order: &Order,
        files: &[BorrowedFd<'_>],
        timeout: Duration,
    ) -> Result<Self, Stop<()>> {
        let (channel, socket) = Channel::pair(TICK).map_err(cannot_start)?;
        let id = self.call(Some(order), &[&[socket.as_fd()], files].concat(), within(timeout))?;
        Ok(Self::new(id, channel, Parent::Forked(self.clone())))
    }

    /// Sends the order, if there is one, and waits for a reply. At each [`TICK`], `watch` may give a reason to stop.
    pub fn call<Reply: DeserializeOwned, Reason>(
        &self,
        order: Option<&impl Serialize>,
        files: &[BorrowedFd<'_>],
        mut watch: impl FnMut() -> Option<Reason>,
    ) -> Result<Reply, Stop<Reason>> {
        let mut slot = self.channel.lock();
        let mut channel = slot.take().ok_or(Stop::Lost)?;
        order.map_or(Ok(()), |order| channel.send(order, files)).map_err(|_| Stop::Lost)?;
        loop {
            if let Some(reply) = channel.receive::<Result<Reply, Fault>>().map_err(|_| Stop::Lost)? {
                *slot = Some(channel);
                return reply.message.map_err(Stop::Failed);
            } else if let Some(reason) = watch() {
                return Err(Stop::Abandoned(reason));
            }
        }
    }

    /// Kills the process if it still runs, and says how it ended.
    pub fn end(&self) -> Ending {
        *self.ending.get_or_init(|| match &self.parent {
            Parent::Forked(parent) => {
                let ending = parent.call(Some(&Order::End(self.id)), &[], within(FORK_TIMEOUT));
                ending.unwrap_or_else(|_| {
                    // A parent that is frozen cannot end its child, but its own end does.
                    parent.end();
                    Ending::Unknown
                })
            }
            Parent::Server(child) => {
                let mut child = child.lock();
                let _ = child.kill().and_then(|()| child.wait());
                Ending::Unknown
            }
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// A `watch` for [`Process::call`] that gives up after this long.
pub(super) fn within(timeout: Duration) -> impl FnMut() -> Option<()> {
    let mut started = None;
    // Time spent behind another thread's call does not count.
    move || (started.get_or_insert_with(Instant::now).elapsed() >= timeout).then_some(())
}

pub(super) fn cannot_start<T>(error: io::Error) -> Stop<T> {
    Stop::Failed(Fault::cannot_start(&error))
}

pub(super) fn crashed_while_opening(ending: Ending) -> Fault {
    Fault::other(format_args!(
        "its process ended with {ending} while opening it; check that there is memory for it, and see the log"
    ))
}
