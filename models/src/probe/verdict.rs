//! Whether a model's callers share runs, and why.

/// A clause that follows "because".
pub(super) type Reason = String;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub merge_requests: Decision,
    /// `None` unless requests are merged and can differ in length.
    pub pad_variable_length_inputs: Option<Decision>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub yes: bool,
    /// To follow "because".
    pub reason: String,
}

impl Decision {
    /// What `setting` says, or else what the probe found, which comes with its reason either way.
    pub(super) fn new(setting: &str, forced: Option<bool>, probe: Result<Reason, Reason>) -> Self {
        let (yes, reason) = match (forced, probe) {
            (None, Ok(reason)) => (true, reason),
            (None, Err(reason)) => (false, reason),
            (Some(true), Err(reason)) => (true, format!("`{setting}` is true, although {reason}")),
            (Some(yes), _) => (yes, format!("`{setting}` is {yes}")),
        };
        // The runtime's messages may have several lines, and a verdict is one sentence.
        Self { yes, reason: reason.split_whitespace().collect::<Vec<_>>().join(" ") }
    }
}

impl Verdict {
    pub fn merges(&self) -> bool {
        self.merge_requests.yes
    }

    pub fn pads(&self) -> bool {
        self.pad_variable_length_inputs.as_ref().is_some_and(|decision| decision.yes)
    }
}
