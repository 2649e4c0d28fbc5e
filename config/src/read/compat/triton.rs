//! Triton's `config.pbtxt`.

use std::path::Path;

use jitney_protocol::{
    oip::metadata::datatype_in_config,
    pb::inference::{DataType, ModelConfig, ModelTensorReshape, model_queue_policy::TimeoutAction},
};

use super::{
    ensemble,
    instance_group::Instances,
    shared::{no_effect, policy_text},
};
use crate::{
    read::{
        folders::{MODEL_FILE, PYTHON_FILE},
        text_file::TextFile,
    },
    settings::*,
    spec::{Declared, DeclaredTensor, PipelineConfig, is_python, pool_name, stays_inside},
    value::ConfigError,
};

const INTRA_OP: &str = "intra_op_thread_count";

/// What reading a `config.pbtxt` depends on, apart from the file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TritonOptions {
    pub count_gpus: fn() -> usize,
    /// Whether a repository's model must have the file.
    pub needs_file: bool,
}

#[derive(Default)]
pub(crate) struct TritonConfig {
    pub settings: Layer,
    pub declared: Declared,
    /// `None` leaves it to what a version's folder holds.
    pub model_file: Option<String>,
    pub pipeline: Option<PipelineConfig>,
    pub warnings: Vec<String>,
}

/// `name` is the model's, which comes from its folder.
pub(crate) fn read(path: &Path, name: &str, options: TritonOptions) -> Result<TritonConfig, ConfigError> {
    let file = TextFile::read(path)?;
    let model: ModelConfig = file.text_proto()?;
    let pipeline = ensemble::read(&model, &file)?;
    refuse_unsupported(&model, &file)?;
    let instances = Instances::of(&model.instance_group, options.count_gpus);
    let mut warnings: Vec<_> =
        ignored(&model, name).map(|field| no_effect(&file.origin_of(field), field)).collect();
    if instances.drops_cpu_groups {
        let origin = file.origin_of("instance_group");
        warnings
            .push(format!("{origin}: a model runs on GPUs or on the CPU, so its CPU instances are left out"));
    }
    let model_file = match &model.default_model_filename[..] {
        "" if has_python_backend(&model) => Some(PYTHON_FILE.into()),
        "" if model.backend.is_empty() && model.platform.is_empty() => None,
        "" => Some(MODEL_FILE.into()),
        name if has_python_backend(&model) && !is_python(name.as_ref()) => {
            let problem =
                format!("`backend` is \"python\", but `default_model_filename` is {name:?}; name a .py file");
            return Err(file.origin_of("default_model_filename").error(problem));
        }
        name => Some(inside_the_folder(name, "default_model_filename", &file)?.into()),
    };

    let mut declared = Declared::default();
    for input in &model.input {
        declared.inputs.push(declare(
            &input.name,
            input.data_type(),
            &input.dims,
            input.reshape.as_ref(),
            &file,
        )?);
    }
    for output in &model.output {
        let tensor = declare(&output.name, output.data_type(), &output.dims, output.reshape.as_ref(), &file)?;
        declared
            .outputs
            .push(DeclaredTensor { labels: read_labels(&output.label_filename, &file)?, ..tensor });
    }
    let settings = settings(&model, instances, &file, name)?;
    declared.file = Some(model);
    Ok(TritonConfig { settings, declared, model_file, pipeline, warnings })
}

fn has_python_backend(model: &ModelConfig) -> bool {
    model.backend.eq_ignore_ascii_case("python")
}

/// The `shared_name` of a pool that only this model uses.
pub(crate) fn own_pool(name: &str) -> String {
    if pool_name(name) == pool_name("default") { format!("model {name}") } else { name.into() }
}

