//! One item of a request, such as a text.

use jitney_batcher::BoxError;
use jitney_tensor::Tensor;

/// It is batched by its own length, apart from its request's other parts.
pub struct Part {
    pub(crate) inputs: Vec<(String, Tensor)>,
    /// Makes the answer's one row from the model's outputs. The worker calls it as soon as the batch has run, so that
    /// a long list does not hold every token's vector until its last text is done.
    pub(crate) finish: Box<Finish>,
    /// Whether `finish` may read more of the outputs than its task's shortcut gives.
    pub(crate) reads_everything: bool,
}

type Finish = dyn Fn(&[Tensor]) -> Result<Tensor, BoxError> + Send + Sync;

impl Part {
    pub(crate) fn new(
        inputs: Vec<(String, Tensor)>,
        finish: impl Fn(&[Tensor]) -> Result<Tensor, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { inputs, finish: Box::new(finish), reads_everything: false }
    }

    /// The memory that its inputs take.
    pub fn bytes(&self) -> usize {
        self.inputs.iter().map(|(_, input)| input.bytes().len()).sum()
    }
}
