//! What the status page shows. Only the page reads it, so its form may change.

use std::path::Path;

use jitney_config::Source;
use jitney_models::{Model, Problem, State, Status, Task};
use jitney_protocol::headers::path_segment;
use serde_json::{Value, json};

use crate::{
    api::rest,
    call::{
        describe,
        settings::{self, EffectiveSetting},
    },
    state::{
        app::{App, Phase},
        served::ServedModel,
    },
    telemetry::metrics::SECONDS,
};

pub fn of(app: &App) -> Value {
    let (phase, needs_key) = (app.phase(), app.access.read().has_api_keys());
    let registry = app.registry();
    let entry = |Status { name, version, state, problem }: &Status| {
        let served = registry.models.get(name).zip(*version).and_then(|(all, version)| all.get(&version));
        let mut entry = served.map_or(json!({}), |served| serving(app, served));
        entry["state"] = json!(match state {
            State::Loading => "loading",
            State::Serving => "serving",
            State::Retiring => "retiring",
            State::Failed => "failed",
            State::Unloaded => "unloaded",
        });
        (entry["name"], entry["version"], entry["problem"]) =
            (json!(name), json!(version), json!(problem.as_ref().map(Problem::for_callers)));
        entry["traffic"] = json!(version.map_or(0.0, |version| registry.share_of(name, version)));
        entry["labels"] = json!(version.map_or(Vec::new(), |version| registry.labels_of(name, version)));
        entry
    };
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "runtime": app.runtime_version.get(),
        "phase": match phase {
            Phase::Loading => "loading",
            Phase::Ready => "ready",
            Phase::Leaving => "leaving",
            Phase::Draining => "draining",
        },
        "needs_key": needs_key,
        "uptime_seconds": app.uptime().as_secs_f64(),
        "saturation": app.metrics.saturation.get(),
        "latency_bounds_seconds": SECONDS,
        "models": registry.statuses.iter().map(entry).collect::<Value>(),
    })
}

fn serving(app: &App, served: &ServedModel) -> Value {
    let model = &served.model;
    let setting = |EffectiveSetting { name, value, origin }| {
        let value = match (value.as_str(), name) {
            (Some(path), "sample_inputs") => file_name(Path::new(path)),
            (Some(text), _) => text.into(),
            (None, _) => value.to_string(),
        };
        json!({ "name": name, "value": value, "origin": origin.for_callers() })
    };
    let (latency_counts, latency_count) = served.metrics.latencies();
    let runs = model.queued().map(|_| app.metrics.runs(&model.config().model_names[0], &served.version));
    let (runs, run_rows) = runs.unzip();
    let mut entry = describe::signature(model);
    entry["source"] = match &model.config().source {
        Source::File(path) => file_name(path).into(),
        other => other.to_string().into(),
    };
    entry["batching"] = model.batching().into();
    entry["steps"] = describe::steps(model).into();
    entry["merges"] = model.queued().map(|it| it.verdict.merges()).into();
    entry["text"] = model.task_summary().into();
    entry["rewrites"] = model.queued().map(|it| it.rewrites.sentences()).into();
    entry["platform"] = describe::platform(model).into();
    entry["task"] = model.task().map(Task::name).into();
    entry["settings"] = settings::all(model).map(setting).collect();
    entry["example"] = example(model);
    entry["counters"] = json!({
        "requests": served.metrics.outcomes().collect::<Value>(),
        "latency_counts": latency_counts,
        "latency_count": latency_count,
        "runs": runs,
        "run_rows": run_rows,
        "queued_rows": model.queued().map(|it| it.queue.backlog().rows),
    });
    entry
}

/// The server's folders are not for callers to see.
fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Paths are relative, so that the page works behind a prefix.
fn example(model: &Model) -> Value {
    let version = format!("models/{}/versions/{}", path_segment(model.name()), model.version());
    if let Some((path, body)) = rest::task_example(model) {
        return json!({ "path": format!("{version}{path}"), "body": body, "body_path": null });
    }
    let own = format!("v2/{version}");
    json!({
        "path": format!("{own}/infer"),
        "body": rest::short_example_body(model),
        "body_path": model.example().map(|_| format!("{own}/example")),
    })
}