fn refuse_unsupported(model: &ModelConfig, file: &TextFile) -> Result<(), ConfigError> {
    const RAGGED: &str = "Jitney does not join requests into one ragged tensor; export the model with a mask, so that it can pad";
    let (inputs, outputs) = (&model.input, &model.output);
    let is_onnx = |given: &str, onnx| given.is_empty() || given.eq_ignore_ascii_case(onnx);
    let unsupported = [
        (
            "platform",
            !is_onnx(&model.platform, "onnxruntime_onnx")
                && !has_python_backend(model)
                && !ensemble::is_ensemble(model),
            "Jitney runs ONNX files and Python; export the model, and write \"onnxruntime_onnx\"",
        ),
        (
            "backend",
            !is_onnx(&model.backend, "onnxruntime") && !has_python_backend(model),
            "Jitney runs ONNX files and Python; export the model and write \"onnxruntime\", or wrap it and write \"python\"",
        ),
        ("runtime", !is_onnx(&model.runtime, "libtriton_onnxruntime.so"), "Jitney loads no other backend"),
        ("max_batch_size", model.max_batch_size() < 0, "it is negative"),
        (
            "sequence_batching",
            model.sequence_batching.is_some(),
            "Jitney keeps no state between requests; send the state as an input",
        ),
        (
            "decoupled",
            model.model_transaction_policy.is_some_and(|it| it.decoupled),
            "Jitney gives each request exactly one reply",
        ),
        ("allow_ragged_batch", inputs.iter().any(|it| it.allow_ragged_batch), RAGGED),
        ("batch_input", !model.batch_input.is_empty(), RAGGED),
        ("batch_output", !model.batch_output.is_empty(), RAGGED),
        (
            "is_shape_tensor",
            inputs.iter().any(|it| it.is_shape_tensor) || outputs.iter().any(|it| it.is_shape_tensor),
            "only TensorRT has shape tensors",
        ),
        (
            "is_non_linear_format_io",
            inputs.iter().any(|it| it.is_non_linear_format_io)
                || outputs.iter().any(|it| it.is_non_linear_format_io),
            "only TensorRT has such formats",
        ),
        (
            "model_operations",
            model.model_operations.as_ref().is_some_and(|it| !it.op_library_filename.is_empty()),
            "Jitney loads no libraries of operators",
        ),
        (
            "model_repository_agents",
            model.model_repository_agents.is_some(),
            "Jitney runs no agents; check or decrypt the files before they reach the repository",
        ),
    ];
    match unsupported.into_iter().find(|(_, is_used, _)| *is_used) {
        Some((field, _, reason)) => {
            Err(file.origin_of(field).error(format_args!("`{field}` cannot be honoured: {reason}")))
        }
        None => Ok(()),
    }
}

fn ignored<'a>(model: &'a ModelConfig, name: &str) -> impl Iterator<Item = &'a str> {
    let batching = model.dynamic_batching.clone().unwrap_or_default();
    let queue = batching.default_queue_policy.unwrap_or_default();
    let fields = [
        ("name", !model.name.is_empty() && model.name != name),
        ("preferred_batch_size", !batching.preferred_batch_size.is_empty()),
        ("preserve_ordering", batching.preserve_ordering),
        ("priority_levels", batching.priority_levels > 0),
        ("default_priority_level", batching.default_priority_level > 0),
        ("priority_queue_policy", !batching.priority_queue_policy.is_empty()),
        ("timeout_action", queue.timeout_action() == TimeoutAction::Delay),
        ("rate_limiter", model.instance_group.iter().any(|it| it.rate_limiter.is_some())),
        ("optimization", model.optimization.is_some()),
        ("model_warmup", !model.model_warmup.is_empty()),
        ("response_cache", model.response_cache.is_some_and(|it| it.enable)),
        ("model_metrics", model.model_metrics.is_some()),
        ("metric_tags", !model.metric_tags.is_empty()),
        ("cc_model_filenames", !model.cc_model_filenames.is_empty()),
    ];
    // Threads belong to a pool, so only a model with a pool of its own can set them.
    let is_ignored = |key: &&String| *key != INTRA_OP || model.instance_group.is_empty();
    // A Python model reads its own parameters.
    let parameters = model.parameters.keys().filter(|_| !has_python_backend(model)).filter(is_ignored);
    fields
        .into_iter()
        .filter(|(_, is_given)| *is_given)
        .map(|(field, _)| field)
        .chain(ensemble::ignored(model).map(|field| -> &str { field }))
        .chain(parameters.map(String::as_str))
}

