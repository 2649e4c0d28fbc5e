//! A model that is loaded: what handlers call, and what its pool's workers run.

mod call;
mod directory;
mod model;
mod peers;
mod pipeline;
mod placement;
mod public_signature;
mod queued;
mod waits;
mod worker;

pub use call::{Answer, Budget, Call, CallError, Callee, Inputs, Meter, Reply, Servable, StepTiming};
pub use directory::{Directory, Finder};
pub use model::Model;
pub(crate) use model::{Joined, Kind, Loaded};
pub(crate) use peers::PeersOf;
pub use pipeline::{Pipeline, StepSummary};
pub(crate) use pipeline::{Plan, StepModel, describe as describe_step};
pub use placement::{Placement, usable_cores};
pub(crate) use public_signature::PublicSignature;
pub use queued::Queued;
pub(crate) use worker::{Sessions, WorkerFunction};
