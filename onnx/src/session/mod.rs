//! One ONNX Runtime session, in whichever process opens it.

#[allow(unsafe_code)]
mod c_api;
mod values;

use std::{
    cell::OnceCell,
    ffi::CString,
    path::Path,
    sync::{Arc, Mutex},
};

use c_api::Side;
use jitney_engine::{Cancel, Device, Fault, Inputs, Interrupt, Session};
use jitney_tensor::{Dim, Signature, Tensor, TensorSpec};
use ort::{
    session::{RunOptions, builder::SessionBuilder},
    value::{Outlet, ValueType},
};

use crate::{fault, library::Runtime};

pub(crate) struct OnnxSession {
    session: ort::session::Session,
    device: Device,
    /// Held during a run on a GPU, whose provider is not safe to share.
    turn: Mutex<()>,
    warnings: Vec<String>,
    signature: Signature,
    optional_inputs: Vec<TensorSpec>,
    /// The required inputs' names, and then the optional ones'.
    input_names: Vec<CString>,
    output_names: Vec<CString>,
}

pub(crate) struct Source<'a> {
    pub graph: &'a [u8],
    pub weights_folder: Option<&'a Path>,
}

/// The options of one thread's runs. They hold the flag that ends a run after its current operator.
struct Run(RunOptions);

impl OnnxSession {
    pub fn open(
        runtime: &Runtime,
        builder: ort::Result<SessionBuilder>,
        Source { graph, weights_folder }: Source<'_>,
        device: Device,
    ) -> Result<Self, Fault> {
        let mut builder = builder.map_err(Fault::other)?;
        if let Some(folder) = weights_folder {
            let key = "session.model_external_initializers_file_folder_path";
            builder = builder.with_config_entry(key, folder.to_string_lossy()).map_err(Fault::other)?;
        }
        let session =
            builder.commit_from_memory(graph).map_err(|error| fault::of_load(&error, runtime.version()))?;

        let (mut signature, mut optional_inputs) = (Signature::default(), Vec::new());
        for (at, input) in session.inputs().iter().enumerate() {
            match input.dtype() {
                ValueType::Optional(inner) => optional_inputs.extend(spec(input.name(), inner, false)),
                kind => signature.inputs.push(
                    spec(input.name(), kind, c_api::has_known_rank(&session, Side::Input, at))
                        .ok_or_else(|| cannot_carry("input", input))?,
                ),
            }
        }
        optional_inputs.extend(
            session.overridable_initializers().iter().filter_map(|it| spec(it.name(), it.dtype(), false)),
        );
        let mut warnings = Vec::new();
        for (at, output) in session.outputs().iter().enumerate() {
            match spec(output.name(), output.dtype(), c_api::has_known_rank(&session, Side::Output, at)) {
                Some(spec) => signature.outputs.push(spec),
                None if signature.outputs.is_empty() && at + 1 == session.outputs().len() => {
                    return Err(cannot_carry("output", output));
                }
                None => warnings.push(format!("leaving out an output: {}", cannot_carry("output", output))),
            }
        }
        let input_names = signature.inputs.iter().chain(&optional_inputs).map(c_name).collect();
        let output_names = signature.outputs.iter().map(c_name).collect();
        Ok(Self {
            session,
            device,
            turn: Mutex::new(()),
            warnings,
            signature,
            optional_inputs,
            input_names,
            output_names,
        })
    }

    fn run_with(&self, inputs: &Inputs, options: &RunOptions) -> ort::Result<Vec<Tensor>> {
        let names =
            self.input_names.iter().zip(inputs).filter_map(|(name, input)| input.as_ref().map(|_| name));
        let lent: Vec<_> = inputs.iter().flatten().map(values::lend).collect::<ort::Result<_>>()?;
        let _turn = (self.device != Device::Cpu).then(|| self.turn.lock());
        let outputs = c_api::run(&self.session, names, &lent, &self.output_names, options)?;
        outputs.into_iter().map(|output| values::keep(output, &lent)).collect()
    }
}

impl Session for OnnxSession {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn optional_inputs(&self) -> &[TensorSpec] {
        &self.optional_inputs
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn device(&self) -> Device {
        self.device
    }

    fn run(&self, inputs: &Inputs, cancel: &Cancel) -> Result<Vec<Tensor>, Fault> {
        let run = Run::of_this_thread().map_err(Fault::other)?;
        cancel.watch(run.clone(), || self.run_with(inputs, &run.0)).map_err(fault::of_run)
    }

    /// The runtime shrinks its arena only at the end of a run that asks for it. A GPU keeps its memory.
    fn release_memory(&self, example: &Inputs) -> Result<(), Fault> {
        if self.device == Device::Cpu {
            let mut options = RunOptions::new().map_err(Fault::other)?;
            options.set("memory.enable_memory_arena_shrinkage", "cpu:0").map_err(Fault::other)?;
            self.run_with(example, &options).map_err(fault::of_run)?;
        }
        Ok(())
    }
}

impl Run {
    /// A thread keeps its options from run to run, which saves a small request two allocations.
    fn of_this_thread() -> ort::Result<Arc<Self>> {
        thread_local!(static KEPT: OnceCell<Arc<Run>> = const { OnceCell::new() });
        KEPT.with(|kept| match kept.get() {
            Some(run) => run.0.unterminate().map(|()| run.clone()),
            None => RunOptions::new().map(|options| kept.get_or_init(|| Arc::new(Self(options))).clone()),
        })
    }
}

impl Interrupt for Run {
    fn interrupt(&self) {
        // If it fails, the run goes on to its end, as it would have anyway.
        let _ = self.0.terminate();
    }
}

fn c_name(spec: &TensorSpec) -> CString {
    CString::new(spec.name.as_str()).expect("the name came from a C string")
}

/// `None` for a value that is no tensor, or whose type the protocols lack.
fn spec(name: &str, kind: &ValueType, has_known_rank: bool) -> Option<TensorSpec> {
    let ValueType::Tensor { ty, shape, dimension_symbols } = kind else { return None };
    let dim =
        |(&length, symbol): (&i64, &String)| length.try_into().map_or(Dim::Free(symbol.clone()), Dim::Fixed);
    let dims = (has_known_rank || !shape.is_empty())
        .then(|| shape.iter().zip(dimension_symbols.iter()).map(dim).collect());
    Some(TensorSpec { name: name.into(), datatype: values::datatype(*ty)?, shape: dims })
}

fn cannot_carry(role: &str, outlet: &Outlet) -> Fault {
    Fault::other(format_args!(
        "{role} `{}` is {}, which no protocol can carry; export it as a plain tensor",
        outlet.name(),
        outlet.dtype()
    ))
}
