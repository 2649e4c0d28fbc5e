//! The one inference call that every protocol translates to.

use std::{borrow::Cow, num::NonZeroUsize};

use jitney_tensor::{DataType, Shape, Tensor};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InferRequest {
    /// Echoed in the reply. Empty if there is none.
    pub id: String,
    pub inputs: Vec<(String, Tensor)>,
    /// Empty asks for every output.
    pub outputs: Vec<RequestedOutput>,
    /// Over REST, whether outputs that do not say otherwise come back as binary data.
    pub binary_outputs: bool,
    /// The caller's deadline, in microseconds from the request's arrival. 0 is none.
    pub timeout_micros: u64,
    /// 1 is the most urgent, and 0 the default.
    pub priority: u64,
    /// The parameters that the protocol gives no meaning, as a JSON object, if there are any. Only decoding uses it.
    pub custom_parameters: Option<String>,
    /// The tensors that are in shared memory, if any are. The decoder leaves those out of `inputs`.
    pub shared: Option<Box<SharedTensors>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RequestedOutput {
    pub name: String,
    pub binary: Option<bool>,
    /// Asks for this many top classes in place of the values.
    pub classification: Option<NonZeroUsize>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InferResponse<'a> {
    pub model_name: Cow<'a, str>,
    pub model_version: Cow<'a, str>,
    pub id: String,
    pub outputs: Vec<Output<'a>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Output<'a> {
    pub name: Cow<'a, str>,
    pub tensor: Tensor,
    /// Over REST, whether it follows the JSON as binary data.
    pub binary: bool,
    /// Whether its bytes are in shared memory, so that the reply gives only its type and shape.
    pub is_shared: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SharedTensors {
    pub inputs: Vec<SharedInput>,
    /// Each of these is also a requested output.
    pub outputs: Vec<(String, Place)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SharedInput {
    pub name: String,
    pub datatype: DataType,
    pub shape: Shape,
    pub place: Place,
}

/// Where in shared memory a tensor's bytes are, or may go.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub region: String,
    pub offset: u64,
    pub byte_size: u64,
}
