//! A model that is loaded: what handlers call, and what its pool's workers run.

mod call;
mod model;
mod placement;
mod public_signature;
mod queued;
mod worker;

pub use call::{Answer, Call, CallError, Inputs, Meter, Servable};
pub(crate) use model::Loaded;
pub use model::Model;
pub use placement::{Placement, usable_cores};
pub(crate) use public_signature::PublicSignature;
pub(crate) use queued::Queued;
pub(crate) use worker::{Sessions, WorkerFunction};
