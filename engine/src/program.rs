//! A model before it is opened.

use std::sync::Arc;

use crate::{Analysis, Axis, Device, Fault, InputShape, Reading, Rewrite, Session, SizeEffect};

/// A model's bytes or code. It is sealed at load, so it gives the same answers whatever is on disk later.
pub trait Program: Send + Sync {
    /// `threads` counts the one that calls [`Session::run`]. A fault's message is a sentence with a remedy.
    fn open(&self, device: Device, threads: usize) -> Result<Arc<dyn Session>, Fault>;

    /// The bytes of its weights, of which each session has a copy.
    fn size(&self) -> u64;

    /// Whether a session can have more threads than the first one that was opened.
    fn can_add_threads(&self) -> bool {
        true
    }

    /// What its structure says about rows, if it has one to read. Each of the inputs comes with its batch axis.
    fn analyse(&self, _batched_inputs: &[(&str, usize)]) -> Option<Analysis> {
        None
    }

    /// Where its structure lets the size of this axis change values. `None` if it shows no such place.
    fn size_effect(&self, _axis: Axis, _inputs: &[InputShape]) -> Option<SizeEffect> {
        None
    }

    /// Equivalent programs that may be faster, in the order in which to try them. A variant has variants of its own.
    fn variants(&self) -> Vec<Variant> {
        Vec::new()
    }

    /// A variant with one more optional input, after all the others. A run that sets it to true computes only what
    /// the `reading` needs: its outputs may end after the first token, and the others may hold anything.
    fn with_shortcut(&self, _reading: &Reading) -> Option<Arc<dyn Program>> {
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

/// An offer, which the loader proves and races before it uses it.
pub struct Variant {
    pub rewrite: Rewrite,
    /// Gives `None` if the rewrite finds nothing to change. It may copy the weights, so it waits until it is asked.
    pub build: Box<dyn FnOnce() -> Option<Arc<dyn Program>>>,
}
