//! What Triton's `config.pbtxt` declares about a model's tensors.

use jitney_protocol::pb::inference::ModelConfig;
use jitney_tensor::DataType;

use crate::value::Origin;

/// What a `config.pbtxt` says of a model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Declared {
    /// The parsed `config.pbtxt`. If there is no file, this is empty under `--model-repository`, and otherwise `None`.
    pub file: Option<ModelConfig>,
    pub inputs: Vec<DeclaredTensor>,
    pub outputs: Vec<DeclaredTensor>,
}

impl Declared {
    /// The classes of each output that has a label file.
    pub fn labels(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        let labelled = self.outputs.iter().filter(|output| !output.labels.is_empty());
        labelled.map(|output| (output.name.clone(), output.labels.clone()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredTensor {
    pub name: String,
    pub datatype: Option<DataType>,
    /// The shape that callers see, with -1 for any size.
    pub dims: Vec<i64>,
    /// The shape that the model sees, if it differs. It has as many elements, and as many -1s.
    pub reshape: Option<Vec<i64>>,
    pub labels: Vec<String>,
    pub origin: Origin,
}
