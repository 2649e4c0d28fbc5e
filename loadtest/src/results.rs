//! What a load test found: the `--json` file, and the only source of every report.
//!
//! # Invariants
//! - `results.schema.json` describes these types.
//! - A file that an earlier release wrote still opens. A new field needs a default, and a field that goes or
//!   changes its meaning needs a new `VERSION` and a conversion.

use std::{fmt, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    base::{error::Error, files, text},
    client::{Outcome, Protocol},
};

pub const FORMAT: &str = "jitney-loadtest";
pub const VERSION: u32 = 1;
const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub format: String,
    pub version: u32,
    pub jitney_version: String,
    pub label: String,
    pub started_at: String,
    pub url: String,
    pub protocol: Protocol,
    pub inputs: String,
    pub seed: u64,
    pub warmup_seconds: f64,
    pub timeout_seconds: f64,
    pub verified: bool,
    pub interrupted: bool,
    /// `None` in a file from a release that did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    pub warnings: Vec<String>,
    pub capacity: Option<Capacity>,
    pub runs: Vec<Run>,
}

/// How the test ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    /// Whether the test ran to its end with no violation.
    pub passed: bool,
    pub exit_code: u8,
    /// Why the server did not pass, in words.
    pub violations: Vec<String>,
}

/// What a sweep looked for, and found.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub latency_target_seconds: f64,
    pub max_error_rate: f64,
    /// The highest rate that passed.
    pub rate: Option<f64>,
    /// The next rate above it that did not.
    pub failing_rate: Option<f64>,
}

/// One load level.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub load: Load,
    pub duration_seconds: f64,
    pub requests: Counts,
    pub offered_per_second: f64,
    pub goodput_per_second: f64,
    pub rows_per_second: f64,
    pub error_rate: f64,
    pub latency_seconds: Option<Percentiles>,
    pub queue_seconds: Option<Percentiles>,
    pub compute_seconds: Option<Percentiles>,
    pub batch_size: Option<BatchSizes>,
    pub errors: Vec<ErrorCount>,
    pub models: Vec<ModelShare>,
    pub timeline: Vec<Slice>,
    pub generator: Generator,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "loop", rename_all = "snake_case")]
pub enum Load {
    Closed { concurrency: usize },
    Open { rate: f64, arrivals: Arrivals },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrivals {
    /// At random, like independent callers
    #[default]
    Poisson,
    /// Evenly
    Uniform,
    /// 16 at once, at random times
    Bursty,
}

/// `sent` is the sum of the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub sent: u64,
    pub ok: u64,
    pub refused: u64,
    pub timed_out: u64,
    pub failed: u64,
    pub wrong: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// The sizes of the batches that replies came from. A batch counts once for each of its replies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BatchSizes {
    pub mean: f64,
    pub counts: Vec<BatchCount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchCount {
    pub rows: u64,
    pub replies: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorCount {
    pub outcome: Outcome,
    pub cause: String,
    pub count: u64,
    pub first_message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelShare {
    pub name: String,
    pub requests: Counts,
    pub latency_seconds: Option<Percentiles>,
}

/// The requests that were due in one interval of a run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub start_seconds: f64,
    pub requests: Counts,
    pub latency_seconds: Option<Percentiles>,
}

/// How busy and how late the load generator itself was.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Generator {
    pub cpu_seconds_per_request: f64,
    /// The share of its threads' time that they were busy.
    pub utilization: f64,
    /// How late requests left, apart from those that waited for a connection.
    pub send_lag_seconds: Option<Percentiles>,
    pub waited_for_connection: u64,
}

impl Results {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::from_json(&files::read(path, MAX_FILE_BYTES)?)
            .map_err(|cause| Error::Read { path: path.into(), cause: text::printable(cause) })
    }

    fn from_json(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            format: String,
            version: u32,
        }
        const NOT_RESULTS: &str = "it is not a file that `jitney loadtest --json` wrote";
        let (json, ..) = encoding_rs::UTF_8.decode(bytes);
        match serde_json::from_str(&json).map_err(|error| format!("{NOT_RESULTS}: {error}"))? {
            Header { format, .. } if format != FORMAT => Err(NOT_RESULTS.into()),
            Header { version, .. } if version > VERSION => Err(format!(
                "it has version {version}, and this release reads up to {VERSION}; upgrade Jitney"
            )),
            Header { .. } => serde_json::from_str(&json).map_err(|error| error.to_string()),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("results have only string keys") + "\n"
    }
}

impl Counts {
    /// Counts a request. `None` is a good answer.
    pub fn add(&mut self, outcome: Option<Outcome>) {
        self.sent += 1;
        *match outcome {
            None => &mut self.ok,
            Some(Outcome::Refused) => &mut self.refused,
            Some(Outcome::TimedOut) => &mut self.timed_out,
            Some(Outcome::Failed) => &mut self.failed,
            Some(Outcome::Wrong) => &mut self.wrong,
        } += 1;
    }

    pub fn merge(&mut self, other: Self) {
        self.sent += other.sent;
        self.ok += other.ok;
        self.refused += other.refused;
        self.timed_out += other.timed_out;
        self.failed += other.failed;
        self.wrong += other.wrong;
    }

    pub fn errors(self) -> u64 {
        self.sent.saturating_sub(self.ok)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Closed { concurrency: 1 } => f.write_str("1 caller"),
            Self::Closed { concurrency } => write!(f, "{} callers", text::count(concurrency as u64)),
            Self::Open { rate, arrivals } => {
                let spacing = match arrivals {
                    Arrivals::Poisson => "",
                    Arrivals::Uniform => " uniform",
                    Arrivals::Bursty => " bursty",
                };
                write!(f, "{}/s{spacing}", text::round_number(rate))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Written by the first release, and shortened. They must always open, so never regenerate them.
    const CLOSED_LOOP: &str = include_str!("../tests/fixtures/v1-closed-loop.json");
    const SWEEP: &str = include_str!("../tests/fixtures/v1-sweep.json");

    #[test]
    fn version_1_opens_and_loses_nothing() {
        let tree = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
        for stored in [CLOSED_LOOP, SWEEP] {
            assert_eq!(tree(&Results::from_json(stored.as_bytes()).unwrap().to_json()), tree(stored));
        }
    }

    #[test]
    fn a_later_release_may_add_fields_but_a_later_version_is_refused() {
        let with = |fields| Results::from_json(SWEEP.replace(r#""version": 1"#, fields).as_bytes());
        assert!(with(r#""version": 1, "novelty": []"#).is_ok());
        assert!(with(r#""version": 2"#).unwrap_err().contains("upgrade Jitney"));
    }
}
