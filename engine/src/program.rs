//! A model before it is opened.

use std::{collections::BTreeSet, sync::Arc};

use crate::{Device, Fault, Session};

/// A model's bytes or code. It is sealed at load, so it gives the same answers whatever is on disk later.
pub trait Program: Send + Sync {
    /// `threads` counts the one that calls [`Session::run`]. A fault's message is a sentence with a remedy.
    fn open(&self, device: Device, threads: usize) -> Result<Arc<dyn Session>, Fault>;

    /// The bytes of its weights, of which each session has a copy.
    fn size(&self) -> u64;

    /// What its structure says about rows, if it has one to read. Each of the inputs comes with its batch axis.
    fn analyse(&self, _batched_inputs: &[(&str, usize)]) -> Option<Analysis> {
        None
    }

    /// Words that it knows. A text model gives one answer to all unknown words, which would show the probe nothing.
    fn vocabulary(&self) -> Vec<String> {
        Vec::new()
    }

    /// A variant that takes any number of rows in these inputs, whose first axis is fixed at `rows`. Only the probe
    /// can tell whether it is still the same model.
    fn with_free_batch_axis(&self, _inputs: &[&str], _rows: usize) -> Option<Arc<dyn Program>> {
        None
    }
}

/// What a program's structure shows about callers' rows. The default shows nothing, and leaves all to the probe.
#[derive(Debug, Clone, Default)]
pub struct Analysis {
    /// Why callers must not share a run, to follow "because".
    pub hazard: Option<String>,
    /// The outputs that the values in callers' rows do not reach.
    pub constant_outputs: BTreeSet<String>,
    /// Whether the rows pass only through operators that are known to keep them apart.
    pub is_row_wise: bool,
}
