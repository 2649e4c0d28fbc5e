//! Binds tensors to a session: turns a caller's named tensors into a batcher request, and a batch into a run.

pub(crate) mod given_inputs;
mod hold;
pub(crate) mod layout;
mod shortcut;

use std::sync::Arc;

pub use hold::Hold;
use jitney_batcher::Request;
use jitney_engine::{Cancel, Device, Fault, Inputs, Session};
use jitney_tensor::{Dim, Signature, SignatureError, Tensor, TensorSpec};
use layout::Layout;
pub(crate) use shortcut::{Caller, Shortcut};

/// A session, with its captured inputs and what the probe found about its rows.
#[derive(Clone)]
pub(crate) struct Binding {
    session: Arc<dyn Session>,
    /// What callers must send.
    required: Signature,
    /// The required inputs, then the captured ones, then those that have defaults in the file.
    accepted: Signature,
    /// `accepted` as the file has it, before any batch axis was freed.
    pub exported: Signature,
    /// For each accepted input, its position among the session's. If the session
    /// [takes requests](Session::takes_requests), that of their parameters follows.
    positions: Vec<usize>,
    constants: Vec<Tensor>,
    /// `None` if every request runs alone.
    pub layout: Option<Layout>,
    /// If it is set, `positions` ends with an input that callers do not see, which makes a run compute only this.
    pub shortcut: Option<Shortcut>,
}

/// How a request holds its tensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// It holds the inputs that have rows, rows first, and captures the other required ones. Its outputs come
    /// rows first too.
    Merged,
    /// It holds its inputs as they came, and captures a list of which inputs they are.
    Alone,
}

impl Binding {
    /// `captured` are constants for some of the session's inputs.
    pub fn new(session: Arc<dyn Session>, captured: &[(String, Tensor)]) -> Self {
        let signature = session.signature();
        let all = [&signature.inputs, session.optional_inputs()].concat();
        let is_free = |at: &usize| captured.iter().all(|(name, _)| *name != all[*at].name);

        let mut positions: Vec<_> = (0..signature.inputs.len()).filter(is_free).collect();
        let with_inputs = |positions: &[usize]| Signature {
            inputs: positions.iter().map(|&at| all[at].clone()).collect(),
            outputs: signature.outputs.clone(),
        };
        let required = with_inputs(&positions);
        positions
            .extend(captured.iter().filter_map(|(name, _)| all.iter().position(|spec| spec.name == *name)));
        positions.extend((signature.inputs.len()..all.len()).filter(is_free));
        let accepted = with_inputs(&positions);
        positions.extend(session.takes_requests().then_some(all.len()));
        let constants = captured.iter().map(|(_, constant)| constant.clone()).collect();
        Self {
            session,
            required,
            exported: accepted.clone(),
            accepted,
            positions,
            constants,
            layout: None,
            shortcut: None,
        }
    }

    /// The same binding, on another session of the same program.
    pub fn on(&self, session: Arc<dyn Session>) -> Self {
        Self { session, ..self.clone() }
    }

    /// For a session of a [program with a shortcut](jitney_engine::Program::with_shortcut).
    pub fn with_shortcut(mut self, shortcut: Shortcut) -> Self {
        self.positions.push(self.positions.len());
        Self { shortcut: Some(shortcut), ..self }
    }

    /// The kind of caller whose runs are measured at load.
    pub fn usual_caller(&self) -> Caller {
        self.shortcut.as_ref().map_or(Caller::Tensors, |shortcut| shortcut.caller)
    }

    pub fn session(&self) -> &Arc<dyn Session> {
        &self.session
    }

    /// The required inputs, and the outputs.
    pub fn signature(&self) -> &Signature {
        &self.required
    }

    /// As [`signature`](Self::signature), and then the inputs that callers may leave out.
    pub fn full_signature(&self) -> &Signature {
        &self.accepted
    }

    /// The captured inputs, each with its name.
    pub fn captured(&self) -> Vec<(String, Tensor)> {
        let names = self.accepted.inputs[self.required.inputs.len()..].iter().map(|spec| spec.name.clone());
        names.zip(self.constants.iter().cloned()).collect()
    }

    pub fn device(&self) -> Device {
        self.session.device()
    }

    pub fn isolation(&self) -> String {
        self.session.isolation()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device() != Device::Cpu
    }

    pub fn set_outputs(&mut self, outputs: Vec<TensorSpec>) {
        self.required.outputs.clone_from(&outputs);
        self.accepted.outputs = outputs;
    }

