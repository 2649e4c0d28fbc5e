//! Applies what a `config.pbtxt` says of a model's tensors: its `dims` become the shapes that callers see and must
//! send, and its `reshape` turns those into the model's own.

use std::iter::repeat_n;

use jitney_config::{ConfigError, Declared, DeclaredTensor};
use jitney_tensor::{DataType, Signature, SignatureError, Tensor, TensorError, TensorSpec, element_count};

use crate::binding::Binding;

/// A model as its callers see it.
pub(crate) struct PublicSignature {
    pub required: Signature,
    pub accepted: Signature,
    inputs: Vec<Reshape>,
    outputs: Vec<Reshape>,
}

/// A tensor whose public shape is not the model's. Both shapes have as many -1s, which correspond in order.
struct Reshape {
    at: usize,
    public: Vec<i64>,
    inner: Vec<i64>,
}

impl PublicSignature {
    pub fn new(binding: &Binding, declared: &Declared) -> Result<Self, ConfigError> {
        let max_batch_size = declared.file.as_ref().and_then(|file| file.max_batch_size);
        let mut accepted = binding.full_signature().clone();
        let mut inputs = Vec::new();
        // With `max_batch_size: 0`, callers must not see that a fixed batch size was freed.
        if max_batch_size == Some(0) && binding.exported.inputs != accepted.inputs {
            accepted = binding.exported.clone();
            let unchanged = |(at, spec): (_, &TensorSpec)| Reshape {
                at,
                public: spec.wire_shape(),
                inner: spec.wire_shape(),
            };
            inputs.extend(
                accepted.inputs.iter().enumerate().filter(|(_, spec)| spec.shape.is_some()).map(unchanged),
            );
        }
        let mut public = Self::of(accepted, binding.signature().inputs.len(), declared)?;
        inputs.retain(|input| public.inputs.iter().all(|listed| listed.at != input.at));
        public.inputs.splice(..0, inputs);
        Ok(public)
    }

    /// Callers must send the first `required_inputs` of those that are `accepted`.
    pub fn of(
        mut accepted: Signature,
        required_inputs: usize,
        declared: &Declared,
    ) -> Result<Self, ConfigError> {
        let is_batched = declared.file.as_ref().is_some_and(|file| file.max_batch_size() > 0);
        let inputs = apply("input", &mut accepted.inputs, &declared.inputs, is_batched)?;
        let mut outputs = apply("output", &mut accepted.outputs, &declared.outputs, is_batched)?;
        outputs.retain(|output| output.public != output.inner);

        let mut required = accepted.clone();
        required.inputs.truncate(required_inputs);
        Ok(Self { required, accepted, inputs, outputs })
    }

    /// Checks a caller's inputs against their public shapes, and gives them the model's.
    pub fn reshape_inputs(&self, inputs: &mut [(String, Tensor)]) -> Result<(), SignatureError> {
        for Reshape { at, public, inner } in &self.inputs {
            let spec = &self.accepted.inputs[*at];
            for (_, tensor) in inputs.iter_mut().filter(|(name, _)| *name == spec.name) {
                spec.check(tensor)?;
                let shape = convert(tensor.shape(), public, inner);
                *tensor = tensor.clone().reshape(&shape).expect("both shapes hold as many elements");
            }
        }
        Ok(())
    }

    /// Gives the model's outputs their public shapes.
    pub fn reshape_outputs(&self, outputs: &mut [Tensor]) -> Result<(), TensorError> {
        for Reshape { at, .. } in &self.outputs {
            outputs[*at] = self.reshape_output(*at, outputs[*at].clone())?;
        }
        Ok(())
    }

    pub fn reshape_output(&self, at: usize, output: Tensor) -> Result<Tensor, TensorError> {
        let Some(Reshape { public, inner, .. }) = self.outputs.iter().find(|it| it.at == at) else {
            return Ok(output);
        };
        let shape = convert(output.shape(), inner, public);
        output.reshape(&shape)
    }

    /// Turns inputs that the model ran into ones that a caller may send.
    pub fn example(&self, mut inputs: Vec<Tensor>) -> Option<Vec<Tensor>> {
        for Reshape { at, public, inner } in &self.inputs {
            if let Some(input) = inputs.get_mut(*at) {
                *input = repeat_to_fill(input, &convert(input.shape(), inner, public))?;
            }
        }
        Some(inputs)
    }
}

