//! What all the models of a server share: the fork server, the temporary folder and the pools' memory.

use std::{
    collections::BTreeMap,
    io,
    os::fd::BorrowedFd,
    path::Path,
    process::Command,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    folder::Folder,
    handle::{FORK_TIMEOUT, Process, Stop, cannot_start},
    limit::usable_memory,
    memory::{Limit, ModelMemory},
};
use crate::{Fault, process::wire::Order};

type MakeCommand = dyn Fn(Option<&Path>) -> io::Result<Command> + Send + Sync;
/// A pool's name and its `model_memory`, if it has one.
type MemoryKey = Option<(String, u64)>;

/// It starts nothing until a model needs it.
pub struct Supervisor {
    command: Box<MakeCommand>,
    fork_server: Mutex<Option<Arc<Process>>>,
    folder: OnceLock<Result<Folder, String>>,
    memories: Mutex<BTreeMap<MemoryKey, Weak<ModelMemory>>>,
}

impl Supervisor {
    /// `command` makes a process that calls [`serve`](crate::process::child::serve) with the given folder.
    pub fn new(command: impl Fn(Option<&Path>) -> io::Result<Command> + Send + Sync + 'static) -> Self {
        let (fork_server, folder, memories) = Default::default();
        Self { command: Box::new(command), fork_server, folder, memories }
    }

    /// The pools that are given no limit share one, so that together they fit the machine.
    pub(super) fn memory_of(&self, shared_name: &str, limit: Option<u64>) -> Arc<ModelMemory> {
        let mut memories = self.memories.lock();
        memories.retain(|_, memory| memory.strong_count() > 0);
        let known = memories.entry(limit.map(|limit| (shared_name.into(), limit))).or_default();
        known.upgrade().unwrap_or_else(|| {
            let limit = limit.map_or_else(|| Limit::ShareOf(usable_memory()), Limit::Given);
            let memory = Arc::new(ModelMemory::new(limit));
            *known = Arc::downgrade(&memory);
            memory
        })
    }

    /// What all runners hold, apart from weights.
    pub fn used_memory(&self) -> u64 {
        let memories: Vec<_> = self.memories.lock().values().filter_map(Weak::upgrade).collect();
        memories.iter().map(|memory| memory.used()).sum()
    }

    /// A folder that is removed when it is dropped, or else when the server ends, however that happens.
    pub fn temporary_folder(&self) -> io::Result<TempDir> {
        let folder = tempfile::tempdir_in(self.folder()?)?;
        // The fork server does the removing.
        self.fork_server()?;
        Ok(folder)
    }

    fn folder(&self) -> io::Result<&Path> {
        let folder = self.folder.get_or_init(|| Folder::new().map_err(|error| error.to_string()));
        folder.as_ref().map(Folder::path).map_err(|problem| io::Error::other(problem.clone()))
    }

    fn fork_server(&self) -> io::Result<Arc<Process>> {
        let mut slot = self.fork_server.lock();
        if slot.is_none() {
            *slot = Some(Arc::new(Process::spawn((self.command)(self.folder().ok())?)?));
        }
        Ok(slot.clone().expect("it was just started"))
    }

    /// A fork server that has gone is replaced.
    pub(super) fn start_model(&self, order: &Order, files: &[BorrowedFd<'_>]) -> Result<Process, Stop<()>> {
        for _ in 0..2 {
            let fork_server = self.fork_server().map_err(cannot_start)?;
            match fork_server.fork(order, files, FORK_TIMEOUT) {
                Err(Stop::Lost | Stop::Abandoned(())) => {
                    fork_server.end();
                    self.fork_server.lock().take_if(|current| Arc::ptr_eq(current, &fork_server));
                }
                started => return started,
            }
        }
        Err(Stop::Failed(Fault::other("the process that starts models ends at once; see the log")))
    }
}
