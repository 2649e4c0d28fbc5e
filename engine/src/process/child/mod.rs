//! The children's side: the loops of the fork server and of a model's process.

mod external;
mod family;
mod runner;
mod system;

use std::{
    fs::{self, File},
    io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use family::Family;

use super::wire::{Channel, Order, Received, RunnerSettings};
use crate::{Device, Fault, Session};

/// A sealed program, as its process finds it.
pub struct Files {
    pub program: File,
    /// The folder of the other files that it needs.
    pub weights: Option<PathBuf>,
    /// A folder of its own, which lasts as long as the program does. There is none if the disk cannot be written.
    pub scratch: Option<PathBuf>,
    /// The bytes of the program and its other files.
    pub size: u64,
}

/// A program, within its own process.
pub trait Host {
    /// Does as much of opening a session as its runners can share. It must leave no thread running.
    fn prepare(&mut self, device: Device, threads: usize) -> Result<Prepared, Fault>;
}

/// Finishes opening a session, in a new runner. It is told how many runners came before that one.
pub type Prepared = Box<dyn Fn(u32) -> Result<Arc<dyn Session>, Fault>>;

/// The fork server's main loop, whose socket is standard input. When the server has gone, it removes `folder`.
pub fn serve<H: Host>(folder: Option<&Path>, host: impl Fn(Files) -> H) -> io::Result<()> {
    system::become_fork_server();
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    // The socket must close when this process ends, so its children must not inherit it as their input.
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;

    let mut models = Family::of_groups(socket.into());
    while let Some(Received { message, files }) = models.next_order() {
        match message {
            Order::StartModel { weights, scratch, size, memory } => {
                let Some([socket, program]) = models.all_of(files) else { continue };
                let (weights, scratch) = (weights.map(Into::into), scratch.map(Into::into));
                let files = Files { program: program.into(), weights, scratch, size };
                models.fork(c"jitney-model", || serve_model(socket, host(files), memory));
            }
            Order::StartExternal(line) => {
                let Some(files) = models.all_of(files) else { continue };
                models.fork(c"jitney-model", || external::become_program(line, files));
            }
            _ => break,
        }
    }
    drop(models);
    system::end_orphans();
    folder.map_or(Ok(()), fs::remove_dir_all)
}

/// `memory` is the most that opening the program may allocate. Folding its constants can run any operator.
fn serve_model(socket: OwnedFd, mut host: impl Host, memory: u64) {
    system::limit_allocations(Some(memory));
    let mut runners = Family::of_single_processes(Channel::from(socket));
    let mut sessions: Vec<((Device, usize), Prepared)> = Vec::new();
    while let Some(Received { message, files }) = runners.next_order() {
        let Order::StartRunner(settings @ RunnerSettings { device, threads, .. }) = message else { break };
        let Some([socket, buffer]) = runners.all_of(files) else { continue };
        if sessions.iter().all(|(kind, _)| *kind != (device, threads)) {
            match host.prepare(device, threads) {
                Ok(prepared) => sessions.push(((device, threads), prepared)),
                Err(fault) => {
                    runners.refuse(fault);
                    continue;
                }
            }
            system::return_free_memory();
        }
        let (_, prepared) =
            sessions.iter().find(|(kind, _)| *kind == (device, threads)).expect("it is prepared");
        runners.fork(c"jitney-runner", || runner::serve(socket.into(), buffer.into(), prepared, settings));
    }
}
