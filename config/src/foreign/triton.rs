//! Triton's `config.pbtxt`.

use std::{collections::BTreeSet, path::Path};

use jitney_protocol::{
    oip::metadata::datatype_in_config,
    pb::{
        files::{Tensor, TritonModel, dynamic_batching::queue_policy::Action},
        inference::model_instance_group::Kind,
    },
};

use super::{no_effect, policy_text};
use crate::{
    ConfigError, Declared, DeclaredTensor, layer::Layer, resolve::pool_name, settings::*, text_file::TextFile,
};

pub(crate) const FILE_NAME: &str = "config.pbtxt";
const INTRA_OP: &str = "intra_op_thread_count";

#[derive(Default)]
pub(crate) struct TritonConfig {
    pub settings: Layer,
    pub declared: Declared,
    pub model_file: Option<String>,
    pub warnings: Vec<String>,
}

/// `name` is the model's, which comes from its folder.
pub(crate) fn read(path: &Path, name: &str) -> Result<TritonConfig, ConfigError> {
    let file = TextFile::read(path)?;
    let model: TritonModel = file.text_proto()?;
    refuse_what_is_lacking(&model, &file)?;
    let tensors = |all: &[Tensor]| all.iter().map(|it| declare(it, &file)).collect::<Result<_, _>>();
    let model_file = Some(&model.default_model_filename).filter(|name| !name.is_empty());
    Ok(TritonConfig {
        settings: settings(&model, &file, name)?,
        declared: Declared {
            is_batched: model.max_batch_size > 0,
            inputs: tensors(&model.input)?,
            outputs: tensors(&model.output)?,
        },
        model_file: model_file
            .map(|name| inside_the_folder(name, "default_model_filename", &file))
            .transpose()?
            .map(Into::into),
        warnings: ignored(&model, name).map(|field| no_effect(&file.origin_of(field), field)).collect(),
    })
}

fn refuse_what_is_lacking(model: &TritonModel, file: &TextFile) -> Result<(), ConfigError> {
    const RAGGED: &str = "Jitney does not join requests into one ragged tensor; export the model with a mask, so that it can pad";
    let any_tensor = |has: fn(&Tensor) -> bool| model.input.iter().chain(&model.output).any(has);
    let is_onnx = |given: &str, onnx| given.is_empty() || given.eq_ignore_ascii_case(onnx);
    let lacking = [
        (
            "ensemble_scheduling",
            model.ensemble_scheduling.is_some(),
            "Jitney has no ensembles; call each step from the client",
        ),
        (
            "platform",
            !is_onnx(&model.platform, "onnxruntime_onnx"),
            "Jitney runs only ONNX files; export the model, and write \"onnxruntime_onnx\"",
        ),
        (
            "backend",
            !is_onnx(&model.backend, "onnxruntime"),
            "Jitney runs only ONNX files; export the model, and write \"onnxruntime\"",
        ),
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
        ("allow_ragged_batch", any_tensor(|it| it.allow_ragged_batch), RAGGED),
        ("batch_input", !model.batch_input.is_empty(), RAGGED),
        ("batch_output", !model.batch_output.is_empty(), RAGGED),
        ("is_shape_tensor", any_tensor(|it| it.is_shape_tensor), "only TensorRT has shape tensors"),
        (
            "is_non_linear_format_io",
            any_tensor(|it| it.is_non_linear_format_io),
            "only TensorRT has such formats",
        ),
        ("model_operations", model.model_operations.is_some(), "Jitney loads no libraries of operators"),
        (
            "model_repository_agents",
            model.model_repository_agents.is_some(),
            "Jitney runs no agents; check or decrypt the files before they reach the repository",
        ),
    ];
    match lacking.into_iter().find(|(_, is_used, _)| *is_used) {
        Some((field, _, reason)) => {
            Err(file.origin_of(field).error(format_args!("`{field}` cannot be honoured: {reason}")))
        }
        None => Ok(()),
    }
}

fn ignored<'a>(model: &'a TritonModel, name: &str) -> impl Iterator<Item = &'a str> {
    let batching = model.dynamic_batching.clone().unwrap_or_default();
    let queue = batching.default_queue_policy.unwrap_or_default();
    let fields = [
        ("name", !model.name.is_empty() && model.name != name),
        ("preferred_batch_size", !batching.preferred_batch_size.is_empty()),
        ("preserve_ordering", batching.preserve_ordering),
        ("priority_levels", batching.priority_levels > 0),
        ("default_priority_level", batching.default_priority_level > 0),
        ("priority_queue_policy", !batching.priority_queue_policy.is_empty()),
        ("timeout_action", queue.timeout_action() == Action::Delay),
        ("rate_limiter", model.instance_group.iter().any(|it| it.rate_limiter.is_some())),
        ("optimization", model.optimization.is_some()),
        ("model_warmup", !model.model_warmup.is_empty()),
        ("response_cache", model.response_cache.is_some_and(|it| it.enable)),
        ("model_metrics", model.model_metrics.is_some()),
        ("metric_tags", !model.metric_tags.is_empty()),
        ("cc_model_filenames", !model.cc_model_filenames.is_empty()),
        ("runtime", !model.runtime.is_empty()),
    ];
    // Threads belong to a pool, so only a model with a pool of its own can set them.
    let parameters =
        model.parameters.keys().filter(|key| *key != INTRA_OP || model.instance_group.is_empty());
    fields
        .into_iter()
        .filter(|(_, is_given)| *is_given)
        .map(|(field, _)| field)
        .chain(parameters.map(String::as_str))
}

