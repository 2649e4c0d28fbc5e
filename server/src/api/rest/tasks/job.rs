//! What a task route is, what its handler is given, and what that gives back.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use jitney_models::{Inputs, Model};
use jitney_protocol::{Error, envelope::BodyKind};
use jitney_tensor::Tensor;

use crate::{
    api::rest::{route::Operation, upload::decode_json},
    base::{failure::Failure, memory::Lease, outcome::Protocol},
    state::{app::App, served::ServedModel},
};

pub struct TaskRoute {
    pub path: &'static str,
    /// Whether a model can serve it. The handler is given no other.
    pub suits: fn(&Model) -> bool,
    pub handler: Handler,
    /// `None` for another spelling of a route. It takes POST unless this has no request.
    pub operation: Option<Operation>,
}

#[derive(Clone, Copy)]
pub enum Handler {
    /// It runs the model. Its requests are counted under this protocol, or else under that of the model's task.
    Infer(Option<Protocol>, for<'a> fn(Job<'a>) -> BoxFuture<'a, Result<Prepared<'a>, Failure>>),
    /// It gives its JSON with no run, so it is not counted.
    Describe(for<'a> fn(Job<'a>) -> BoxFuture<'a, Result<Described, Failure>>),
}

/// A request whose model has been chosen.
pub struct Job<'a> {
    pub app: &'a App,
    pub served: &'a ServedModel,
    pub body: Bytes,
    pub kind: BodyKind,
    /// It counts the body so far.
    pub lease: Lease,
}

/// A request that is ready for its model.
pub struct Prepared<'a> {
    pub inputs: Inputs,
    pub lease: Lease,
    pub encode: Box<Encode<'a>>,
}

/// Makes the reply's JSON from the model's outputs.
type Encode<'a> = dyn FnOnce(Vec<Tensor>) -> Result<Vec<u8>, Error> + Send + 'a;

pub struct Described {
    pub json: Vec<u8>,
    pub lease: Lease,
}

impl Job<'_> {
    /// Decodes the body and frees it. `decode` also takes the most items that a list may have.
    pub fn decode<T>(&mut self, decode: impl FnOnce(&[u8], usize) -> Result<T, Error>) -> Result<T, Failure> {
        let (body, most) = (std::mem::take(&mut self.body), self.app.config.limits.max_texts);
        let decoded = decode_json(self.app, body.len(), &mut self.lease, |_| decode(&body, most))?;
        // Twice the body's size is enough for what was decoded: token ids, or texts that are copied for the reply.
        self.lease.set(2 * body.len());
        Ok(decoded)
    }
}
