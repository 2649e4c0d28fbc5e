//! Runs the probe's rows, alone and in batches.

use jitney_engine::{Analysis, Fault};
use jitney_tensor::{Signature, Tensor};

use super::verdict::Reason;
use crate::binding::{Binding, layout::Axes};

/// Every input of one request. Those that have rows have one, and are rows first.
pub(super) type Row = Vec<Tensor>;

/// A model, with a guess at where its inputs have their rows.
pub(super) struct Runner<'a> {
    pub axes: &'a Axes,
    pub binding: &'a Binding,
}

/// What later runs are compared with.
pub(super) struct Baseline {
    pub output_axes: Axes,
    /// Ordinary rows that the model accepts, each with its outputs when it runs alone, rows first.
    pub answers: Vec<(Row, Vec<Tensor>)>,
}

impl Runner<'_> {
    pub fn signature(&self) -> &Signature {
        self.binding.signature()
    }

    /// Runs `rows` as one batch. The outputs are as the model gives them.
    pub fn run<'r>(&self, rows: impl IntoIterator<Item = &'r Row>) -> Result<Vec<Tensor>, Fault> {
        let rows: Vec<_> = rows.into_iter().collect();
        let join = |(at, input): (usize, &Tensor)| match self.axes.0[at] {
            Some(_) => input.join(rows[1..].iter().map(|row| &row[at]), 0),
            None => Ok(input.clone()),
        };
        let mut inputs: Vec<_> = rows[0].iter().enumerate().map(join).collect::<Result<_, _>>()?;
        self.axes.to_declared(&mut inputs)?;
        self.binding.call(&inputs)
    }

    /// Finds each output's batch axis: the one that grows from 1 to 2 with a second row.
    pub fn baseline(&self, rows: Vec<Row>, analysis: &Analysis) -> Result<Baseline, Reason> {
        let mut answers: Vec<_> =
            rows.into_iter().filter_map(|row| self.run([&row]).ok().map(|it| (row, it))).collect();
        let [(first, alone), (second, _), ..] = &answers[..] else {
            return Err("it accepted too few of the probe's inputs to compare".into());
        };
        let pair =
            self.run([first, second]).map_err(|error| format!("it fails on two rows at once ({error})"))?;

        let batch_axis = |(at, name): (usize, &str)| {
            let (one, two) = (alone[at].shape(), pair[at].shape());
            let mut changed = (0..one.len()).filter(|&axis| one.get(axis) != two.get(axis));
            match (changed.next(), changed.next()) {
                _ if answers.iter().any(|(_, outputs)| outputs[at].shape() != one) => {
                    Err(format!("the size of output `{name}` depends on the data"))
                }
                (Some(axis), None) if one.len() == two.len() && (one[axis], two[axis]) == (1, 2) => {
                    Ok(Some(axis))
                }
                _ if one == two && analysis.constant_outputs.contains(name) => Ok(None),
                _ if one == two => Err(format!("output `{name}` depends on the rows but has no batch axis")),
                _ => Err(format!(
                    "output `{name}` has no batch axis: it is {one:?} for one row and {two:?} for two"
                )),
            }
        };
        let names = self.signature().outputs.iter().map(|spec| spec.name.as_str());
        let output_axes = Axes(names.enumerate().map(batch_axis).collect::<Result<_, _>>()?);
        for (_, outputs) in &mut answers {
            output_axes.to_rows_first(outputs).map_err(|error| error.to_string())?;
        }
        Ok(Baseline { output_axes, answers })
    }

    /// Runs `rows` as one batch, and cuts the outputs into each row's own.
    pub fn answers_in_batch(&self, rows: &[&Row], output_axes: &Axes) -> Result<Vec<Vec<Tensor>>, Reason> {
        let count = rows.len();
        let outputs = self.run(rows.iter().copied());
        self.cut(
            outputs.map_err(|error| format!("it fails on {count} rows that it accepts alone ({error})"))?,
            count,
            output_axes,
        )
    }

    /// Cuts the outputs of `count` rows into each row's own.
    pub fn cut(
        &self,
        mut outputs: Vec<Tensor>,
        count: usize,
        axes: &Axes,
    ) -> Result<Vec<Vec<Tensor>>, Reason> {
        let lacks_rows =
            |at: &usize| axes.0[*at].is_some_and(|axis| outputs[*at].shape().get(axis) != Some(&count));
        if let Some(at) = (0..outputs.len()).find(lacks_rows) {
            return Err(format!(
                "output `{}` is {:?} for {count} rows",
                self.signature().outputs[at].name,
                outputs[at].shape()
            ));
        }
        axes.to_rows_first(&mut outputs).map_err(|error| error.to_string())?;
        let take = |(output, axis): (&mut Tensor, &Option<usize>)| match axis {
            Some(_) => output.take_rows(1).expect("its rows were counted"),
            None => output.clone(),
        };
        Ok((0..count).map(|_| outputs.iter_mut().zip(&axes.0).map(take).collect()).collect())
    }
}
