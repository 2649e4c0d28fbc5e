//! Operators that pick, cut or join parts of tensors.

use jitney_engine::Axis;

use super::{
    fact::{Fact, Leak},
    size::{Size, UNKNOWN},
    step::{Step, broadcast, position},
};

impl Step<'_> {
    pub fn indexing(&self) -> Option<Fact> {
        match self.node.operator() {
            "Gather" => self.gather("axis"),
            "GatherBlockQuantized" => self.gather("gather_axis"),
            "GatherElements" => self.gather_elements(),
            "GatherND" => self.gather_nd(),
            "Slice" => self.slice(),
            "Concat" => self.concat(),
            "Pad" => self.pad(),
            _ => None,
        }
    }

    fn gather(&self, axis_attribute: &str) -> Option<Fact> {
        let (data, indices, dims) = (self.input(0)?, self.input(1)?, self.dims(0)?);
        let axis = position(self.integer(axis_attribute, 0), dims.len())?;
        let mut output = Fact::with_dims([&dims[..axis], indices.dims()?, &dims[axis + 1..]].concat());
        output.is_integer = data.is_integer;
        if !data.has_rows {
            // A table that is read by position gives another last value at each length.
            output.padding = Size::unknown_from([&indices.padding]);
        }

        let picked = |index: &Size| match (data.list(), index.fixed()? as i64) {
            (Some(list), index) => Some(list[position(index, list.len())?].clone()),
            (None, -1) => data.largest.clone(),
            _ => None,
        };
        output.values =
            indices.list().filter(|_| dims.len() == 1).and_then(|list| list.iter().map(picked).collect());
        let leak = self.leak_of_indices(&dims[axis]).filter(|_| output.values.is_none());
        Some(output.leaking(leak))
    }

    fn gather_elements(&self) -> Option<Fact> {
        let dims = self.dims(0)?;
        let leak = self.leak_of_indices(&dims[position(self.integer("axis", 0), dims.len())?]);
        Some(Fact::shaped(self.input(1)?.shape.clone()).leaking(leak))
    }

    fn gather_nd(&self) -> Option<Fact> {
        let (depth, outer) = self.dims(1)?.split_last()?;
        let indexed =
            (depth.fixed()? as usize).checked_add(self.integer("batch_dims", 0).try_into().ok()?)?;
        Some(Fact::with_dims([outer, self.dims(0)?.get(indexed..)?].concat()))
    }

    /// An index from the end of the length lands in the padding, and a fixed row may be another caller's.
    fn leak_of_indices(&self, indexed: &Size) -> Option<Leak> {
        let (data, indices) = (self.input(0)?, self.input(1)?);
        let is_negative = |index: &Size| index.fixed().is_some_and(|index| index < 0.0);
        let picks_wrongly = match self.axis {
            Axis::Length => indices.values.iter().flatten().chain([&indices.padding]).any(is_negative),
            Axis::Batch => data.has_rows && !indices.has_rows && indices.leak.is_none(),
        };
        Leak::when(picks_wrongly && indexed.is_curve(), self.node)
    }

    fn slice(&self) -> Option<Fact> {
        let (data, mut dims) = (self.input(0)?, self.dims(0)?.to_vec());
        let (starts, ends, steps) = (self.list("starts", 1)?, self.list("ends", 2)?, self.list("steps", 4)?);
        let axes = self.axes("axes", 3, dims.len())?;
        let (mut values, mut leaks) = (None, Vec::new());
        for (at, (start, end)) in starts.iter().zip(&ends).enumerate() {
            let step = steps.get(at).map_or(Some(1.0), Size::fixed).filter(|&step| step != 0.0)?;
            let dim = dims.get_mut(axes.get(at).copied().unwrap_or(at))?;
            let (first, count) = sliced(dim, start, end, step);
            leaks.push(match self.axis {
                // A fixed number of the batch's rows may be other callers'.
                Axis::Batch if data.has_rows && dim.is_curve() => Leak::when(!count.varies(), self.node),
                // A row would get the part of a table that lies at its place in the batch.
                Axis::Batch if !data.has_rows && !dim.varies() => {
                    Leak::when(count.varies() || start.varies(), self.node)
                }
                // Nothing shows at which length the slice starts to cut something off.
                Axis::Length if dim.is_unknown() && dim.varies() => Leak::when(true, self.node),
                _ if first.is_curve() || start.varies() => Leak::above(first.constant_up_to(), self.node),
                _ => None,
            });
            if let (Some(list), Some(first), Some(count)) = (data.list(), first.fixed(), count.fixed()) {
                let element = |at: usize| list.get((first + at as f64 * step) as usize).cloned();
                values = (0..count as usize).map(element).collect();
            }
            *dim = count;
        }
        let values = values.filter(|_| dims.len() == 1);
        let is_whole = dims.iter().zip(data.dims()?).all(|(new, old)| new.equals(old));
        let padding = match (dims.iter().any(Size::is_curve), data.shape_varies()) {
            _ if is_whole => data.padding.clone(),
            (true, true) => data.padding.clone(),
            // A table that is cut to the length ends with another value at each length.
            (true, false) => Size::Unknown { varies: self.axis == Axis::Length },
            (false, _) => UNKNOWN,
        };
        Some(Fact {
            values,
            padding,
            is_integer: data.is_integer,
            leak: Leak::worst(leaks),
            ..Fact::with_dims(dims)
        })
    }

    fn concat(&self) -> Option<Fact> {
        let parts: Vec<_> = self.inputs.iter().map(|part| part.dims()).collect::<Option<_>>()?;
        let axis = position(self.integer("axis", 0), parts.first()?.len())?;
        let mut dims = parts.iter().fold(Vec::new(), |dims, part| broadcast(&dims, part));
        dims[axis] = parts.iter().try_fold(Size::Fixed(0.0), |sum, part| Some(sum.plus(part.get(axis)?)))?;

        let mut paddings = self.inputs.iter().filter(|part| part.shape_varies()).map(|part| &part.padding);
        let padding = paddings.find(|padding| padding.counts()).cloned().unwrap_or(UNKNOWN);
        let output = Fact { is_integer: self.inputs[0].is_integer, padding, ..Fact::with_dims(dims) };
        let lists: Option<Vec<_>> = self.inputs.iter().map(|part| part.list()).collect();
        let values = lists.filter(|_| axis == 0 && output.count().is_some()).map(|lists| lists.concat());
        Some(output.holding(values))
    }

    fn pad(&self) -> Option<Fact> {
        let mut dims = self.dims(0)?.to_vec();
        let axes = self.axes("axes", 3, dims.len())?;
        let amounts = self.list("pads", 1)?;
        let (before, after) = amounts.split_at(amounts.len() / 2);
        for (at, (before, after)) in before.iter().zip(after).enumerate() {
            let dim = dims.get_mut(axes.get(at).copied().unwrap_or(at))?;
            *dim = dim.plus(before).plus(after);
        }
        // Padding in front moves every position.
        let leak = Leak::above(before.iter().filter_map(Size::constant_up_to).min(), self.node);
        Some(Fact::with_dims(dims).leaking(leak))
    }

    pub fn split(&self) -> Option<Vec<Fact>> {
        let dims = self.dims(0).filter(|_| self.node.operator() == "Split")?;
        let axis = position(self.integer("axis", 0), dims.len())?;
        let (sizes, parts) = (self.list("split", 1)?, self.node.outputs.len() as f64);
        let part = |at: usize| {
            let equal_share =
                |[dim]: [f64; 1]| (dim / parts).ceil().min(dim - at as f64 * (dim / parts).ceil());
            let mut dims = dims.to_vec();
            dims[axis] = sizes.get(at).cloned().unwrap_or_else(|| Size::apply([&dims[axis]], equal_share));
            Fact { is_integer: self.inputs[0].is_integer, ..Fact::with_dims(dims) }
        };
        let mut rest = self.input(0)?.list().filter(|_| dims.len() == 1);
        let with_values = |part: Fact| {
            let values = part.count().and_then(|count| rest.as_mut()?.split_off(..count));
            part.holding(values.map(<[Size]>::to_vec))
        };
        Some((0..self.node.outputs.len()).map(part).map(with_values).collect())
    }
}

/// The first index of a slice, and its number of elements.
fn sliced(dim: &Size, start: &Size, end: &Size, step: f64) -> (Size, Size) {
    let (least, short_of_the_end) = if step > 0.0 { (0.0, 0.0) } else { (-1.0, 1.0) };
    let clamp = |index: f64, dim: f64| {
        (if index < 0.0 { index + dim } else { index }).max(least).min(dim - short_of_the_end)
    };
    let first = match start.fixed() {
        Some(0.0..) if step > 0.0 => start.clone(),
        _ => Size::apply([start, dim], |[start, dim]| clamp(start, dim)),
    };
    let count = |[start, end, dim]: [f64; 3]| ((clamp(end, dim) - clamp(start, dim)) / step).ceil().max(0.0);
    (first, Size::apply([start, end, dim], count))
}
