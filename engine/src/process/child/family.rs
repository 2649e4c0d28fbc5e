//! A process that forks on the server's orders, and its children.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    os::fd::OwnedFd,
    panic::{AssertUnwindSafe, catch_unwind},
};

use rustix::{
    io::retry_on_intr,
    process::{self, Pid, Signal, WaitOptions},
};

use super::system;
use crate::{
    Fault,
    process::wire::{Channel, Ending, Order, Received},
};

/// Dropping it ends the children.
pub(super) struct Family {
    /// A child closes it.
    channel: Option<Channel>,
    children: BTreeSet<i32>,
    /// Whether each child leads a process group, so that its own children can be ended with it.
    has_groups: bool,
}

impl Family {
    pub fn of_groups(channel: Channel) -> Self {
        Self { channel: Some(channel), children: BTreeSet::new(), has_groups: true }
    }

    pub fn of_single_processes(channel: Channel) -> Self {
        Self { channel: Some(channel), children: BTreeSet::new(), has_groups: false }
    }

    /// Ends children as it is told to, until an order comes to start one. Returns `None` once the server has gone.
    pub fn next_order(&mut self) -> Option<Received<Order>> {
        loop {
            match self.channel.as_mut()?.next()? {
                Received { message: Order::End(child), .. } => {
                    let ending = self.end(child);
                    self.reply(Ok(ending));
                }
                order => return Some(order),
            }
        }
    }

    /// The kernel drops the files that a process has no room for. The order is then refused.
    pub fn all_of<const N: usize>(&mut self, files: Vec<OwnedFd>) -> Option<[OwnedFd; N]> {
        files.try_into().map_err(|_| self.refuse(Fault::other("its process has too many open files"))).ok()
    }

    /// Runs `life` in a new child, and tells the server that child's id.
    pub fn fork(&mut self, name: &CStr, life: impl FnOnce()) {
        match system::fork(name) {
            Ok(Some(child)) => {
                drop(life);
                if self.has_groups {
                    // Both sides do this, since either may run first.
                    let _ = process::setpgid(Some(child), Some(child));
                }
                self.children.insert(child.as_raw_pid());
                self.reply(Ok(child.as_raw_pid()));
            }
            Ok(None) => {
                self.channel = None;
                if self.has_groups {
                    let _ = process::setpgid(None, None);
                }
                // A panic must not unwind into the parent's loop, which would end the parent's other children.
                system::exit(catch_unwind(AssertUnwindSafe(life)).map_or(101, |()| 0));
            }
            Err(error) => self.refuse(Fault::cannot_start(&error)),
        }
    }

    pub fn refuse(&mut self, fault: Fault) {
        self.reply::<()>(Err(fault));
    }

    fn reply<T: serde::Serialize>(&mut self, reply: Result<T, Fault>) {
        // If the server has gone, the next read says so.
        let _ = self.channel.as_mut().map(|channel| channel.send(&reply, &[]));
    }

    fn end(&mut self, child: i32) -> Ending {
        let Some(child) = self.children.take(&child).and_then(Pid::from_raw) else { return Ending::Unknown };
        // A child that has already ended keeps the status that it ended with.
        let _ = process::kill_process(child, Signal::KILL);
        if self.has_groups {
            let _ = process::kill_process_group(child, Signal::KILL);
        }
        let status = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty())).ok().flatten();
        // The child's own children have passed to this process.
        while self.has_groups && retry_on_intr(|| process::waitpgid(child, WaitOptions::empty())).is_ok() {}
        let ending = status.and_then(|(_, status)| {
            status.terminating_signal().map(Ending::Signal).or(status.exit_status().map(Ending::Code))
        });
        ending.unwrap_or(Ending::Unknown)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        while let Some(&child) = self.children.first() {
            self.end(child);
        }
    }
}
