//! Which rewrites a model runs with, what they gained, and why others were left out.

use std::fmt;

use jitney_engine::{Fault, Precision};

/// A clause that follows "because".
pub(super) type Reason = String;

#[derive(Debug, Clone, Default)]
pub struct Rewrites {
    /// The rewrites that suited the model's graph, and `int8` if it was asked for.
    pub tried: Vec<Outcome>,
    /// Why none was tried, if there is more to say than that none suited.
    pub(super) skipped: Option<Reason>,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    pub name: &'static str,
    pub precision: Precision,
    /// Whether its answers passed the comparison with the original's.
    pub is_proved: bool,
    /// How far its answers were from the exact ones, if it is not exact.
    pub difference: Option<Difference>,
    /// An error says why it is not used, in a clause that follows "because".
    pub result: Result<Gain, String>,
}

/// How many times as fast a variant was as the program that it replaced.
#[derive(Debug, Clone, Copy)]
pub struct Gain {
    pub batch: f64,
    pub lone_caller: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct Difference {
    /// That of the output that differs most.
    pub cosine: f64,
    /// As a fraction of the output's largest value.
    pub largest_error: f64,
}

impl Rewrites {
    pub(crate) fn skipped(reason: &str) -> Self {
        Self { tried: Vec::new(), skipped: Some(reason.into()) }
    }

    /// Sentences that follow the model's name. There is at least one.
    pub fn sentences(&self) -> Vec<String> {
        let none = self.tried.is_empty().then_some("no rewrite suits its graph");
        let reason = self.skipped.as_deref().or(none);
        let skipped = reason.map(|reason| format!("is not rewritten, because {reason}."));
        skipped.into_iter().chain(self.tried.iter().map(Outcome::to_string)).collect()
    }
}

impl Outcome {
    pub(super) fn left_out(name: &'static str, precision: Precision, reason: &str) -> Self {
        Self { name, precision, is_proved: false, difference: None, result: Err(reason.into()) }
    }
}

/// The runtime's messages may have several lines, and a reason is part of one sentence.
pub(super) fn one_line(fault: &Fault) -> String {
    Vec::from_iter(fault.message.split_whitespace()).join(" ")
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name;
        match (&self.result, self.precision) {
            (Ok(Gain { batch, lone_caller }), _) => write!(
                f,
                "uses the `{name}` rewrite, which measured {batch:.2}× as fast on a batch and {lone_caller:.2}× for \
                 a lone caller"
            )?,
            (Err(reason), Precision::Exact) => {
                write!(f, "goes without the `{name}` rewrite, because {reason}")?
            }
            (Err(reason), Precision::Int8) => {
                write!(f, "stays exact although `precision` is int8, because {reason}")?
            }
        }
        if let Some(Difference { cosine, largest_error }) = self.difference {
            let percent = 100.0 * largest_error;
            write!(
                f,
                "; on test inputs, int8 had a cosine of {cosine:.4} with the exact answers, and an error of up to \
                 {percent:.1}% of the largest value"
            )?;
        }
        f.write_str(".")
    }
}
