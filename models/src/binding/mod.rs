//! A model as a batch function: from a caller's named tensors to a request, and from a batch to a run.
//!
//! A request takes one of two forms. One that may be merged holds the inputs that have rows, rows first, and
//! captures the other required ones. One that runs alone holds its inputs as they came, and then a list of which
//! they are. So the first has as many tensors as there are required inputs, and the second has more.

use std::{ffi::CString, sync::Arc};

use jitney_batcher::Request;
use jitney_tensor::{Dim, Signature, SignatureError, Tensor, TensorSpec};
use ort::session::RunOptions;

use crate::{
    RunError,
    layout::Layout,
    session::{Session, c_name},
};

#[derive(Clone)]
pub(crate) struct Function {
    session: Arc<Session>,
    /// What callers must send.
    required: Signature,
    /// The required inputs, then the captured ones, then those that have defaults in the file.
    accepted: Signature,
    /// `accepted` as the file has it, before any batch axis was freed.
    pub exported: Signature,
    names: Vec<CString>,
    constants: Vec<Tensor>,
    /// `None` if every request runs alone.
    pub layout: Option<Layout>,
}

impl Function {
    /// `captured` are constants for some of the session's inputs.
    pub fn new(session: Session, captured: &[(String, Tensor)]) -> Self {
        let is_captured = |spec: &TensorSpec| captured.iter().any(|(name, _)| *name == spec.name);
        let mut required = session.signature().clone();
        required.inputs.retain(|spec| !is_captured(spec));

        let all = || session.signature().inputs.iter().chain(session.optional_inputs());
        let mut accepted = required.clone();
        accepted
            .inputs
            .extend(captured.iter().filter_map(|(name, _)| all().find(|spec| spec.name == *name)).cloned());
        accepted.inputs.extend(session.optional_inputs().iter().filter(|spec| !is_captured(spec)).cloned());
        let names = accepted.inputs.iter().map(c_name).collect();
        let constants = captured.iter().map(|(_, constant)| constant.clone()).collect();
        Self {
            session: Arc::new(session),
            required,
            exported: accepted.clone(),
            accepted,
            names,
            constants,
            layout: None,
        }
    }

    /// The same function, on another session of the same graph.
    pub fn on(&self, session: Session) -> Self {
        Self { session: Arc::new(session), ..self.clone() }
    }

    pub fn signature(&self) -> &Signature {
        &self.required
    }

    pub fn is_on_gpu(&self) -> bool {
        self.session.is_on_gpu()
    }

    pub fn full_signature(&self) -> &Signature {
        &self.accepted
    }

    pub fn set_outputs(&mut self, outputs: Vec<TensorSpec>) {
        self.required.outputs.clone_from(&outputs);
        self.accepted.outputs = outputs;
    }