    /// Runs the required inputs once, as the model declares them.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Fault> {
        self.session.run(&self.place(inputs.iter().chain(&self.constants).enumerate()), &Cancel::default())
    }

    /// As [`call`](Self::call), but it takes the shortcut if there is one.
    pub fn call_shortcut(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>, Fault> {
        let switch = self.switch(self.usual_caller());
        let last = switch.iter().map(|switch| (self.accepted.inputs.len(), switch));
        let placed = self.place(inputs.iter().chain(&self.constants).enumerate().chain(last));
        self.session.run(&placed, &Cancel::default())
    }

    /// The value that makes a run take the shortcut.
    fn switch(&self, caller: Caller) -> Option<Tensor> {
        self.shortcut.as_ref().filter(|it| it.caller == caller).map(|_| Tensor::scalar(true))
    }

    /// `example` holds the required inputs.
    pub fn release_memory(&self, example: &[Tensor]) -> Result<(), Fault> {
        self.session.release_memory(&self.place(example.iter().chain(&self.constants).enumerate()))
    }

    /// Puts accepted inputs, each with its index, where the session expects them.
    fn place<'a>(&self, inputs: impl Iterator<Item = (usize, &'a Tensor)>) -> Vec<Option<Tensor>> {
        let mut placed = vec![None; self.positions.len()];
        inputs.for_each(|(at, input)| placed[self.positions[at]] = Some(input.clone()));
        placed
    }

    /// Gives the required inputs their names.
    pub fn named(&self, inputs: &[Tensor]) -> Vec<(String, Tensor)> {
        self.required.inputs.iter().map(|spec| spec.name.clone()).zip(inputs.iter().cloned()).collect()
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

    /// Checks named tensors, and makes a request that is merged only if it is like those that the probe tried.
    /// The `parameters` matter only to a session that takes requests.
    pub fn request(
        &self,
        named: Vec<(String, Tensor)>,
        caller: Caller,
        parameters: Option<&str>,
        hold: Option<Hold>,
    ) -> Result<(Request, Form), SignatureError> {
        let (inputs, mut optional) = self.bind(named)?;
        let is_whole = self.session.takes_requests()
            && (parameters.is_some() || inputs.is_empty() || inputs.iter().any(|it| it.rows() != Some(1)));
        // The probe has not seen a caller's own value for an optional input.
        if let Some(layout) = &self.layout
            && !is_whole
            && optional.iter().all(Option::is_none)
            && layout.was_probed_like(&inputs)
            && self.has_rows_to_merge(layout, &inputs)?
        {
            return Ok((merged_request(layout, inputs, self.switch(caller), hold), Form::Merged));
        }
        optional.extend(self.switch(caller).map(Some));
        if self.session.takes_requests() {
            optional.push(Tensor::from_strings(&[], [parameters.unwrap_or("{}")]).ok());
        }
        Ok((self.lone_request(inputs, optional, hold), Form::Alone))
    }

    fn lone_request(
        &self,
        mut inputs: Vec<Tensor>,
        optional: Vec<Option<Tensor>>,
        hold: Option<Hold>,
    ) -> Request {
        let mut free =
            self.required.inputs.iter().zip(&inputs).filter(|(spec, _)| spec.has_free_first_axis());
        let rows = free.find_map(|(_, input)| input.rows()).unwrap_or(1);
        let mut indices: Vec<_> = (0..inputs.len() as u64).collect();
        for (at, own) in optional.into_iter().enumerate() {
            if let Some(input) = own.or_else(|| self.constants.get(at).cloned()) {
                indices.push((self.required.inputs.len() + at) as u64);
                inputs.push(input);
            }
        }
        hold::attach(hold, &mut inputs);
        let indices = Tensor::new(&[indices.len()], indices).expect("the shape is their number");
        Request::new(inputs).with_captured(vec![indices]).alone(rows)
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

    /// Runs what the batcher has gathered from requests of this `form`.
    pub fn run_batch(&self, batch: &[Tensor], form: Form, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        if form == Form::Alone {
            let (indices, inputs) = batch.split_last().expect("a request that runs alone lists its inputs");
            let placed = self.place(indices.values::<u64>()?.iter().map(|&at| at as usize).zip(inputs));
            return self.run_placed(&placed, cancel);
        }
        let layout = self.layout.as_ref().expect("only a binding with a layout merges requests");
        let axes = &layout.inputs.0;
        let batched = (0..axes.len()).filter(|&at| axes[at].is_some());
        let whole = (0..axes.len()).filter(|&at| axes[at].is_none());
        let captured = (axes.len()..).zip(&self.constants);
        let switch = [self.accepted.inputs.len()];
        let mut placed = self.place(batched.chain(whole).chain(switch).zip(batch).chain(captured));
        for (&position, axis) in self.positions.iter().zip(axes) {
            if let (Some(input), Some(axis @ 1..)) = (&mut placed[position], *axis) {
                *input = input.front_to_axis(axis)?;
            }
        }
        let mut outputs = self.run_placed(&placed, cancel)?;
        if let Some(shortcut) = self.shortcut_taken(&placed) {
            shortcut.restore_outputs(&mut outputs, batch, layout)?;
        }
        layout.outputs.to_rows_first(&mut outputs)?;
        Ok(outputs)
    }

    fn run_placed(&self, placed: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let mut outputs = self.session.run(placed, cancel)?;
        let tokens = |ids: usize| placed[self.positions[ids]].as_ref()?.shape().get(1).copied();
        if let Some(shortcut) = self.shortcut_taken(placed)
            && let Some(tokens) = shortcut.first_token_of.and_then(tokens)
        {
            shortcut.restore_tokens(&mut outputs, tokens)?;
        }
        Ok(outputs)
    }

    fn shortcut_taken(&self, placed: &Inputs) -> Option<&Shortcut> {
        self.shortcut.as_ref().filter(|_| placed.last().is_some_and(Option::is_some))
    }
}

/// A `switch` is captured, so that runs which take the shortcut hold no caller who needs every output.
fn merged_request(
    layout: &Layout,
    mut inputs: Vec<Tensor>,
    switch: Option<Tensor>,
    hold: Option<Hold>,
) -> Request {
    layout.inputs.to_rows_first(&mut inputs).expect("each input has its batch axis");
    hold::attach(hold, &mut inputs);
    let may_pad = layout.lengths.mask_allows_padding(&inputs);
    let mut axes = layout.inputs.0.iter();
    let whole: Vec<_> = inputs.extract_if(.., |_| axes.next() == Some(&None)).chain(switch).collect();

    let request =
        if whole.is_empty() { Request::new(inputs) } else { Request::new(inputs).with_captured(whole) };
    if may_pad { request } else { request.unpadded() }
}
