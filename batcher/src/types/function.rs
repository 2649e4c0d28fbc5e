use super::{BoxError, Tensor};

/// Makes a run that is under way on another thread end early, with any result. It must not block.
pub type Interrupter = Box<dyn Fn() + Send + Sync>;

/// The function that runs a batch. Each worker has its own, so it may keep a session or buffers between batches.
///
/// Any `FnMut(&[Tensor]) -> Result<Vec<Tensor>, BoxError>` implements this trait.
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
    /// By default it calls `run`, or `run_on_idle_cores` if `on_idle_cores` is true.
    fn run_alone(&mut self, inputs: &[Tensor], on_idle_cores: bool) -> Result<Vec<Tensor>, BoxError> {
        if on_idle_cores { self.run_on_idle_cores(inputs) } else { self.run(inputs) }
    }

    /// Returns a way to stop a run early. This method is called once. The pool calls the interrupter about every 50 ms
    /// while a batch runs whose callers have all gone. A call may come just before or after the run, so each run must
    /// start by clearing any flag that the interrupter sets.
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
