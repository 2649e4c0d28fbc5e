use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{BoxError, Error, Layout, Settings, Tag, Tensor, catching};
use smallvec::SmallVec;

/// A priority. A lower level is more urgent.
pub(crate) type Level = u8;
pub(crate) const DEFAULT_LEVEL: Level = 5;
pub(crate) const LEAST_URGENT: Level = 9;

/// Stands for a padded axis in a lane's key. No real dimension is this large.
const ANY_LENGTH: usize = usize::MAX;

/// One caller's inputs. Their first axis counts rows. A scalar has none, so it is captured: passed whole,
/// and batched only with requests that hold the same value.
#[derive(Debug, Clone)]
pub struct Request {
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) captured: Option<Vec<Tensor>>,
    pub(crate) alone_as_rows: Option<usize>,
    pub(crate) may_pad: bool,
    pub(crate) deadline: Option<Instant>,
    pub(crate) level: Level,
    pub(crate) is_follow_up: bool,
    pub(crate) mapping: Option<Mapping>,
    pub(crate) tag: Option<Tag>,
}

#[derive(Clone)]
pub(crate) struct Mapping(Arc<MapOutputs>);

type MapOutputs = dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>, BoxError> + Send + Sync;

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// One caller's outputs, with the batch size and the timings.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply {
    /// Views of the batch's outputs. Holding one keeps the whole batch's memory.
    pub outputs: Vec<Tensor>,
    /// The rows, without padding, of the largest batch that the request ran in.
    pub batch_size: usize,
    /// Time spent waiting for a batch and a worker.
    pub queue_time: Duration,
    /// Time spent in running batches.
    pub compute_time: Duration,
}

/// Everything that requests must have in common to share a batch. Requests that run alone use the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct LaneKey {
    /// For each input: its datatype, its rank and its inner dimensions.
    layout: SmallVec<[usize; 12]>,
    scalars: Vec<Tensor>,
    captured: Option<Vec<Tensor>>,
}

impl Request {
    pub fn new(inputs: Vec<Tensor>) -> Self {
        Self {
            inputs,
            captured: None,
            alone_as_rows: None,
            may_pad: true,
            deadline: None,
            level: DEFAULT_LEVEL,
            is_follow_up: false,
            mapping: None,
            tag: None,
        }
    }

    /// At `deadline` the caller gets [`Error::Expired`], and rows that have not started never run. If the queue expects
    /// to miss it, the caller gets [`Error::WouldBeLate`] at once.
    pub fn with_deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// From 1, the most urgent, to 9. A larger number counts as 9, and 0 as the default, which is 5.
    pub fn with_priority(self, priority: u64) -> Self {
        Self { level: level_of(priority, self.is_follow_up), ..self }
    }

    /// Marks a request that carries on work which another queue has done, so that refusing it would waste that work.
    /// Its priority is one more urgent, and an overloaded queue still admits it, unless it would miss its deadline.
    /// So ask for this queue's [outlook](crate::Queue::outlook) before that work begins.
    pub fn follow_up(self) -> Self {
        Self { level: level_of(self.level.into(), !self.is_follow_up), is_follow_up: true, ..self }
    }

    /// Replaces the queue's [captured inputs](crate::QueueBuilder::captured_inputs) for this request.
    /// Requests with different values never share a batch.
    pub fn with_captured(self, captured: Vec<Tensor>) -> Self {
        Self { captured: Some(captured), ..self }
    }

    /// Makes the request run whole, unpadded and with no other. Its inputs need not agree on their rows, and its
    /// outputs may have any shape. It counts as `rows` rows. Only a `max_batch_size` that was set limits that.
    pub fn alone(self, rows: usize) -> Self {
        Self { alone_as_rows: Some(rows), ..self }
    }

    /// Lets the request share a batch only with others of the same length.
    pub fn unpadded(self) -> Self {
        Self { may_pad: false, ..self }
    }

    /// Has the worker pass the request's own outputs through `map`, so that a summary need not keep its whole batch
    /// in memory. If the request is split, each piece is mapped by itself.
    pub fn map_outputs(
        self,
        map: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { mapping: Some(Mapping(Arc::new(map))), ..self }
    }

    /// Puts `tag` in the [report](crate::BatchReport::tags) of each batch that the request runs in.
    pub fn with_tag(self, tag: Tag) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub(crate) fn apply_mapping(&self, outputs: Vec<Tensor>) -> Result<Vec<Tensor>, Error> {
        match &self.mapping {
            Some(Mapping(map)) => catching(|| map(outputs).map_err(|error| Error::Function(error.into()))),
            None => Ok(outputs),
        }
    }

    /// Makes the request run alone if `merge_requests` is off.
    pub(crate) fn alone_unless_merging(self, settings: &Settings) -> Self {
        if settings.merge_requests || self.alone_as_rows.is_some() {
            return self;
        }
        let rows = self.inputs.iter().find_map(Tensor::rows).unwrap_or(1);
        self.alone(rows)
    }

    /// The number of rows, on which the inputs must agree.
    pub(crate) fn rows(&self) -> Result<usize, Error> {
        let mut counts = self.inputs.iter().enumerate().filter_map(|(at, input)| Some((at, input.rows()?)));
        let (first, rows) = counts.next().ok_or(Error::NoRows)?;
        match counts.find(|&(_, other_rows)| other_rows != rows) {
            Some((other, other_rows)) => {
                Err(Error::RowsDisagree { inputs: [first, other], rows: [rows, other_rows] })
            }
            None => Ok(rows),
        }
    }

    /// With a `padded` layout, the key leaves out the length, so that different lengths share a lane.
    pub(crate) fn lane(&self, padded: Option<&Layout>) -> LaneKey {
        let mut key = LaneKey { captured: self.captured.clone(), ..LaneKey::default() };
        for (at, input) in self.inputs.iter().enumerate() {
            key.layout.extend([input.datatype() as usize, input.shape().len()]);
            match input.shape() {
                [] => key.scalars.push(input.clone()),
                [_rows, inner @ ..] => {
                    let is_padded = |axis| padded.is_some_and(|layout| layout.is_length_axis(at, axis));
                    let dims =
                        (1..).zip(inner).map(|(axis, &dim)| if is_padded(axis) { ANY_LENGTH } else { dim });
                    key.layout.extend(dims);
                }
            }
        }
        key
    }
}

pub(crate) fn level_of(priority: u64, is_follow_up: bool) -> Level {
    let level = if priority == 0 { DEFAULT_LEVEL } else { priority.min(LEAST_URGENT.into()) as Level };
    (level - Level::from(is_follow_up)).max(1)
}

impl From<Vec<Tensor>> for Request {
    fn from(inputs: Vec<Tensor>) -> Self {
        Self::new(inputs)
    }
}