fn settings(model: &TritonModel, file: &TextFile, name: &str) -> Result<Layer, ConfigError> {
    let number = |number: u64| (number > 0).then(|| number.to_string());
    let batching = model.dynamic_batching.clone().unwrap_or_default();
    let (delay, queue) =
        (batching.max_queue_delay_microseconds, batching.default_queue_policy.unwrap_or_default());
    let timeout = Some(queue.default_timeout_microseconds)
        .filter(|&it| it > delay && queue.timeout_action() == Action::Reject);
    let (workers, gpus) = instances(model);
    let own_pool =
        if pool_name(name) == pool_name("default") { format!("model {name}") } else { name.into() };
    let threads = model
        .parameters
        .get(INTRA_OP)
        .map(|it| it.string_value.clone())
        .filter(|it| workers > 0 && it != "0");
    // Triton's queue counts requests, which are taken to have a row each.
    let batches = queue.max_queue_size.div_ceil(model.max_batch_size.max(1));

    let mut layer = Layer::default();
    for (field, setting, value) in [
        ("version_policy", VERSION_POLICY, policy_text(model.version_policy.as_ref())),
        ("max_batch_size", MAX_BATCH_SIZE, number(model.max_batch_size.into())),
        ("max_queue_delay_microseconds", BATCH_TIMEOUT_MICROS, number(delay)),
        ("max_queue_size", MAX_ENQUEUED_BATCHES, number(batches.into())),
        ("default_timeout_microseconds", REQUEST_TIMEOUT, timeout.map(|micros| format!("{micros}us"))),
        ("instance_group", SHARED_NAME, (workers > 0).then_some(own_pool)),
        ("instance_group", DEVICE, gpus),
        ("instance_group", NUM_BATCH_THREADS, number(workers)),
        (INTRA_OP, INTRA_OP_THREADS, threads),
    ] {
        layer.set_some(setting, value, file.origin_of(field))?;
    }
    Ok(layer)
}

/// How many there are, and the GPUs that they ask for. Triton's `count` is for each GPU.
fn instances(model: &TritonModel) -> (u64, Option<String>) {
    let (mut workers, mut gpus) = (0, BTreeSet::new());
    for group in model.instance_group.iter().filter(|it| !it.passive) {
        workers += u64::from(group.count.max(1)) * group.gpus.len().max(1) as u64;
        gpus.extend(
            group
                .gpus
                .iter()
                .copied()
                .chain((group.kind() == Kind::Gpu && group.gpus.is_empty()).then_some(0)),
        );
    }
    let gpus: Vec<_> = gpus.iter().map(|number| format!("cuda:{number}")).collect();
    (workers, (!gpus.is_empty()).then(|| gpus.join(",")))
}

fn declare(tensor: &Tensor, file: &TextFile) -> Result<DeclaredTensor, ConfigError> {
    let (name, dims, origin) = (&tensor.name, &tensor.dims, file.origin_of(&tensor.name));
    let reshape = tensor.reshape.as_ref().map(|reshape| reshape.shape.clone());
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

    let mut labels = Vec::new();
    if !tensor.label_filename.is_empty() {
        let path = origin.folder().join(inside_the_folder(&tensor.label_filename, "label_filename", file)?);
        labels = TextFile::read(&path)?.lines().map(|(_, label)| label.to_owned()).collect();
        // A blank line within the file is a class with no name, so that later ones keep their numbers.
        while labels.pop_if(|label| label.is_empty()).is_some() {}
    }
    let datatype = datatype_in_config(tensor.data_type());
    Ok(DeclaredTensor { name: name.clone(), datatype, dims: dims.clone(), reshape, labels, origin })
}

fn inside_the_folder<'a>(name: &'a str, field: &str, file: &TextFile) -> Result<&'a str, ConfigError> {
    let is_inside = crate::stays_inside(name);
    let problem = || {
        file.origin_of(field)
            .error(format_args!("`{field}` must name a file in the model's folder, but is {name:?}"))
    };
    is_inside.then_some(name).ok_or_else(problem)
}
