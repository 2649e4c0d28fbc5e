//! Makes a pipeline of models that already serve. Nothing runs, so it needs no thread of its own.

use std::{collections::BTreeMap, sync::Arc};

use jitney_config::{ConfigError, MOST_STEPS, QueueConfig};
use jitney_protocol::oip::View;
use jitney_protocol::records::Schema;

use crate::{
    servable::{Directory, Joined, Kind, Loaded, Model, Pipeline, Plan, StepModel},
    tasks::{TaskModel, text::NoText},
};

/// `models` has each step's.
pub(crate) fn join(
    config: &QueueConfig,
    models: &[Model],
    directory: &Directory,
) -> Result<Loaded, ConfigError> {
    let steps = config.pipeline().expect("only a pipeline is joined");
    let total_steps = models.iter().map(|model| 1 + model.total_steps()).sum();
    if total_steps > MOST_STEPS {
        return Err(steps.origin.error(format_args!(
            "it has {total_steps} steps, with those of any pipelines among them, and the limit is {MOST_STEPS}"
        )));
    }
    let step_models: Vec<_> = models.iter().map(step_model).collect();
    let plan = Plan::new(steps.clone(), &config.declared, &step_models)?;
    let schema = Schema::new(&plan.public.required, &plan.public.accepted, &config.columns);
    schema.check().map_err(|problem| config.origins.of("columns").unwrap_or(&steps.origin).error(problem))?;
    let examples: Vec<_> = models.iter().map(|model| model.example().unwrap_or_default()).collect();
    let (example, classes) = (plan.example(&examples), classes(config, &plan, models));
    let pipeline = Pipeline::new(plan, directory.clone());
    let models = models.iter().map(|model| Arc::downgrade(&model.loaded)).collect();
    Ok(Loaded {
        config: config.clone(),
        kind: Kind::Pipeline(Box::new(Joined { pipeline, example, total_steps, models })),
        task: TaskModel::NoText(NoText::NotATextModel("it is a pipeline".into())),
        classes,
    })
}

fn step_model(model: &Model) -> StepModel<'_> {
    let file = model.config().declared.file.as_ref();
    let view = View::new(model.signature(), model.full_signature(), file, 1);
    StepModel {
        version: model.version(),
        is_batched: view.config.max_batch_size() > 0,
        signature: model.full_signature(),
        required_inputs: model.signature().inputs.len(),
        listed_outputs: model.config().declared.outputs.iter().map(|output| &*output.name).collect(),
    }
}

/// An output has the classes of the step that makes it, unless the pipeline has a label file for it.
fn classes(config: &QueueConfig, plan: &Plan, models: &[Model]) -> BTreeMap<String, Vec<String>> {
    let mut classes = BTreeMap::new();
    for (step, model) in plan.steps().zip(models) {
        for (own, name) in step.outputs {
            let is_output = plan.public.required.output_index(name).is_ok();
            classes
                .extend(model.classes().get(own).filter(|_| is_output).map(|it| (name.into(), it.clone())));
        }
    }
    classes.extend(config.declared.labels());
    classes
}
