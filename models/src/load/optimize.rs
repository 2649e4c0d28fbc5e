//! The step of a load that replaces a model's program with a faster one, if there is one.

use std::time::{Duration, Instant};

use jitney_batcher::CostCurve;
use jitney_tensor::Signature;

use super::{calibrate::gains_from_idle_cores, error::LoadError, loader::Loader};
use crate::{
    binding::{Caller, Shortcut, given_inputs},
    probe::Probed,
    rewrite::{Rewriter, Rewrites},
    tasks::TaskModel,
};

/// Rewriting may take as long as the load before it, and this much more.
const EXTRA_TIME: Duration = Duration::from_secs(2);

impl Loader<'_> {
    /// `spent` is the time that the load has taken, of which opening the first session took `open_time`.
    pub(super) fn optimize(
        &self,
        probed: &mut Probed,
        task: &TaskModel,
        open_time: Duration,
        spent: Duration,
    ) -> Result<Rewrites, LoadError> {
        let config = self.config;
        if !config.optimize {
            return Ok(Rewrites::skipped("`optimize` is false"));
        } else if config.source.python_file().is_some() {
            return Ok(Rewrites::skipped("it is Python code"));
        }
        let rewriter = Rewriter {
            precision: config.precision,
            shortcut: task.shortcut().or_else(|| self.listed_outputs(probed.binding.signature())),
            pad_values: &given_inputs::pad_values(probed.binding.signature(), config.pad_values.as_ref())?,
            batch_size: config.settings.given_batch_size().unwrap_or(CostCurve::most_rows(false)),
            threads: self.placement.intra_op,
            lone_caller_threads: &|probed| {
                self.placement.for_lone_caller.filter(|_| gains_from_idle_cores(probed))
            },
            open_time,
            deadline: Instant::now() + spent + EXTRA_TIME,
        };
        let started = Instant::now();
        let rewrites = rewriter.run(probed);
        tracing::debug!(
            "rewriting {} took {:.1?}, after a load of {spent:.1?}",
            config.source,
            started.elapsed()
        );
        Ok(rewrites)
    }

    /// A request gets the outputs that a `config.pbtxt` leaves out only if it names them.
    fn listed_outputs(&self, signature: &Signature) -> Option<Shortcut> {
        let listed = self.config.declared.outputs.iter();
        let outputs: Vec<_> = listed.filter_map(|output| signature.output_index(&output.name).ok()).collect();
        (!outputs.is_empty()).then_some(Shortcut { caller: Caller::Listed, outputs, first_token_of: None })
    }
}
