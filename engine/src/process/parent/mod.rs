//! The server's side: starts the children, watches them, and replaces them.

mod external;
mod folder;
mod handle;
mod limit;
mod memory;
mod runner;
mod sealed;
mod session;
mod slots;
mod supervision;
mod supervisor;

pub use external::External;
pub use limit::usable_memory;
pub use memory::ModelMemory;
pub use sealed::SealedProgram;
pub use supervision::Supervision;
pub use supervisor::Supervisor;
