//! Runs a batch function before its queue opens, on batches that are made from one example.

use std::time::Duration;

use crate::cost::{CostCurve, LENGTHS, SizeBounds, undisturbed};
use crate::policy::QueuePolicy;
use crate::types::{BatchFunction, Error, Layout, Request, Tensor, TensorError, catching};

pub(crate) struct Calibration<'a> {
    pub example: Request,
    pub layout: &'a Layout,
    pub captured: &'a [Tensor],
}

impl Calibration<'_> {
    /// Returns `None` if the function fails on the example.
    pub fn measure(
        &self,
        function: &mut dyn BatchFunction,
        bounds: SizeBounds,
        given_batch_size: Option<usize>,
    ) -> Option<CostCurve> {
        if let Some(rows) = self.example.alone_as_rows {
            let rows = u32::try_from(rows.max(1)).ok()?;
            let run = |_, _| Some(self.time(function, self.example.inputs.clone())? / rows);
            return CostCurve::measure(bounds, 1, 0, run);
        }
        let row_bytes: usize =
            self.batch(1, self.length()).ok()?.iter().map(|input| input.bytes().len()).sum();
        let max_rows = (bounds.bytes / row_bytes.max(1))
            .clamp(2, bounds.rows)
            .min(given_batch_size.unwrap_or(usize::MAX));
        CostCurve::measure(bounds, max_rows, self.length(), |rows, length| self.run(function, rows, length))
    }

    /// The longest of the [`LENGTHS`] that the function accepts.
    pub fn longest(&self, function: &mut dyn BatchFunction) -> Option<usize> {
        let mut lengths = LENGTHS.into_iter().rev().filter(|&length| self.layout.may_pad_to(length));
        lengths.find(|&length| self.length() > 0 && self.run(function, 1, length).is_some())
    }

    /// Runs each shape on each function, largest first so that memory is allocated once. A failure is ignored
    /// here, and will be reported to any caller that needs that shape.
    pub fn warm_up(
        &self,
        functions: &mut [Box<dyn BatchFunction>],
        config: &QueuePolicy,
        mut progress: impl FnMut(usize, usize),
    ) {
        let own_length = [self.length()];
        let lengths = if config.length_buckets.is_empty() { &own_length[..] } else { &config.length_buckets };
        let shapes = lengths.iter().flat_map(|&length| {
            let sizes = config.settings.allowed_batch_sizes.iter();
            sizes.filter(move |&&rows| rows <= config.rows_at_length(length)).map(move |&rows| (rows, length))
        });
        let mut shapes: Vec<_> = shapes.collect();
        shapes.sort_by_key(|&(rows, length)| std::cmp::Reverse(rows * length.max(1)));
        progress(0, shapes.len());
        for (done, &(rows, length)) in (1..).zip(&shapes) {
            for function in &mut *functions {
                self.run(&mut **function, rows, length);
            }
            progress(done, shapes.len());
        }
    }

    fn length(&self) -> usize {
        self.layout.length(&self.example.inputs).0
    }

    fn run(&self, function: &mut dyn BatchFunction, rows: usize, length: usize) -> Option<Duration> {
        self.time(function, self.batch(rows, length).ok()?)
    }

    fn time(&self, function: &mut dyn BatchFunction, inputs: Vec<Tensor>) -> Option<Duration> {
        let inputs = [&inputs, self.example.captured.as_deref().unwrap_or(self.captured)].concat();
        let is_alone = self.example.alone_as_rows.is_some();
        let mut run = || if is_alone { function.run_alone(&inputs, false) } else { function.run(&inputs) };
        let (result, time) =
            undisturbed(|| catching(|| run().map_err(|error| Error::Function(error.into()))));
        result.ok().map(|_| time)
    }

    fn batch(&self, rows: usize, length: usize) -> Result<Vec<Tensor>, TensorError> {
        let resized = |(at, input): (usize, &Tensor)| {
            let Some(_) = input.rows() else { return Ok(input.clone()) };
            let row = input.clone().take_rows(1)?;
            let row = if length == self.length() { row } else { self.layout.resize(at, &row, length)? };
            row.join([].iter(), rows - 1)
        };
        self.example.inputs.iter().enumerate().map(resized).collect()
    }
}
