//! One ONNX Runtime session.
//!
//! On the CPU, all of a model's workers run it at the same time, which keeps one copy of the weights in memory and in
//! the processor's caches. On a GPU each worker has its own, and so its own stream.

#[allow(unsafe_code)]
mod c_api;
mod values;

use std::{ffi::CString, path::Path, sync::Mutex};

use c_api::Side;
pub(crate) use c_api::runtime_version;
use jitney_config::Device;
use jitney_tensor::{Dim, Signature, Tensor, TensorSpec};
use ort::{
    ErrorCode, ep,
    session::{
        RunOptions,
        builder::{AutoDevicePolicy, SessionBuilder},
    },
    value::{Outlet, ValueType},
};

use crate::{
    RunError,
    error::{fault_in, without_source_paths},
    runtime::Runtime,
};

pub(crate) struct Session {
    session: ort::session::Session,
    device: Device,
    /// Held during a run on a GPU, whose provider is not safe to share.
    turn: Mutex<()>,
    signature: Signature,
    optional_inputs: Vec<TensorSpec>,
    output_names: Vec<CString>,
}

impl Session {
    /// `helpers` is the number of threads that ONNX Runtime adds to those that call [`run`](Self::run).
    /// An error is a sentence with a remedy.
    pub fn load(
        runtime: &Runtime,
        graph: &[u8],
        weights_folder: &Path,
        device: Device,
        helpers: usize,
    ) -> Result<Self, String> {
        let mut builder =
            builder(runtime, weights_folder, device, helpers).map_err(|error| error.to_string())?;
        let session = builder.commit_from_memory(graph).map_err(|error| explain(&error, runtime))?;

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
        for (at, output) in session.outputs().iter().enumerate() {
            match spec(output.name(), output.dtype(), c_api::has_known_rank(&session, Side::Output, at)) {
                Some(spec) => signature.outputs.push(spec),
                None if signature.outputs.is_empty() && at + 1 == session.outputs().len() => {
                    return Err(cannot_carry("output", output));
                }
                None => tracing::warn!("leaving out an output: {}", cannot_carry("output", output)),
            }
        }
        let output_names = signature.outputs.iter().map(c_name).collect();
        Ok(Self { session, device, turn: Mutex::new(()), signature, optional_inputs, output_names })
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device != Device::Cpu
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The inputs that have defaults in the file, which the signature leaves out.
    pub fn optional_inputs(&self) -> &[TensorSpec] {
        &self.optional_inputs
    }

    /// Returns every output, in the signature's order.
    pub fn run<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a CString, &'a Tensor)>,
        options: Option<&RunOptions>,
    ) -> Result<Vec<Tensor>, RunError> {
        let lent = inputs.map(|(name, input)| Ok((name.as_c_str(), values::lend(input)?)));
        let (names, values): (Vec<_>, Vec<_>) = lent.collect::<ort::Result<_>>()?;
        let _turn = self.is_on_gpu().then(|| self.turn.lock());
        let outputs = c_api::run(&self.session, &names, &values, &self.output_names, options)?;
        Ok(outputs.into_iter().map(|output| values::keep(output, &values)).collect::<ort::Result<_>>()?)
    }
}

pub(crate) fn c_name(spec: &TensorSpec) -> CString {
    CString::new(spec.name.as_str()).expect("the name came from a C string")
}

/// Loads the device's libraries, as the first session on it would.
pub(crate) fn try_device(runtime: &Runtime, device: Device) -> ort::Result<()> {
    builder(runtime, Path::new(""), device, 0).map(drop)
}

fn builder(
    runtime: &Runtime,
    weights_folder: &Path,
    device: Device,
    helpers: usize,
) -> ort::Result<SessionBuilder> {
    let provider = match device {
        Device::Cpu => ep::CPU::default().with_arena_allocator(true).build(),
        // The default search tries every algorithm for every new shape, which takes up to seconds.
        Device::Cuda(number) => (ep::CUDA::default().with_device_id(number.into()))
            .with_conv_algorithm_search(ep::cuda::ConvAlgorithmSearch::Heuristic)
            .build(),
    };
    Ok(ort::session::Session::builder(&runtime.environment)?
        // `ort` would let the runtime choose any device. A provider that is named, as next, comes first.
        .with_auto_device(AutoDevicePolicy::PreferCPU)?
        .with_execution_providers([provider.error_on_failure()])?
        .with_intra_threads(1 + helpers)?
        .with_inter_threads(1)?
        .with_config_entry(
            "session.model_external_initializers_file_folder_path",
            Path::new(".").join(weights_folder).to_string_lossy(),
        )?
        // Helpers spin between the operators of a run, but not between runs, so an idle server is idle.
        .with_config_entry("session.force_spinning_stop", "1")?
        // A pattern is cached for every input shape, without bound, and callers choose the shapes.
        .with_memory_pattern(false)?)
}

fn explain(error: &ort::Error, runtime: &Runtime) -> String {
    let (message, version) = (without_source_paths(error.message()), runtime.version());
    match error.code() {
        ErrorCode::InvalidProtobuf | ErrorCode::NoModel => {
            "it is not an ONNX model, or it is truncated or corrupt; copy or export it again".into()
        }
        _ if fault_in(&message).is_some() => {
            format!(
                "the device cannot take it; check its free memory and its driver. ONNX Runtime says: {message}"
            )
        }
        _ if message.to_lowercase().contains("external") => {
            format!(
                "its external weights cannot be read; copy the weights file again. ONNX Runtime says: {message}"
            )
        }
        _ => format!(
            "ONNX Runtime {version} cannot run it; export it again with operators and an opset that this \
             version supports, or set ORT_DYLIB_PATH to a newer one. It says: {message}"
        ),
    }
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

fn cannot_carry(role: &str, outlet: &Outlet) -> String {
    format!(
        "{role} `{}` is {}, which no protocol can carry; export it as a plain tensor",
        outlet.name(),
        outlet.dtype()
    )
}
