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
//! - Every admitted request is answered exactly once: through errors, panics and shutdown.
//! - A caller gets its own rows, in order. Every output's first axis is checked before it is cut.
//! - A request that fails the batch function fails alone: its batch is halved and run again without it.
//! - A request that cannot be admitted is refused at once. Nothing here blocks an async thread, except
//!   dropping a [`Pool`].
//! - A caller is answered when its deadline falls due, even while every worker is busy.
//! - An idle pool uses no CPU, and replies can be awaited on any executor.

#[path = "runtime/builder.rs"]
mod builder;
#[path = "cost/curve.rs"]
mod cost;
#[path = "runtime/driver.rs"]
mod driver;
#[path = "types/error.rs"]
mod error;
#[path = "types/function.rs"]
mod function;
#[path = "runtime/handle.rs"]
mod handle;
#[path = "types/task.rs"]
mod job;
#[path = "types/layout.rs"]
mod layout;
#[path = "types/observer.rs"]
mod observer;
mod policy;
#[path = "runtime/pool.rs"]
mod pool;
#[path = "runtime/calibrate.rs"]
mod rehearsal;
#[path = "types/request.rs"]
mod request;
#[path = "runtime/running.rs"]
mod riders;
#[path = "runtime/execute.rs"]
mod run;
#[path = "types/settings.rs"]
mod settings;
#[path = "cost/stopwatch.rs"]
mod stopwatch;
#[path = "types/ticket.rs"]
mod ticket;

pub use builder::QueueBuilder;
pub use cost::{CostCurve, CostPoint};
pub use error::{BoxError, Error, OutOfMemory, SetupError, TimeLimit};
pub use function::{BatchFunction, Interrupter};
pub use handle::{Backlog, Queue, ReplyFuture};
pub use jitney_tensor::{DataType, Element, Strings, Tensor, TensorError, UnknownDataType, bf16, f16};
pub use observer::{BatchReport, Observer, Reason};
pub use policy::Limits;
pub use pool::Pool;
pub use request::{Reply, Request};
pub use settings::{PaddingPolicy, Settings, SettingsError};
