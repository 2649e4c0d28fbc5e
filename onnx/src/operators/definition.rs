//! What the runtime must know of a custom operator.

use ort::{
    Result,
    operator::{BoxedKernel, KernelContext, Operator, OperatorInput, OperatorOutput, ShapeInferenceContext},
    value::TensorElementType,
};

pub(crate) const DOMAIN: &str = "jitney";
/// The domain of the runtime's own operators on blocked images.
pub(crate) const BLOCKED_DOMAIN: &str = "com.microsoft.nchwc";

pub(crate) struct Definition {
    pub name: &'static str,
    pub(super) inputs: &'static [TensorElementType],
    /// One more input, which may be left off the end.
    pub(super) optional_input: Option<TensorElementType>,
    pub(super) outputs: &'static [TensorElementType],
    /// Reads a node's attributes, and gives the function that runs it on this many threads.
    pub(super) create: fn(&KernelContext<'_>, usize) -> Result<BoxedKernel<'static>>,
    /// Tells the runtime what it can of the outputs' shapes, which its own fusions need.
    pub(super) infer_shapes: fn(&mut ShapeInferenceContext) -> Result<()>,
}

pub(super) struct Registered {
    pub(super) definition: &'static Definition,
    pub(super) threads: usize,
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
