//! How the catalog's owner learns what it does.

use jitney_batcher::{Observer, Pool};
use jitney_config::QueueConfig;

use super::state::Catalog;
use crate::LoadError;

/// Is told what the catalog does.
pub trait CatalogObserver {
    type Observer: Observer;

    fn for_queue(&mut self, pool: &Pool, queue: &QueueConfig) -> Self::Observer;

    fn load_ended(&mut self, _queue: &QueueConfig, _result: Result<(), &LoadError>) {}

    /// A model's folder or `config.pbtxt` has a new mistake, so no load was tried.
    fn found_broken(&mut self, _name: &str) {}

    /// The models, their labels or their statuses have changed.
    fn changed(&mut self, _catalog: &Catalog) {}
}
