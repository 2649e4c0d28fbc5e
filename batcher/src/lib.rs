//! Dynamic batching for any function over tensors, after TensorFlow's `BatchFunction`.
//!
//! Callers [`submit`](Queue::submit) a few rows each. A [`Pool`]'s workers join waiting rows into batches,
//! run the queue's [`BatchFunction`], and hand each caller its own rows back.
//!
//! ```
//! use jitney_batcher::{BoxError, Pool, Tensor};
//!
//! fn double(inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
//!     let doubled = inputs[0].values::<f32>()?.iter().map(|x| 2.0 * x).collect();
//!     Ok(vec![Tensor::new(inputs[0].shape(), doubled)?])
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let pool = Pool::new("default", 2)?;
//! let queue = pool.add_queue("double").build(|_worker| Ok(double))?;
//!
//! let reply = queue.submit(vec![Tensor::new(&[1, 2], vec![3.0f32, 4.0])?]).await?;
//! assert_eq!(*reply.outputs[0].values::<f32>()?, [6.0, 8.0]);
//! # Ok(())
//! # }
//! ```
//!
//! # Promises
//! - Every admitted request is answered exactly once, even through errors, panics and shutdown.
//! - A caller gets its own rows, in order. Every output's first axis is checked before it is cut.
//! - A request that fails the batch function fails alone: its batch is halved and run again without it.
//! - A request that cannot be admitted is refused at once. Nothing here blocks an async thread, except
//!   dropping a [`Pool`].
//! - A caller is answered when its deadline falls due, even while every worker is busy.
//! - An idle pool uses no CPU, and replies can be awaited on any executor.

// Each folder uses only the folders before it: `types`, `cost`, `policy`, `runtime`.
mod cost;
mod policy;
mod runtime;
mod types;

pub use cost::{CostCurve, CostPoint};
pub use jitney_tensor::{DataType, Element, Strings, Tensor, TensorError, UnknownDataType, bf16, f16};
pub use policy::{Limits, WorkerTime};
pub use runtime::{Backlog, Pool, Queue, QueueBuilder, ReplyFuture};
pub use types::{
    BatchFunction, BatchReport, BoxError, Error, Interrupter, Observer, OutOfMemory, Outlook, PaddingPolicy,
    Reason, Reply, Request, Settings, SettingsError, SetupError, Tag, TimeLimit,
};
