//! `jitney inspect`: what `serve` would find out about each model, and the settings that it would choose.

use std::io::{self, Write};

use jitney_batcher::{BatchReport, CostCurve, CostPoint, Observer, Pool};
use jitney_config::{QueueConfig, ServeArgs, Setup, Source};
use jitney_models::{
    Catalog, CatalogObserver, Directory, Model, Outcome, StepSummary, Trigger,
    runtime::{Runtime, count_gpus},
};
use serde_json::{Value, json};
use toml::Table;

use crate::{
    call::{
        describe,
        settings::{self, EffectiveSetting},
    },
    telemetry::logging::printable,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    serve: ServeArgs,
    /// Print JSON, one line per model
    #[arg(long, conflicts_with = "toml")]
    json: bool,
    /// Print a file that `jitney serve --config` takes
    #[arg(long)]
    toml: bool,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Setup::read(&args.serve, |name| std::env::var_os(name), count_gpus)?.resolve()?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let runtime = Runtime::for_serving(&config.start_up_gpus(), config.server.offline)?;
    let this_thread = std::thread::current();
    let mut catalog = Catalog::new(runtime, Directory::default(), move || this_thread.unpark());
    catalog.reconcile(&config, Trigger::StartUp, &mut Unobserved);
    catalog.wait_for_loads(&mut Unobserved);
    let (models, problem) =
        (&catalog.models(), catalog.statuses().into_iter().find_map(|status| status.problem));
    let text = match (args.json, args.toml) {
        (true, _) => models.iter().map(|model| format!("{}\n", as_json(model))).collect(),
        (_, true) => as_toml(models)?,
        _ => models.iter().map(as_text).collect::<Vec<_>>().join("\n"),
    };
    io::stdout().write_all(text.as_bytes())?;
    problem.map_or(Ok(()), |problem| Err(anyhow::anyhow!("{}", problem.for_operator())))
}

struct Unobserved;

impl Observer for Unobserved {
    fn batch_finished(&self, _: &BatchReport) {}
}

impl CatalogObserver for Unobserved {
    type Observer = Self;

    fn for_queue(&mut self, _: &Pool, _: &QueueConfig) -> Self {
        Self
    }
}

