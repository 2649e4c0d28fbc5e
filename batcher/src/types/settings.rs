//! A queue's settings, and the checks on them.

use std::time::Duration;

const DEFAULT_BATCH_SIZE: usize = 32;
const DEFAULT_CAPACITY_ROWS: usize = 8192;
const MIN_DEFAULT_BATCHES: usize = 10;
/// These two limits keep arithmetic on rows and on instants from overflowing.
const MAX_ROWS: usize = 1 << 24;
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// How a queue forms batches. The names are TensorFlow's, all sizes count rows, and `None` leaves the choice
/// to the batcher.
///
/// ```
/// let mut settings = jitney_batcher::Settings::default();
/// settings.max_batch_size = Some(64);
/// assert!(settings.validate().is_ok());
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Most rows in a batch. By default, the largest size that another setting gives. Otherwise it is
    /// [measured](crate::QueueBuilder::measure_with), or else 32.
    pub max_batch_size: Option<usize>,
    /// How long a batch that is not full waits, from its first task's arrival. By default it waits only
    /// when more rows are expected soon enough to be worth the wait.
    pub batch_timeout: Option<Duration>,
    /// The queue holds this many times the execution size. By default 8,192 rows, and at least 10 batches.
    pub max_enqueued_batches: Option<usize>,
    /// Whether a request that overflows a batch is split. On by default.
    pub enable_large_batch_splitting: bool,
    /// With splitting, the most rows that run at once. By default the last allowed size, or else
    /// `max_batch_size`.
    pub max_execution_batch_size: Option<usize>,
    /// Batches are padded to one of these increasing sizes with copies of their first row.
    pub allowed_batch_sizes: Vec<usize>,
    pub batch_padding_policy: PaddingPolicy,
    /// Whether requests of different lengths share batches. They are grouped by length, padded to the longest in
    /// their batch, and trimmed back. Off by default. See [`variable_length_input`](crate::QueueBuilder::variable_length_input).
    pub pad_variable_length_inputs: bool,
    /// Most rows times padded length in a batch. A longer row runs by itself. By default it is
    /// measured along with the batch size, or else 4,096 when padding.
    pub max_batch_tokens: Option<usize>,
    /// On by default. If off, every request runs [alone](crate::Request::alone).
    pub merge_requests: bool,
    /// The longest that a request may go without any of its rows finishing. A request that is expected to exceed this
    /// is refused at once.
    pub request_timeout: Option<Duration>,
    /// A request that is expected to take longer is refused at once. With a measured curve, it also limits batch size.
    pub latency_target: Option<Duration>,
}

/// What to do with a batch that is not full, and falls between two allowed sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingPolicy {
    /// Pad it to the larger size.
    #[default]
    PadUp,
    /// Run the smaller size if whole tasks add up to it, and leave the rest waiting. Otherwise pad up.
    BatchDown,
}

/// A setting that is out of range, or contradicts another.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{setting}` {problem}")]
#[non_exhaustive]
pub struct SettingsError {
    /// The setting to change.
    pub setting: &'static str,
    pub problem: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_batch_size: None,
            batch_timeout: None,
            max_enqueued_batches: None,
            enable_large_batch_splitting: true,
            max_execution_batch_size: None,
            allowed_batch_sizes: Vec::new(),
            batch_padding_policy: PaddingPolicy::PadUp,
            pad_variable_length_inputs: false,
            max_batch_tokens: None,
            merge_requests: true,
            request_timeout: None,
            latency_target: None,
        }
    }
}

impl Settings {
    /// The most rows in a batch when no cost curve is measured. See [`Queue::limits`](crate::Queue::limits).
    #[doc(hidden)]
    pub fn execution_batch_size(&self) -> usize {
        self.given_batch_size().unwrap_or(DEFAULT_BATCH_SIZE)
    }

    /// The execution size, if any setting gives one.
    #[doc(hidden)]
    pub fn given_batch_size(&self) -> Option<usize> {
        self.max_execution_batch_size.or(self.allowed_batch_sizes.last().copied()).or(self.max_batch_size)
    }

    /// The most rows that may wait for batches of this `size`.
    pub(crate) fn capacity_for(&self, size: usize) -> usize {
        let default = || DEFAULT_CAPACITY_ROWS.div_ceil(size.max(1)).max(MIN_DEFAULT_BATCHES);
        // TensorFlow reads 0 as 1 where it accepts it.
        self.max_enqueued_batches.unwrap_or_else(default).max(1).saturating_mul(size)
    }

    /// Finds a setting that is out of range or contradicts another.
    pub fn validate(&self) -> Result<(), SettingsError> {
        let refuse = |setting, problem: String| Err(SettingsError { setting, problem });
        let allowed = &self.allowed_batch_sizes;
        let splitting = self.enable_large_batch_splitting;

        let sizes = (self.max_batch_size.iter().map(|&size| ("max_batch_size", size)))
            .chain(self.max_execution_batch_size.map(|size| ("max_execution_batch_size", size)))
            .chain(allowed.iter().map(|&size| ("allowed_batch_sizes", size)));
        for (setting, size) in sizes {
            if !(1..=MAX_ROWS).contains(&size) {
                return refuse(setting, format!("must be from 1 to {MAX_ROWS}, but got {size}"));
            }
            if let Some(max) = self.max_batch_size.filter(|&max| size > max) {
                let problem = format!("has {size}, above `max_batch_size` ({max}); lower it or raise that");
                return refuse(setting, problem);
            }
        }
        if !allowed.is_sorted_by(|a, b| a < b) {
            return refuse(
                "allowed_batch_sizes",
                format!("must be strictly increasing, but got {allowed:?}"),
            );
        }

        let execution = self.execution_batch_size();
        if !allowed.is_empty() && !allowed.contains(&execution) {
            let problem = format!("must be one of `allowed_batch_sizes` {allowed:?}, but got {execution}");
            return refuse("max_execution_batch_size", problem);
        }
        let largest = self.max_batch_size.unwrap_or(execution);
        if !splitting && execution != largest {
            let setting = match self.max_execution_batch_size {
                Some(_) => "max_execution_batch_size",
                None => "allowed_batch_sizes",
            };
            let problem = format!(
                "stops at {execution} rows, below `max_batch_size` ({largest}); \
                 make them equal or turn on `enable_large_batch_splitting`"
            );
            return refuse(setting, problem);
        }
        if splitting && self.max_enqueued_batches == Some(0) {
            return refuse("max_enqueued_batches", "must be at least 1".into());
        }
        if self.batch_timeout > Some(MAX_TIMEOUT) {
            let problem = format!("must be at most {} (a day)", MAX_TIMEOUT.as_micros());
            return refuse("batch_timeout_micros", problem);
        }
        if self.max_batch_tokens == Some(0) {
            return refuse("max_batch_tokens", "must be at least 1".into());
        }
        for (setting, limit) in
            [("request_timeout", self.request_timeout), ("latency_target", self.latency_target)]
        {
            let Some(limit) = limit else { continue };
            if limit.is_zero() || limit > 2 * MAX_TIMEOUT {
                return refuse(setting, format!("must be above 0 and at most two days, but got {limit:?}"));
            }
            if self.batch_timeout.is_some_and(|timeout| timeout >= limit) {
                let problem = format!(
                    "is {limit:?}, so no batch could wait out `batch_timeout_micros`; raise it or lower that"
                );
                return refuse(setting, problem);
            }
        }
        Ok(())
    }
}
