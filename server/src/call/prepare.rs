//! Prepares a request's items, such as texts or images, off the async threads.
//!
//! # Invariants
//! - Preparing takes at most two threads for each core. Large requests take turns on half of them, so that small
//!   ones never wait behind those.
//! - Nothing is queued until every item has passed, so a request is admitted whole or refused whole.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    base::failure::{Cause, Failure},
    state::{app::App, served::ServedModel},
};

/// Items go to a thread in chunks, which end at either of these.
pub const BYTES_PER_CHUNK: usize = 8 << 10;
const ITEMS_PER_CHUNK: usize = 32;

/// One request's way to the threads.
pub struct Preparer<'a> {
    threads: &'a Arc<Semaphore>,
    cores: usize,
    longest_wait: Duration,
}

impl<'a> Preparer<'a> {
    /// For a request of this many `items`, which have this many `bytes` in all.
    pub fn new(app: &'a App, served: &ServedModel, items: usize, bytes: usize) -> Self {
        let is_small = bytes <= BYTES_PER_CHUNK && items <= ITEMS_PER_CHUNK;
        Self {
            threads: if is_small { &app.preparing.for_small } else { &app.preparing.for_large },
            cores: app.preparing.cores,
            longest_wait: served.model.config().settings.request_timeout.unwrap_or(Duration::MAX),
        }
    }

    /// Limits the threads that this request takes at once. It keeps at least one.
    pub fn use_at_most(&mut self, threads: usize) {
        self.cores = self.cores.min(threads).max(1);
    }

    /// Runs `work` on a blocking thread, once one is free. Its error is the request's fault.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, String> + Send + 'static,
    ) -> Result<T, Failure> {
        let late =
            "`request_timeout` ran out before the inputs were prepared; allow more time or send less traffic";
        let thread = timeout(self.longest_wait, self.threads.clone().acquire_owned()).await;
        let thread = thread.map_err(|_| Failure::new(Cause::Expired, late))?;
        let result = tokio::task::spawn_blocking(move || {
            // The work goes on if its caller hangs up, so it holds the permit.
            let _thread = thread;
            work()
        });
        let panicked = |_| Failure::new(Cause::Internal, "preparing the inputs panicked; see the log");
        result.await.map_err(panicked)?.map_err(|problem| Failure::new(Cause::Invalid, problem))
    }

    /// Runs `prepare` on each item, on several threads, and hands the results to `take` in order. An error names its
    /// item by the `place` of its index, such as `inputs[3]`.
    pub async fn each<Item: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Item>,
        size: fn(&Item) -> usize,
        place: fn(usize) -> String,
        prepare: impl Fn(Item) -> Result<T, String> + Send + Sync + 'static,
        mut take: impl FnMut(T) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let prepare = Arc::new(prepare);
        let chunks = stream::iter(into_chunks(items, size)).map(|chunk| {
            let prepare = prepare.clone();
            let named = move |(index, item)| {
                prepare(item).map_err(|problem| format!("`{}`: {problem}", place(index)))
            };
            self.run(|| chunk.into_iter().map(named).collect::<Result<Vec<_>, _>>())
        });
        let mut chunks = chunks.buffered(self.cores);
        while let Some(chunk) = chunks.try_next().await? {
            chunk.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }
}

/// Each item comes with its index.
fn into_chunks<Item>(items: Vec<Item>, size: fn(&Item) -> usize) -> Vec<Vec<(usize, Item)>> {
    let (mut chunks, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for (index, item) in items.into_iter().enumerate() {
        bytes += size(&item);
        match chunks.last_mut() {
            Some(chunk) if bytes <= BYTES_PER_CHUNK && chunk.len() < ITEMS_PER_CHUNK => {
                chunk.push((index, item))
            }
            _ => {
                bytes = size(&item);
                chunks.push(vec![(index, item)]);
            }
        }
    }
    chunks
}