/// Checks the declared tensors against `specs`, and gives those their declared shapes.
fn apply(
    role: &'static str,
    specs: &mut [TensorSpec],
    declared: &[DeclaredTensor],
    is_batched: bool,
) -> Result<Vec<Reshape>, ConfigError> {
    let mut reshapes = Vec::new();
    for (index, tensor @ DeclaredTensor { name, origin, .. }) in declared.iter().enumerate() {
        let at = specs.iter().position(|spec| spec.name == *name);
        let at = at.ok_or_else(|| origin.error(SignatureError::unknown(role, name, specs)))?;
        let spec = &mut specs[at];
        if declared[..index].iter().any(|earlier| earlier.name == *name) {
            return Err(origin.error(format_args!("{role} `{name}` is listed twice")));
        }
        if let Some(datatype) = tensor.datatype.filter(|&datatype| datatype != spec.datatype) {
            let problem = format!("the model's {role} is {spec}, but its `data_type` here is {datatype}");
            return Err(origin.error(problem));
        }
        if tensor.dims.is_empty() && tensor.reshape.is_none() {
            continue;
        }

        let (public, inner) = whole_shapes(tensor, spec, is_batched);
        let own = spec.wire_shape();
        let agree = |(&a, &b): (&i64, &i64)| a == b || a == -1 || b == -1;
        if spec.shape.is_some() && !(inner.len() == own.len() && inner.iter().zip(&own).all(agree)) {
            return Err(origin.error(format_args!(
                "the model's {role} is {spec}, but its shape here comes to {inner:?}; correct `dims`, or add a `reshape`"
            )));
        }
        *spec = TensorSpec::from_wire(name, spec.datatype, &public);
        reshapes.push(Reshape { at, public, inner });
    }
    Ok(reshapes)
}

/// A declared tensor's public shape and inner shape, each with the batch axis if there is one.
fn whole_shapes(tensor: &DeclaredTensor, spec: &TensorSpec, is_batched: bool) -> (Vec<i64>, Vec<i64>) {
    let inner = tensor.reshape.as_ref().unwrap_or(&tensor.dims);
    // Triton has no rank 0, and declares a scalar with sizes of 1.
    if spec.shape.as_ref().is_some_and(Vec::is_empty) && inner.iter().all(|&size| size == 1) {
        return (repeat_n(1, usize::from(is_batched) + tensor.dims.len()).collect(), Vec::new());
    }
    // Without a `max_batch_size`, Triton works out whether the shapes leave out a batch axis.
    let has_batch_axis = is_batched || (spec.dims().len() == inner.len() + 1 && spec.has_free_first_axis());
    let batch_axis: &[i64] = if has_batch_axis { &[-1] } else { &[] };
    ([batch_axis, &tensor.dims].concat(), [batch_axis, inner].concat())
}

/// The shape `to`, with its -1s taken from the sizes that `shape` has at the -1s of `from`.
fn convert(shape: &[usize], from: &[i64], to: &[i64]) -> Vec<usize> {
    let mut free = from.iter().zip(shape).filter(|(dim, _)| **dim == -1).map(|(_, &size)| size);
    to.iter().map(|&dim| usize::try_from(dim).unwrap_or_else(|_| free.next().unwrap_or(1))).collect()
}

/// Repeats or cuts a tensor's elements to fill `shape`, since `dims` may fix a size that the probe chose freely.
fn repeat_to_fill(tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
    const MOST_ELEMENTS: usize = 1 << 24;
    let count = element_count(shape).ok().filter(|&count| count <= MOST_ELEMENTS.max(tensor.len()))?;
    if tensor.datatype() == DataType::String {
        let strings: Vec<_> = tensor.strings().ok()?.collect();
        return Tensor::from_strings(shape, strings.into_iter().cycle().take(count)).ok();
    }
    let bytes = tensor.bytes().iter().copied().cycle().take(count * tensor.datatype().min_size());
    Tensor::from_bytes(tensor.datatype(), shape, bytes.collect()).ok()
}
