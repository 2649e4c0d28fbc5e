//! What the trace knows about one tensor.

use super::size::{Size, UNKNOWN};
use crate::graph::messages::{Node, Tensor, element};

/// The values of tensors with up to this many elements are worked out. Shapes and thresholds are far smaller.
pub(super) const MOST_VALUES: usize = 64;

#[derive(Debug, Clone)]
pub(super) struct Fact {
    pub shape: Shape,
    /// The elements of a small tensor. If their number is unknown, one stands for all.
    pub values: Option<Vec<Size>>,
    /// Whether `values` are integers, which divide without a fraction.
    pub is_integer: bool,
    /// The operator that put a threshold into `values`.
    pub threshold: Option<String>,
    /// The largest element of a tensor that counts positions.
    pub largest: Option<Size>,
    /// What the last position holds when it is padding.
    pub padding: Size,
    /// Whether the values in callers' rows reach it.
    pub has_rows: bool,
    pub leak: Option<Leak>,
}

#[derive(Debug, Clone)]
pub(super) enum Shape {
    Dims(Vec<Size>),
    UnknownRank { varies: bool },
}

/// The traced size reaches a tensor's values.
#[derive(Debug, Clone)]
pub(super) struct Leak {
    /// The values are the same for this many steps above the smallest size that is traced.
    pub limit: usize,
    pub operator: String,
    /// The values are row numbers or offsets, which do no harm if they only index the axis that they count.
    pub is_index: bool,
}

impl Default for Fact {
    fn default() -> Self {
        Self::shaped(Shape::UnknownRank { varies: false })
    }
}

impl Fact {
    pub fn shaped(shape: Shape) -> Self {
        Self {
            shape,
            values: None,
            is_integer: false,
            threshold: None,
            largest: None,
            padding: UNKNOWN,
            has_rows: false,
            leak: None,
        }
    }

    pub fn with_dims(dims: impl IntoIterator<Item = Size>) -> Self {
        Self::shaped(Shape::Dims(dims.into_iter().collect()))
    }

    pub fn integers(values: Vec<Size>) -> Self {
        Self { is_integer: true, ..Self::with_dims([Size::Fixed(values.len() as f64)]) }.holding(Some(values))
    }

    pub fn scalar(value: Size, is_integer: bool) -> Self {
        Self { is_integer, ..Self::with_dims([]) }.holding(Some(vec![value]))
    }

    pub fn constant(tensor: &Tensor) -> Self {
        let is_integer = element::is_integer(tensor.element_type());
        let fact =
            Self { is_integer, ..Self::with_dims(tensor.dims.iter().map(|&dim| Size::Fixed(dim as f64))) };
        let values = fact.count().map(|count| match tensor.numbers() {
            numbers if numbers.len() == count => numbers.into_iter().map(Size::Fixed).collect(),
            _ => vec![UNKNOWN; count],
        });
        fact.holding(values)
    }

    pub fn holding(self, values: Option<Vec<Size>>) -> Self {
        Self { values, ..self }
    }

    pub fn leaking(self, leak: Option<Leak>) -> Self {
        Self { leak: Leak::worst([self.leak.clone(), leak]), ..self }
    }

    /// The same elements in the same order, with another shape.
    pub fn reshaped(&self, shape: Shape) -> Self {
        Self { shape, leak: None, ..self.clone() }
    }

    pub fn dims(&self) -> Option<&[Size]> {
        if let Shape::Dims(dims) = &self.shape { Some(dims) } else { None }
    }

    pub fn shape_varies(&self) -> bool {
        match &self.shape {
            Shape::Dims(dims) => dims.iter().any(Size::varies),
            Shape::UnknownRank { varies } => *varies,
        }
    }

    /// The number of elements, if it is fixed and small.
    pub fn count(&self) -> Option<usize> {
        let count: f64 = self.dims()?.iter().map(Size::fixed).product::<Option<_>>()?;
        (0.0..=MOST_VALUES as f64).contains(&count).then_some(count as usize)
    }

    /// Every element, if there is a value for each.
    pub fn list(&self) -> Option<&[Size]> {
        self.values.as_deref().filter(|values| Some(values.len()) == self.count())
    }

    pub fn single(&self) -> Option<&Size> {
        if let [value] = self.list()? { Some(value) } else { None }
    }

    pub fn values_vary(&self) -> bool {
        self.values.iter().flatten().any(Size::varies)
    }

    /// The leak that it makes when its values are used as data.
    pub fn leak_as_data(&self, user: &Node) -> Option<Leak> {
        self.leak_where(Size::constant_up_to, user)
    }

    /// The leak that it makes when its values are used as a shape. The probe's short runs show what a size that
    /// grows smoothly does, but not what happens after a threshold.
    pub fn leak_as_shape(&self, user: &Node) -> Option<Leak> {
        self.leak_where(Size::smooth_up_to, user)
    }

    fn leak_where(&self, limit: fn(&Size) -> Option<usize>, user: &Node) -> Option<Leak> {
        let mut leak = Leak::above(self.values.iter().flatten().filter_map(limit).min(), user)?;
        leak.operator = self.threshold.clone().unwrap_or(leak.operator);
        Some(leak)
    }
}

impl Leak {
    pub fn above(limit: Option<usize>, node: &Node) -> Option<Self> {
        Some(Self { limit: limit?, operator: node.operator().into(), is_index: false })
    }

    /// A leak at every size, if the condition holds.
    pub fn when(condition: bool, node: &Node) -> Option<Self> {
        Self::above(condition.then_some(0), node)
    }

    pub fn worst(leaks: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        leaks.into_iter().flatten().reduce(|a, b| {
            let is_index = a.is_index && b.is_index;
            Self { is_index, ..if b.limit < a.limit { b } else { a } }
        })
    }
}