fn settings(
    model: &ModelConfig,
    instances: Instances,
    file: &TextFile,
    name: &str,
) -> Result<Layer, ConfigError> {
    let number = |number: u64| (number > 0).then(|| number.to_string());
    let batching = model.dynamic_batching.clone().unwrap_or_default();
    let (delay, queue) =
        (batching.max_queue_delay_microseconds, batching.default_queue_policy.unwrap_or_default());
    let timeout = Some(queue.default_timeout_microseconds)
        .filter(|&it| it > delay && queue.timeout_action() == TimeoutAction::Reject);
    let Instances { workers, device, .. } = instances;
    let max_batch_size = model.max_batch_size().unsigned_abs();
    let threads = model
        .parameters
        .get(INTRA_OP)
        .map(|it| it.string_value.clone())
        .filter(|it| workers > 0 && it != "0");
    // Triton's queue counts requests, which are taken to have a row each.
    let batches = queue.max_queue_size.div_ceil(max_batch_size.max(1));

    let mut layer = Layer::default();
    for (field, setting, value) in [
        ("version_policy", VERSION_POLICY, policy_text(model.version_policy.as_ref())),
        ("max_batch_size", MAX_BATCH_SIZE, number(max_batch_size.into())),
        ("max_queue_delay_microseconds", BATCH_TIMEOUT_MICROS, number(delay)),
        ("max_queue_size", MAX_ENQUEUED_BATCHES, number(batches.into())),
        ("default_timeout_microseconds", REQUEST_TIMEOUT, timeout.map(|micros| format!("{micros}us"))),
        ("instance_group", SHARED_NAME, (workers > 0).then(|| own_pool(name))),
        ("instance_group", DEVICE, device),
        ("instance_group", NUM_BATCH_THREADS, number(workers)),
        (INTRA_OP, INTRA_OP_THREADS, threads),
    ] {
        layer.set_some(setting, value, file.origin_of(field))?;
    }
    Ok(layer)
}

fn declare(
    name: &str,
    data_type: DataType,
    dims: &[i64],
    reshape: Option<&ModelTensorReshape>,
    file: &TextFile,
) -> Result<DeclaredTensor, ConfigError> {
    let (origin, reshape) = (file.origin_of(name), reshape.map(|reshape| reshape.shape.clone()));
    // The free dimensions, and the elements in the others.
    let size = |dims: &[i64]| {
        let fixed = dims.iter().filter(|&&dim| dim != -1);
        let elements =
            fixed.clone().try_fold(1u64, |elements, &dim| elements.checked_mul(dim.try_into().ok()?));
        Some((dims.len() - fixed.count(), elements?))
    };
    if size(dims).is_none() {
        return Err(
            origin.error(format_args!("the `dims` of `{name}` must be sizes or -1, but are {dims:?}"))
        );
    } else if let Some(shape) = reshape.as_ref().filter(|shape| size(shape) != size(dims)) {
        return Err(origin.error(format_args!("`{name}` cannot be reshaped between {dims:?} and {shape:?}; they need the same elements, and as many -1s")));
    }
    let datatype = datatype_in_config(data_type);
    Ok(DeclaredTensor { name: name.into(), datatype, dims: dims.into(), reshape, labels: Vec::new(), origin })
}

fn read_labels(name: &str, file: &TextFile) -> Result<Vec<String>, ConfigError> {
    if name.is_empty() {
        return Ok(Vec::new());
    }
    let name = inside_the_folder(name, "label_filename", file)?;
    let label_file = TextFile::read(&file.origin_of("label_filename").folder().join(name))?;
    let mut labels: Vec<_> = label_file.lines().map(|(_, label)| label.to_owned()).collect();
    // A blank line within the file is a class with no name, so that later ones keep their numbers.
    while labels.pop_if(|label| label.is_empty()).is_some() {}
    Ok(labels)
}

fn inside_the_folder<'a>(name: &'a str, field: &str, file: &TextFile) -> Result<&'a str, ConfigError> {
    let is_inside = stays_inside(name);
    let problem = || {
        file.origin_of(field)
            .error(format_args!("`{field}` must name a file in the model's folder, but is {name:?}"))
    };
    is_inside.then_some(name).ok_or_else(problem)
}
