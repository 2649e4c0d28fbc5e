use crate::{BoxError, Tensor};

/// Makes a run that is under way on another thread end early, with any result. It must not block.
pub type Interrupter = Box<dyn Fn() + Send + Sync>;

/// What runs a batch. Each worker has its own, so it may keep a session or buffers between batches.
///
/// Any `FnMut(&[Tensor]) -> Result<Vec<Tensor>, BoxError>` is one.
pub trait BatchFunction: Send + 'static {
    /// Runs one batch. `inputs` holds the requests' inputs, joined along the first axis, and then the
    /// captured inputs. Each output must have a row for every input row, padding included.
    ///
    /// After an error or a panic, the same value runs each half of the batch, and so on down to single requests.
    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError>;

    /// Runs a batch when the pool has nothing else to do, so it may use several cores. It is called only if the
    /// queue was built with [`use_idle_cores`](crate::QueueBuilder::use_idle_cores).
    fn run_on_idle_cores(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self.run(inputs)
    }

    /// Runs one request that is [alone](crate::Request::alone), whose tensors need not have the form of a batch's.
    /// By default it runs as a batch does, and `on_idle_cores` says in which of the two ways.
    fn run_alone(&mut self, inputs: &[Tensor], on_idle_cores: bool) -> Result<Vec<Tensor>, BoxError> {
        if on_idle_cores { self.run_on_idle_cores(inputs) } else { self.run(inputs) }
    }

    /// Asked for once. The pool calls it about every 50 ms while a batch runs whose callers have all gone, perhaps
    /// just before or after the run itself. So each run must start by clearing what it sets.
    fn interrupter(&self) -> Option<Interrupter> {
        None
    }
}

impl<F> BatchFunction for F
where
    F: FnMut(&[Tensor]) -> Result<Vec<Tensor>, BoxError> + Send + 'static,
{
    fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>, BoxError> {
        self(inputs)
    }
}
