//! The scheduling heuristics. A test switches them off one at a time, to measure what each earns.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Heuristic {
    WaitForCallers,
    DivideAmongWorkers,
    GroupByLength,
    IdleCores,
    LiveForecast,
    IdleCoresForecast,
    StallCap,
    LearntMargin,
    NextBatchWithoutMargin,
    PrioritySlowdown,
    OtherQueues,
}

#[cfg(test)]
thread_local!(pub(crate) static SWITCHED_OFF: std::cell::Cell<Option<Heuristic>> = Default::default());

impl Heuristic {
    /// This is always true outside tests.
    pub fn is_on(self) -> bool {
        #[cfg(test)]
        return SWITCHED_OFF.get() != Some(self);
        #[cfg(not(test))]
        true
    }
}
