//! Operators that read a shape, make a tensor from one, or give a tensor another.

use jitney_engine::Axis;

use super::{
    fact::{Fact, Leak, Shape},
    size::{Size, UNKNOWN},
    step::{Step, broadcast, position},
};

impl Step<'_> {
    pub fn shaping(&self) -> Option<Fact> {
        let dims = match self.node.operator() {
            "Constant" => return self.constant(),
            "Shape" | "Size" => return self.measure(),
            "Range" => return self.range(),
            "ConstantOfShape" => return self.filled(),
            "Expand" | "Tile" | "Transpose" => return self.rearranged(),
            "Identity" => return Some(self.input(0)?.reshaped(self.input(0)?.shape.clone())),
            "Reshape" => self.reshape(),
            "Flatten" => self.flatten(),
            "Squeeze" => self.squeeze(),
            "Unsqueeze" => self.unsqueeze(),
            _ => return None,
        };
        let data = self.input(0)?;
        Some(data.reshaped(dims.map_or(Shape::UnknownRank { varies: data.shape_varies() }, Shape::Dims)))
    }

    fn constant(&self) -> Option<Fact> {
        let value = self.node.attributes.first()?;
        Some(match value.name() {
            b"value" => Fact::constant(value.tensor.as_ref()?),
            b"value_int" => Fact::scalar(Size::Fixed(value.integer() as f64), true),
            b"value_float" => Fact::scalar(Size::Fixed(value.float().into()), false),
            b"value_ints" => {
                Fact::integers(value.integers.iter().map(|&it| Size::Fixed(it as f64)).collect())
            }
            b"value_floats" => Fact::with_dims([Size::Fixed(value.floats.len() as f64)]),
            _ => return None,
        })
    }

    fn measure(&self) -> Option<Fact> {
        let unknown = Size::Unknown { varies: self.input(0)?.shape_varies() };
        Some(match (self.node.operator(), self.dims(0)) {
            ("Size", dims) => Fact::scalar(dims.map_or(unknown, Size::product), true),
            (_, None) => Fact { is_integer: true, ..Fact::with_dims([UNKNOWN]) }.holding(Some(vec![unknown])),
            (_, Some(dims)) => {
                let rank = dims.len() as i64;
                let clamp = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
                let (start, end) = (clamp(self.integer("start", 0)), clamp(self.integer("end", rank)));
                Fact::integers(dims[start..end.max(start)].to_vec())
            }
        })
    }

    fn range(&self) -> Option<Fact> {
        let [start, limit, delta] = [0, 1, 2].map(|at| {
            let values = self.input(at).and_then(|input| input.values.as_ref()?.first().cloned());
            values.unwrap_or(UNKNOWN)
        });
        let count = Size::apply([&start, &limit, &delta], |[start, limit, delta]| {
            ((limit - start) / delta).ceil().max(0.0)
        });
        let last =
            Size::apply([&start, &count, &delta], |[start, count, delta]| start + (count - 1.0) * delta);
        // A position is the same however long its row is padded, but a row's number is not the same in a batch.
        let row_numbers = Leak::when(self.axis == Axis::Batch && count.varies(), self.node);
        Some(Fact {
            is_integer: self.input(0)?.is_integer,
            largest: delta.fixed().filter(|&delta| delta > 0.0).map(|_| last.clone()),
            padding: if self.axis == Axis::Length && count.varies() { last } else { UNKNOWN },
            leak: row_numbers.map(|leak| Leak { is_index: true, ..leak }),
            ..Fact::with_dims([count])
        })
    }

    fn filled(&self) -> Option<Fact> {
        let tensor = self.node.attribute("value").and_then(|value| value.tensor.as_deref());
        let filler = tensor.map_or(Fact::scalar(Size::Fixed(0.0), false), Fact::constant);
        Some(repeated(&filler, self.input(0)?.list()?.to_vec()))
    }

    fn rearranged(&self) -> Option<Fact> {
        let (data, dims) = (self.input(0)?, self.dims(0)?);
        let dims = match self.node.operator() {
            "Expand" => broadcast(dims, self.input(1)?.list()?),
            "Tile" => dims.iter().zip(self.input(1)?.list()?).map(|(dim, times)| dim.times(times)).collect(),
            _ if self.node.attribute("perm").is_none() => dims.iter().rev().cloned().collect(),
            _ => self.axes("perm", 1, dims.len())?.into_iter().map(|axis| dims[axis].clone()).collect(),
        };
        Some(repeated(data, dims))
    }

    fn reshape(&self) -> Option<Vec<Size>> {
        let (target, own) = (self.input(1)?.list()?, self.dims(0));
        let unknown = Size::Unknown { varies: self.input(0)?.shape_varies() };
        let dim = |(axis, size): (usize, &Size)| match size.fixed() {
            Some(0.0) if self.integer("allowzero", 0) == 0 => {
                own.and_then(|own| own.get(axis)).unwrap_or(&unknown).clone()
            }
            _ => size.clone(),
        };
        let mut dims: Vec<_> = target.iter().enumerate().map(dim).collect();
        if let Some(free) = dims.iter().position(|dim| dim.fixed() == Some(-1.0)) {
            dims[free] = Size::Fixed(1.0);
            dims[free] = own.map_or(unknown, |own| quotient(own, &dims));
        }
        Some(dims)
    }

    fn flatten(&self) -> Option<Vec<Size>> {
        let dims = self.dims(0)?;
        let axis = self.integer("axis", 1);
        let (outer, inner) = dims.split_at(position(axis, dims.len() + usize::from(axis >= 0))?);
        Some(vec![Size::product(outer), Size::product(inner)])
    }

    fn squeeze(&self) -> Option<Vec<Size>> {
        let dims = self.dims(0)?;
        let axes = self.axes("axes", 1, dims.len())?;
        let is_kept = |&axis: &usize| match axes[..] {
            [] => dims[axis].fixed() != Some(1.0),
            _ => !axes.contains(&axis),
        };
        Some((0..dims.len()).filter(is_kept).map(|axis| dims[axis].clone()).collect())
    }

    fn unsqueeze(&self) -> Option<Vec<Size>> {
        let rank = self.dims(0)?.len() + self.list("axes", 1)?.len();
        let (axes, mut own) = (self.axes("axes", 1, rank)?, self.dims(0)?.iter().cloned());
        (0..rank).map(|axis| if axes.contains(&axis) { Some(Size::Fixed(1.0)) } else { own.next() }).collect()
    }
}

