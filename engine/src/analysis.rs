//! What a program's structure says about rows and lengths.

use std::collections::BTreeSet;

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

/// An axis that grows when callers share a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Batch,
    Length,
}

/// One input of the runs that callers will share.
#[derive(Debug, Clone)]
pub struct InputShape {
    pub name: String,
    pub dims: Vec<Extent>,
    /// What its padding holds, if it is padded with a number.
    pub pad_value: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Rows,
    /// It is padded.
    Length,
    /// Callers choose it, and it is the same within a batch. The probe used this size.
    Free(usize),
    Fixed(usize),
}

/// An axis's size reaches the outputs' values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SizeEffect {
    /// It has no effect up to this size.
    pub limit: usize,
    /// To follow "because".
    pub reason: String,
}
