//! A text request in any API's form, and what its reply is made from.

use jitney_tensor::Tensor;

use super::fields::{Input, Options};
use crate::{
    error::Result,
    json::{JsonElement, write_list},
    labels::Labels,
};

/// Takes a body, and the most texts that it may have.
pub type Decode = fn(&[u8], usize) -> Result<Request>;

pub struct Request {
    pub texts: Texts,
    pub encode: Box<Encode>,
}

type Encode = dyn FnOnce(Answer<'_>) -> Result<Vec<u8>> + Send;

pub struct Texts {
    /// What each input is ranked against.
    pub query: Option<String>,
    /// At least one.
    pub inputs: Vec<Input>,
    pub options: Options,
    /// Where an input is in the body, such as `input[3]`.
    pub place: fn(usize) -> String,
}

pub struct Answer<'a> {
    pub model: &'a str,
    /// A row of `f32` for each input. For [`Options::per_token`], each row is one string of their bytes.
    pub rows: &'a Tensor,
    /// The values in each vector.
    pub width: usize,
    /// In all the inputs.
    pub tokens: usize,
    pub labels: Option<&'a Labels>,
    /// A random number, for an API whose replies have ids.
    pub id: u64,
}

impl Texts {
    pub(super) fn new(inputs: Vec<Input>, options: Options, place: fn(usize) -> String) -> Self {
        Self { query: None, inputs, options, place }
    }

    pub(super) fn answered_by(
        self,
        encode: impl FnOnce(Answer<'_>) -> Result<Vec<u8>> + Send + 'static,
    ) -> Request {
        Request { texts: self, encode: Box::new(encode) }
    }
}

pub(crate) fn write_vector(out: &mut Vec<u8>, vector: &[f32]) -> Result<()> {
    write_list(out, b"[]", vector, |out, value| {
        value.write(out);
        Ok(())
    })
}