/// The elements of `data`, repeated or in another order.
fn repeated(data: &Fact, dims: Vec<Size>) -> Fact {
    let mut output = data.reshaped(Shape::Dims(dims));
    output.values = output.count().and_then(|count| match data.list()? {
        [only] => Some(vec![only.clone(); count]),
        all => (all.len() == count && data.dims()?.len() == 1).then(|| all.to_vec()),
    });
    output.padding = data.single().unwrap_or(&data.padding).clone();
    output
}

/// The dimension that a Reshape leaves open. The traced size can cancel out even if other factors are unknown.
fn quotient(all: &[Size], given: &[Size]) -> Size {
    // Most factors are on both sides, and dropping those spares the arithmetic for every traced size.
    let (mut all, mut given) = (all.to_vec(), given.to_vec());
    given
        .retain(|dim| all.iter().position(|other| other.equals(dim)).map(|at| all.swap_remove(at)).is_none());
    let [total, divisor] =
        [&all, &given].map(|dims| Size::product(dims.iter().filter(|dim| !dim.is_unknown())));
    let known = Size::apply([&total, &divisor], |[total, divisor]| total / divisor);
    let mut unknown = all.iter().chain(&given).filter(|dim| dim.is_unknown()).peekable();
    if unknown.peek().is_some() { Size::unknown_from(unknown.chain([&known])) } else { known }
}
