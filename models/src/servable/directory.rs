//! How one model calls another.

use std::sync::{Arc, Weak};

use jitney_config::Version;

use super::{
    call::{CallError, Callee},
    waits::Waits,
};

/// Finds the models that serve at this moment, as a request would. The default one finds none.
#[derive(Clone, Default)]
pub struct Directory {
    finder: Option<Weak<dyn Finder>>,
    pub(super) waits: Arc<Waits>,
}

/// What holds the serving models.
pub trait Finder: Send + Sync {
    /// With no `version`, it gives the one that a request which names none would get.
    fn find(&self, name: &str, version: Option<&Version>) -> Result<Arc<dyn Callee>, CallError>;
}

impl Directory {
    /// The finder holds the models, and they hold this, so this does not keep the finder alive.
    pub fn new(finder: &Arc<impl Finder + 'static>) -> Self {
        Self { finder: Some(Arc::downgrade(finder) as _), waits: Arc::default() }
    }

    pub fn find(&self, name: &str, version: Option<&Version>) -> Result<Arc<dyn Callee>, CallError> {
        let finder = self.finder.as_ref().and_then(Weak::upgrade);
        finder.ok_or(jitney_batcher::Error::Closed)?.find(name, version)
    }
}
