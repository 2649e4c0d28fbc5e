//! The custom operators that rewritten graphs use. Their loops are in [`jitney_kernels`].
//!
//! # Invariants
//! - They check every attribute and shape, since any graph can name them.
//! - They keep nothing between runs, so any number of threads may run one. Weights arrive as inputs.
//! - They use the session's threads and its allocator, and have none of their own.

mod arguments;
#[allow(unsafe_code)]
mod c_api;
mod int8;
mod layout;
#[cfg(test)]
mod tests;
mod winograd;

use ort::{
    Result,
    operator::{
        BoxedKernel, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
        ShapeInferenceContext,
    },
    value::TensorElementType,
};

pub(crate) const DOMAIN: &str = "jitney";
/// The domain of the runtime's own operators on blocked images.
pub(crate) const BLOCKED_DOMAIN: &str = "com.microsoft.nchwc";

pub(crate) use int8::{QUANTISE_ROWS, RESCALE};
pub(crate) use layout::{FROM_BLOCKS, TO_BLOCKS};
pub(crate) use winograd::WINOGRAD_CONV;

/// `threads` is the number that the session gives each run.
pub(crate) fn domain(threads: usize) -> Result<OperatorDomain> {
    let mut domain = OperatorDomain::new(DOMAIN)?;
    for definition in [&TO_BLOCKS, &FROM_BLOCKS, &WINOGRAD_CONV, &QUANTISE_ROWS, &RESCALE] {
        domain = domain.add(Registered { definition, threads: threads.max(1) })?;
    }
    Ok(domain)
}

pub(crate) struct Definition {
    pub name: &'static str,
    inputs: &'static [TensorElementType],
    /// One more input, which may be left off the end.
    optional_input: Option<TensorElementType>,
    outputs: &'static [TensorElementType],
    /// Reads a node's attributes, and gives the function that runs it on this many threads.
    create: fn(&KernelContext<'_>, usize) -> Result<BoxedKernel<'static>>,
    /// Tells the runtime what it can of the outputs' shapes, which its own fusions need.
    infer_shapes: fn(&mut ShapeInferenceContext) -> Result<()>,
}

struct Registered {
    definition: &'static Definition,
    threads: usize,
}

impl Operator for Registered {
    type Kernel<'node> = BoxedKernel<'node>;

    fn name(&self) -> &str {
        self.definition.name
    }

    fn versions(&self) -> std::ops::RangeInclusive<u32> {
        1..=1
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        let required = self.definition.inputs.iter().copied().map(OperatorInput::required);
        required.chain(self.definition.optional_input.map(OperatorInput::optional))
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        self.definition.outputs.iter().copied().map(OperatorOutput::required)
    }

    fn create_kernel<'node>(&self, node: &KernelContext<'node>) -> Result<BoxedKernel<'node>> {
        (self.definition.create)(node, self.threads)
    }

    fn infer_shape(&self, node: &mut ShapeInferenceContext) -> Result<()> {
        (self.definition.infer_shapes)(node)
    }
}
