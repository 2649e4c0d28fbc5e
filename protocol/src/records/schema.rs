//! What a model takes, as a table sees it.

use jitney_tensor::{Dim, Signature, Tensor, TensorSpec};

use crate::error::{Result, invalid};

/// The most names that an error lists.
const NAMES_SHOWN: usize = 12;

pub(super) type Inputs = Vec<(String, Tensor)>;

#[derive(Debug, Clone, Copy)]
pub struct Schema<'a> {
    /// The required ones come first.
    pub(super) inputs: &'a [TensorSpec],
    pub(super) required: usize,
    /// The names of the only input's columns, in its order. Empty if none are set.
    pub(super) columns: &'a [String],
}

impl<'a> Schema<'a> {
    /// `accepted` has the `required` inputs, and then those that callers may leave out.
    pub fn new(required: &Signature, accepted: &'a Signature, columns: &'a [String]) -> Self {
        Self { inputs: &accepted.inputs, required: required.inputs.len(), columns }
    }

    /// The input that values without names stand for.
    pub(super) fn only_input(self) -> Result<&'a TensorSpec> {
        match &self.inputs[..self.required] {
            [only] => Ok(only),
            all => Err(invalid(format_args!(
                "the values have no column names, but the model has several inputs; name them: {}",
                list(all.iter().map(|spec| &spec.name))
            ))),
        }
    }

    /// The number of values in a row of the only input, if that is a table.
    pub(super) fn width(self) -> Option<usize> {
        match self.inputs[..self.required].iter().map(TensorSpec::dims).collect::<Vec<_>>()[..] {
            [[_, Dim::Fixed(width)]] => Some(*width),
            _ => None,
        }
    }

    /// Every name that a column may have.
    pub(super) fn names(self) -> impl Iterator<Item = &'a String> {
        self.inputs.iter().map(|spec| &spec.name).chain(self.columns)
    }

    /// Whether the `columns` setting suits the model. An error is a sentence.
    pub fn check(self) -> std::result::Result<(), String> {
        let count = self.columns.len();
        let fits = |spec: &TensorSpec| match spec.shape.as_deref() {
            None | Some([_, Dim::Free(_)]) => true,
            Some([_, Dim::Fixed(width)]) => *width == count,
            Some(dims) => dims.len() == 1 && count == 1,
        };
        match &self.inputs[..self.required] {
            _ if count == 0 => Ok(()),
            [only] if fits(only) => Ok(()),
            all => Err(format!(
                "`columns` has {count} names, so the model must have one input of shape [-1, {count}], but it takes {}",
                all.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
            )),
        }
    }
}

/// Column names, for an error.
pub(super) fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names = names.into_iter();
    let shown =
        Vec::from_iter(names.by_ref().take(NAMES_SHOWN).map(|name| format!("`{name:.60}`"))).join(", ");
    match names.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
