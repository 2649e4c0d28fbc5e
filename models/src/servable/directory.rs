//! How one model calls another.

use std::sync::{Arc, Weak};

use jitney_config::Version;
use jitney_protocol::oip::View;
use jitney_tensor::Signature;

use super::{
    call::{Answer, Call, CallError, Servable},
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

/// One version of a model. It stays loaded while it is held, so hold it for one call only.
pub trait Callee: Send + Sync {
    fn version(&self) -> i64;

    /// A reply has its outputs in this order.
    fn signature(&self) -> &Signature;

    /// Its tensors as Triton shows them.
    fn view(&self) -> &View;

    /// Whether a `config.pbtxt` lists the output at this position.
    fn lists(&self, output: usize) -> bool;

    /// For asking whether it has room. Calls go through [`call`](Self::call), which counts them.
    fn servable(&self) -> &dyn Servable;

    /// The call is made when the answer is first polled, which any thread may do. It counts in the model's metrics.
    fn call(self: Arc<Self>, call: Call) -> Answer<'static>;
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