    /// Runs the required inputs, as the model declares them.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, RunError> {
        self.call_with(inputs, None)
    }

    pub fn call_with(
        &self,
        inputs: &[Tensor],
        options: Option<&RunOptions>,
    ) -> Result<Vec<Tensor>, RunError> {
        self.session.run(self.names.iter().zip(inputs.iter().chain(&self.constants)), options)
    }

    /// Checks named tensors, and returns the required inputs and then the others, each in order.
    pub fn bind(
        &self,
        named: Vec<(String, Tensor)>,
    ) -> Result<(Vec<Tensor>, Vec<Option<Tensor>>), SignatureError> {
        let mut given = self.accepted.bind(named)?;
        let optional = given.split_off(self.required.inputs.len());
        let present = |(input, spec): (Option<_>, &TensorSpec)| {
            input.ok_or_else(|| SignatureError::MissingInput { spec: spec.clone() })
        };
        Ok((given.into_iter().zip(&self.required.inputs).map(present).collect::<Result<_, _>>()?, optional))
    }

    /// The request, and whether it may be merged. If so, its outputs will be rows first.
    pub fn request(&self, named: Vec<(String, Tensor)>) -> Result<(Request, bool), SignatureError> {
        let (mut inputs, optional) = self.bind(named)?;
        // The probe has seen neither a caller's own value for an optional input, nor another rank.
        if let Some(layout) = &self.layout
            && optional.iter().all(Option::is_none)
            && inputs.iter().zip(&layout.input_ranks).all(|(input, &rank)| input.shape().len() == rank)
            && self.has_rows_to_merge(layout, &inputs)?
        {
            return Ok((merged_request(layout, inputs), true));
        }
        let mut free =
            self.required.inputs.iter().zip(&inputs).filter(|(spec, _)| spec.has_free_first_axis());
        let rows = free.find_map(|(_, input)| input.rows()).unwrap_or(1);
        let mut positions: Vec<_> = (0..inputs.len() as u64).collect();
        for (at, own) in optional.into_iter().enumerate() {
            if let Some(input) = own.or_else(|| self.constants.get(at).cloned()) {
                positions.push((self.required.inputs.len() + at) as u64);
                inputs.push(input);
            }
        }
        let positions = Tensor::new(&[positions.len()], positions).expect("the shape is their number");
        Ok((Request::new(inputs).with_captured(vec![positions]).alone(rows), false))
    }

    /// Gives the required inputs their names.
    pub fn named(&self, inputs: &[Tensor]) -> Vec<(String, Tensor)> {
        self.required.inputs.iter().map(|spec| spec.name.clone()).zip(inputs.iter().cloned()).collect()
    }

    fn has_rows_to_merge(&self, layout: &Layout, inputs: &[Tensor]) -> Result<bool, SignatureError> {
        let batched = self.required.inputs.iter().zip(inputs).zip(&layout.inputs.0);
        let mut counts = batched.filter_map(|((spec, input), &axis)| {
            Some((spec, spec.dims().get(axis?), input.shape().get(axis?)))
        });
        let Some((first, first_dim, Some(&rows))) = counts.next() else { return Ok(false) };
        match counts.find(|(_, _, other_rows)| *other_rows != Some(&rows)) {
            Some((other, dim @ Some(Dim::Free(_)), Some(&other_rows))) if dim == first_dim => {
                Err(SignatureError::RowsDisagree {
                    names: [first.name.clone(), other.name.clone()],
                    rows: [rows, other_rows],
                })
            }
            // The file does not say that they must agree, so the model is the judge: it may broadcast.
            Some(_) => Ok(false),
            // Empty outputs can be made without a run only if all of them have their rows first.
            None => Ok(rows > 0 || (layout.inputs.are_all_first() && layout.outputs.are_all_first())),
        }
    }

    pub fn run_batch(&self, batch: &[Tensor], options: &RunOptions) -> Result<Vec<Tensor>, RunError> {
        let Some(layout) = self.layout.as_ref().filter(|_| batch.len() == self.required.inputs.len()) else {
            let (positions, inputs) = batch.split_last().expect("a request that runs alone lists its inputs");
            return self.session.run(
                positions.values::<u64>()?.iter().map(|&at| &self.names[at as usize]).zip(inputs),
                Some(options),
            );
        };
        let (batched, whole) = batch.split_at(layout.inputs.0.iter().flatten().count());
        let (mut batched, mut whole) = (batched.iter(), whole.iter());
        let in_order = layout
            .inputs
            .0
            .iter()
            .filter_map(|axis| if axis.is_some() { batched.next() } else { whole.next() });
        let mut inputs: Vec<_> = in_order.cloned().collect();
        layout.inputs.to_declared(&mut inputs)?;
        let mut outputs = self.call_with(&inputs, Some(options))?;
        layout.outputs.to_rows_first(&mut outputs)?;
        Ok(outputs)
    }
}

fn merged_request(layout: &Layout, mut inputs: Vec<Tensor>) -> Request {
    layout.inputs.to_rows_first(&mut inputs).expect("each input has its batch axis");
    let may_pad = layout.lengths.mask_allows_padding(&inputs);
    let mut axes = layout.inputs.0.iter();
    let whole: Vec<_> = inputs.extract_if(.., |_| axes.next() == Some(&None)).collect();

    let request =
        if whole.is_empty() { Request::new(inputs) } else { Request::new(inputs).with_captured(whole) };
    if may_pad { request } else { request.unpadded() }
}
