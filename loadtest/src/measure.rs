//! A load test from start to end: connect, prepare the requests, run each level.

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use indicatif::{ProgressBar, ProgressFinish};
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use crate::{
    args::Args,
    base::{error::Error, text},
    client::{Client, Endpoint, Protocol, Tls},
    load::{Driver, Level, Sweep},
    results::{self, Capacity, Load, Results, Run},
    workload::{self, DEFAULT_TOKENS, DEFAULT_WIDTH, DEFAULT_WORDS, InputOptions, Workload},
};

const DEFAULT_CONCURRENCY: usize = 32;
const DEFAULT_SWEEP_ERROR_RATE: f64 = 0.001;
/// File descriptors that are kept for everything but connections.
const SPARE_FILES: usize = 64;

/// `None` if Ctrl-C came before any load was sent.
pub fn measure(args: &Args, endpoint: &Endpoint) -> Result<Option<Results>, Error> {
    // A runtime with one thread never hands a request to another, so it costs the least per request.
    let mut builder = match args.threads {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(args.threads).enable_all().build().map_err(Error::System)?;
    let stop = CancellationToken::new();
    let on_ctrl_c = stop.clone();
    runtime.spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });
    let results = runtime.block_on(measure_until(args, endpoint, stop));
    // A name lookup that hangs cannot be cancelled.
    runtime.shutdown_timeout(Duration::from_millis(100));
    results
}

async fn measure_until(
    args: &Args,
    endpoint: &Endpoint,
    stop: CancellationToken,
) -> Result<Option<Results>, Error> {
    workload::check_flags(args)?;
    if args.protocol != Protocol::Raw {
        endpoint.check_has_no_route().map_err(|remedy| Error::Usage(remedy.into()))?;
    }
    let tls = Tls::new(endpoint, args.ca_certificate.as_deref(), args.protocol == Protocol::Grpc)?;
    let max_connections = connection_limit(args)?;
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let set_up = async {
        let client =
            Client::connect(endpoint, tls, args.headers.iter().cloned().collect(), args.timeout).await?;
        let workload = workload::prepare(args, &client, &progress).await?;
        Ok((client, workload))
    };
    let Some((transport, workload)) = stop.run_until_cancelled(set_up).await.transpose()? else {
        return Ok(None);
    };

    let started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let &Args { timeout, seed, threads, .. } = args;
    let driver =
        Arc::new(Driver { transport, workload, timeout, seed, max_connections, threads, stop, progress });
    let (runs, capacity) = run_levels(args, &driver).await.map_err(Error::System)?;
    driver.progress.finish_and_clear();

    let models: Vec<_> = driver.workload.models.iter().map(|model| model.name.as_str()).collect();
    let cannot_verify = |model| {
        format!("every request to `{model}` has the same answer, so --verify cannot notice swapped rows")
    };
    Ok(Some(Results {
        format: results::FORMAT.into(),
        version: results::VERSION,
        jitney_version: env!("CARGO_PKG_VERSION").into(),
        label: args
            .label
            .clone()
            .unwrap_or_else(|| format!("{} on {}", models.join(" + "), endpoint.authority)),
        started_at,
        url: endpoint.to_string(),
        protocol: args.protocol,
        inputs: describe_inputs(args, &driver.workload),
        seed,
        warmup_seconds: args.warmup.as_secs_f64(),
        timeout_seconds: timeout.as_secs_f64(),
        verified: args.verify,
        interrupted: driver.stop.is_cancelled(),
        warnings: driver.workload.models_with_one_answer().map(cannot_verify).collect(),
        verdict: None,
        capacity,
        runs,
    }))
}

async fn run_levels(args: &Args, driver: &Arc<Driver<Client>>) -> io::Result<(Vec<Run>, Option<Capacity>)> {
    let &Args { arrivals, warmup, duration, latency_target, .. } = args;
    if args.sweep {
        let max_error_rate = args.max_error_rate.unwrap_or(DEFAULT_SWEEP_ERROR_RATE);
        let sweep = Sweep { arrivals, warmup, duration, latency_target, max_error_rate };
        return sweep.run(driver).await.map(|(runs, capacity)| (runs, Some(capacity)));
    }
    let loads: Vec<_> = match (&args.rate[..], &args.concurrency[..]) {
        ([], []) => vec![Load::Closed { concurrency: DEFAULT_CONCURRENCY }],
        ([], callers) => callers.iter().map(|&concurrency| Load::Closed { concurrency }).collect(),
        (rates, _) => rates.iter().map(|&rate| Load::Open { rate, arrivals }).collect(),
    };
    let mut runs = Vec::new();
    for load in loads {
        runs.push(driver.run(Level { load, warmup, duration }).await?);
        if driver.stop.is_cancelled() {
            break;
        }
    }
    Ok((runs, None))
}

/// Raises the limit on open files as far as needed, so that running out is never blamed on the server.
fn connection_limit(args: &Args) -> Result<usize, Error> {
    let callers = args.concurrency.iter().copied().max().unwrap_or(0);
    let wanted = args.max_connections.max(callers) + SPARE_FILES;
    let files = rlimit::increase_nofile_limit(wanted as u64).map_err(Error::System)?;
    let allowed = (files.min(wanted as u64) as usize).saturating_sub(SPARE_FILES).max(1);
    if callers > allowed {
        return Err(Error::Usage(format!(
            "{callers} callers need a connection each, but only {files} files may be open; raise `ulimit -n`"
        )));
    }
    Ok(allowed.min(args.max_connections))
}

fn describe_inputs(args: &Args, workload: &Workload) -> String {
    let count = workload.models.iter().map(|model| model.requests.len() as u64).sum();
    let requests = if count == 1 { "request" } else { "requests" };
    let count = text::count(count);
    if !args.inputs.is_empty() {
        let files: Vec<_> = args.inputs.iter().map(|path| path.display().to_string()).collect();
        let rows = args.rows.as_ref().map_or(String::new(), |rows| format!(", rows {rows}"));
        return format!("{count} {requests} from {}{rows}", files.join(", "));
    }
    let mut parts = vec![format!("{count} made-up {requests}")];
    parts.extend(args.rows.iter().map(|rows| format!("rows {rows}")));
    parts.extend(args.length.iter().map(|length| format!("length {length}")));
    if workload.models.iter().any(|model| InputOptions::new(args).uses_default_tokens(&model.signature)) {
        parts.push(format!("{DEFAULT_TOKENS} tokens (set with --length)"));
    }
    if args.protocol.takes_texts() && args.length.is_none() {
        parts.push(format!("{DEFAULT_WORDS} words (set with --length)"));
    }
    if args.protocol.takes_pictures() && args.length.is_none() {
        parts.push(format!("{DEFAULT_WIDTH} pixels wide (set with --length)"));
    }
    parts.extend(args.shapes.iter().map(|(name, dims)| format!("{name} {dims:?}")));
    parts.join(", ")
}