fn as_text(model: &Model) -> String {
    let mut lines = vec![format!("{} {}", model.name(), model.batching())];
    lines.extend(model.task_summary().map(|summary| format!("{} {summary}", model.name())));
    let rewrites = model.queued().map(|it| it.rewrites.sentences()).unwrap_or_default();
    lines.extend(rewrites.iter().map(|it| format!("{} {it}", model.name())));
    let signature = model.signature();
    for (heading, specs) in [
        ("Inputs", &signature.inputs[..]),
        ("Optional inputs", model.optional_inputs()),
        ("Outputs", &signature.outputs),
    ] {
        lines.extend((!specs.is_empty()).then(|| format!("\n{heading}")));
        lines.extend(specs.iter().map(|spec| match model.classes().get(&spec.name) {
            Some(classes) => format!("  {spec}, for the classes {classes:?}"),
            None => format!("  {spec}"),
        }));
    }
    if let Some(queued) = model.queued() {
        lines.extend(queued.queue.cost_curve().map(draw));
        lines.extend(
            queued.lone_caller_threads.map(|threads| format!("\nA lone caller runs on {threads} threads.")),
        );
        lines.push(format!("\nIt runs {}.", queued.isolation()));
    }
    if let Some(pipeline) = model.pipeline() {
        lines.push("\nSteps".into());
        lines.extend((1..).zip(pipeline.steps()).map(step_as_text));
    }
    lines.extend(settings::all(model).next().map(|_| "\nSettings".into()));
    lines.extend(settings::all(model).map(|EffectiveSetting { name, value, origin }| {
        format!("  {name} = {value}  # {}", origin.for_operator())
    }));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn step_as_text((number, step): (usize, StepSummary<'_>)) -> String {
    let tensor =
        |(own, name)| if own == name { format!("`{name}`") } else { format!("`{name}` (its `{own}`)") };
    let [takes, makes] =
        [step.inputs, step.outputs].map(|pairs| pairs.into_iter().map(tensor).collect::<Vec<_>>().join(", "));
    let version = step.version.map_or(String::new(), |version| format!(" version {version}"));
    format!("  {number}. {}{version} takes {takes}, and makes {makes}", step.model)
}

/// A bar for each measured size, as long as its throughput. Where the bars stop growing, batching stops paying.
fn draw(curve: &CostCurve) -> String {
    const WIDTH: f64 = 40.0;
    let rate = |point: &CostPoint| point.rows as f64 / point.time.as_secs_f64().max(1e-9);
    let best = curve.points().iter().map(rate).fold(0.0, f64::max);
    let bars = curve.points().iter().map(|point @ CostPoint { rows, length, time, .. }| {
        let size = if *length == 0 { format!("{rows}") } else { format!("{rows} × {length}") };
        let bar = "█".repeat((WIDTH * rate(point) / best).ceil() as usize);
        format!("\n  {size:>13} {time:>9.1?} {:>10.0}  {bar}", rate(point))
    });
    let size = if curve.points()[0].length == 0 { "rows" } else { "rows × length" };
    format!("\nCost on one worker\n  {size:>13} {:>9} {:>10}{}", "a run", "rows/s", bars.collect::<String>())
}

fn as_json(model: &Model) -> Value {
    let point =
        |it: &CostPoint| json!({ "rows": it.rows, "length": it.length, "seconds": it.time.as_secs_f64() });
    let (queued, mut signature) = (model.queued(), describe::signature(model));
    let verdict = queued.map(|it| &it.verdict);
    let (padding, curve) = (
        verdict.and_then(|it| it.pad_variable_length_inputs.as_ref()),
        queued.and_then(|it| it.queue.cost_curve()),
    );
    json!({
        "name": model.name(),
        "version": model.version(),
        "inputs": signature["inputs"].take(),
        "optional_inputs": signature["optional_inputs"].take(),
        "outputs": signature["outputs"].take(),
        "text": model.text().map_or_else(|reason| reason, |text| text.summary()),
        "pictures": model.image().map(|image| image.summary()),
        "classes": model.classes(),
        "steps": describe::steps(model),
        "verdict": {
            "summary": model.batching(),
            "merge_requests": verdict.map(|it| it.merges()),
            "reason": verdict.map(|it| &it.merge_requests.reason),
            "pad_variable_length_inputs": verdict.map(|it| it.pads()),
            "padding_reason": padding.map(|decision| &decision.reason),
        },
        "rewrites": queued.map(|it| it.rewrites.tried.iter().map(rewrite_as_json).collect::<Value>()),
        "cost_curve": curve.map(|curve| curve.points().iter().map(point).collect::<Value>()),
        "isolation": queued.map(|it| it.isolation()),
        "lone_caller_threads": queued.and_then(|it| it.lone_caller_threads),
        "settings": table(settings::all(model)),
    })
}

fn rewrite_as_json(outcome: &Outcome) -> Value {
    let gain = outcome.result.as_ref().ok();
    json!({
        "name": outcome.name,
        "summary": outcome.to_string(),
        "proved": outcome.is_proved,
        "used": gain.is_some(),
        "batch_gain": gain.map(|it| it.batch),
        "lone_caller_gain": gain.map(|it| it.lone_caller),
        "cosine": outcome.difference.map(|it| it.cosine),
        "largest_error": outcome.difference.map(|it| it.largest_error),
    })
}

/// Paths are absolute, so that the file works wherever it is saved.
fn as_toml(models: &[Model]) -> anyhow::Result<String> {
    let (mut comments, mut pools, mut entries) = (String::new(), Table::new(), Table::new());
    for model in models {
        comments += &format!("# {}\n", printable(&format!("{} {}", model.name(), model.batching())));
        anyhow::ensure!(
            !entries.contains_key(model.name())
                && model.config().declared == Default::default()
                && model.version() == 1,
            "a file cannot stand in for the versions and `config.pbtxt` of `{}`; leave out `--toml`",
            model.name()
        );
        let path = match &model.config().source {
            Source::File(path) => std::path::absolute(path)?.display().to_string(),
            Source::Hub(_) => model.config().source.to_string(),
            Source::Demo => anyhow::bail!("a file cannot name the demo model; leave out `--toml`"),
            Source::Pipeline(pipeline) => {
                let entry: Table =
                    pipeline.to_toml().into_iter().chain(table(settings::of_queue(model))).collect();
                entries.insert(model.name().into(), entry.into());
                continue;
            }
        };
        // Thread counts in the TOML would turn off the multi-threaded session for requests that find the pool idle.
        if let Some(queued) = model.queued().filter(|it| it.placement.for_lone_caller.is_none()) {
            pools.insert(queued.shared_name.clone(), table(settings::of_pool(model)).into());
        }
        let mut entry: Table =
            [("path".to_owned(), path.into())].into_iter().chain(table(settings::of_queue(model))).collect();
        // Leave the probe's results out of the TOML, or they would still apply after the model file is replaced.
        let config = model.config();
        for (name, given) in [
            ("merge_requests", config.merge_requests),
            ("pad_variable_length_inputs", config.pad_variable_length_inputs),
        ] {
            entry.insert(name.into(), given.map_or("auto".into(), Into::into));
        }
        entries.insert(model.name().into(), entry.into());
    }
    let sections =
        [("batching", pools), ("models", entries)].into_iter().filter(|(_, section)| !section.is_empty());
    Ok(format!(
        "{comments}\n{}",
        Table::from_iter(sections.map(|(name, section)| (name.into(), section.into())))
    ))
}

fn table(settings: impl IntoIterator<Item = EffectiveSetting>) -> Table {
    settings.into_iter().map(|EffectiveSetting { name, value, .. }| (name.to_owned(), value)).collect()
}
