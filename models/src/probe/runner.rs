//! Decides whether callers may share a run of a model, by reading its graph and by running it.
//!
//! # Invariants
//! - It fails closed: whatever it cannot show to be safe is a doubt, and a doubt means that requests run alone.
//! - It makes a fixed sequence of runs from fixed seeds, so a verdict never depends on a clock.
//! - An input that the model refuses is left out of the evidence. It never fails the load.

mod compare;
mod independence;
mod padding;
mod rows;

use jitney_tensor::{Signature, Tensor};
pub(crate) use padding::probe_padding;
pub(crate) use rows::{Row, RowMaker};

use crate::{RunError, function::Function, graph::Flow, layout::Axes};

/// Why callers should not share a run, to follow "because".
pub(crate) type Doubt = String;

/// A model, with a guess at where its inputs have their rows.
pub(crate) struct Subject<'a> {
    pub axes: &'a Axes,
    pub function: &'a Function,
}

/// What runs of one and two rows show.
pub(crate) struct Survey {
    pub output_axes: Axes,
    /// Ordinary rows that the model accepts, each with its outputs when it runs alone, rows first.
    pub answers: Vec<(Row, Vec<Tensor>)>,
}

impl Subject<'_> {
    pub fn signature(&self) -> &Signature {
        self.function.signature()
    }

    /// Runs `rows` as one batch. The outputs are as the model gives them.
    pub fn run_rows<'r>(&self, rows: impl IntoIterator<Item = &'r Row>) -> Result<Vec<Tensor>, RunError> {
        let rows: Vec<_> = rows.into_iter().collect();
        let join = |(at, input): (usize, &Tensor)| match self.axes.0[at] {
            Some(_) => input.join(rows[1..].iter().map(|row| &row[at]), 0),
            None => Ok(input.clone()),
        };
        let mut inputs: Vec<_> = rows[0].iter().enumerate().map(join).collect::<Result<_, _>>()?;
        self.axes.to_declared(&mut inputs)?;
        self.function.call(&inputs)
    }

    /// Finds each output's batch axis: the one that grows from 1 to 2 with a second row.
    pub fn survey(&self, rows: Vec<Row>, flow: &Flow) -> Result<Survey, Doubt> {
        let mut answers: Vec<_> =
            rows.into_iter().filter_map(|row| self.run_rows([&row]).ok().map(|it| (row, it))).collect();
        let [(first, alone), (second, _), ..] = &answers[..] else {
            return Err("it accepted too few of the probe's inputs to compare".into());
        };
        let pair = self
            .run_rows([first, second])
            .map_err(|error| format!("it fails on two rows at once ({error})"))?;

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
                _ if one == two && !flow.depends_on_rows(name) => Ok(None),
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
        Ok(Survey { output_axes, answers })
    }

    /// Runs `rows` as one batch, and cuts the outputs into each row's own.
    fn answers_in_batch(&self, rows: &[&Row], output_axes: &Axes) -> Result<Vec<Vec<Tensor>>, Doubt> {
        let count = rows.len();
        let outputs = self.run_rows(rows.iter().copied());
        self.cut(
            outputs.map_err(|error| format!("it fails on {count} rows that it accepts alone ({error})"))?,
            count,
            output_axes,
        )
    }

    fn cut(&self, mut outputs: Vec<Tensor>, count: usize, axes: &Axes) -> Result<Vec<Vec<Tensor>>, Doubt> {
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
