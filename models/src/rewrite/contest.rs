//! The races that a variant must pass: a batch, a short request, and a lone caller's.

use std::time::Duration;

use jitney_tensor::Tensor;

use super::{
    budget::{Budget, timed},
    inputs::{InputMaker, Row},
    race::{Finish, Goal, race},
    report::{Reason, one_line},
};
use crate::binding::Binding;

/// The batch doubles until a run takes this long. Calibration stops at about the same size, and a longer run would
/// leave time for fewer rounds.
const LONG_RUN: Duration = Duration::from_millis(20);

pub(super) struct Contest<'a> {
    pub maker: &'a InputMaker,
    pub budget: Budget,
    /// The most rows that will run at once.
    pub most_rows: usize,
    /// Whether the runs take a shortcut where there is one.
    pub takes_shortcut: bool,
}

impl Contest<'_> {
    /// A batch like those of a busy server, of rows that the `incumbent` accepts. Also gives their length.
    pub fn full_batch(&self, incumbent: &Binding) -> Result<(Vec<Tensor>, Option<usize>), Reason> {
        let accepts = |length| self.rows(1, length).is_ok_and(|row| incumbent.call(&row).is_ok());
        let length = self.maker.usual_length().filter(|&length| accepts(Some(length)));
        let mut rows = self.most_rows.min(2);
        loop {
            let batch = self.rows(rows, length)?;
            let (result, time) = timed(|| self.call(incumbent, &batch));
            if result.is_err() {
                return Ok((self.rows(1, length)?, length));
            } else if time >= LONG_RUN || 2 * rows > self.most_rows {
                return Ok((batch, length));
            }
            rows *= 2;
        }
    }

    pub fn rows(&self, count: usize, length: Option<usize>) -> Result<Vec<Tensor>, Reason> {
        let rows: Vec<_> = (0..count as u64).map(|seed| Row::ordinary(seed, length)).collect();
        self.maker.batch(&rows).map_err(|error| error.to_string())
    }

    /// `sides` are the incumbent and the variant.
    pub fn race(&self, goal: Goal, sides: [&Binding; 2], inputs: &[Tensor]) -> Result<Finish, Reason> {
        race(goal, self.budget, |side| self.call(sides[side], inputs))
    }

    /// An error says that the variant is slower `when` it runs these inputs.
    pub fn check_pace(&self, sides: [&Binding; 2], inputs: &[Tensor], when: &str) -> Result<f64, Reason> {
        match self.race(Goal::NoSlower, sides, inputs)? {
            Finish { has_met_goal: true, gain } => Ok(gain),
            Finish { gain, .. } => Err(format!("it is slower {when} on this machine ({gain:.2}×)")),
        }
    }

    fn call(&self, binding: &Binding, inputs: &[Tensor]) -> Result<(), Reason> {
        let result = if self.takes_shortcut { binding.call_shortcut(inputs) } else { binding.call(inputs) };
        result.map(drop).map_err(|fault| format!("a timed run failed ({})", one_line(&fault)))
    }
}
