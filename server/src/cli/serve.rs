//! The life of a server: listen, load, serve, drain.

use std::{
    io::{self, Write},
    thread,
};

use jitney_config::{ServeArgs, Setup};
use jitney_models::{State, runtime::count_gpus};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{
    api::routes::Role,
    cli::banner,
    lifecycle::{
        reclaim,
        reloader::Reloader,
        rereader::Rereader,
        sampler,
        shutdown::{Signals, exit, shut_down},
    },
    net::listener::Listeners,
    state::app::App,
    telemetry::{cpu::SERVING_THREAD, logging, traces},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub serve: ServeArgs,
    /// Load everything, report, and exit: with 1 if any model does not load
    #[arg(long)]
    check: bool,
}

pub fn run(Args { serve: args, check }: Args) -> anyhow::Result<()> {
    let setup = Setup::read(&args, |name| std::env::var_os(name), count_gpus)?;
    logging::start(setup.server.logs_json);
    if check {
        return report(setup);
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_name(SERVING_THREAD).enable_all().build()?;
    runtime.block_on(serve(args, setup))
}

fn report(setup: Setup) -> anyhow::Result<()> {
    let (app, commands) = App::new(setup.server.clone())?;
    let reloader = Reloader::start(setup, app, commands)?;
    io::stdout().write_all(banner::report(reloader.catalog()).as_bytes())?;
    let failures = reloader.catalog().statuses().iter().filter(|it| it.state == State::Failed).count();
    anyhow::ensure!(failures == 0, "{failures} of the models above cannot be served");
    Ok(())
}

async fn serve(args: ServeArgs, setup: Setup) -> anyhow::Result<()> {
    let (mut signals, mut hangups) = (Signals::new()?, signal(SignalKind::hangup())?);
    let (app, commands) = App::new(setup.server.clone())?;
    let config = &app.config;
    traces::start();

    // Listening comes first: a port in use is reported before a long download, and liveness answers during it.
    let listeners = Listeners::new(&app)?;
    let addresses = banner::Addresses {
        main: listeners.open("--port", Some(config.port), Role::Everything).await?.expect("it has a port"),
        grpc: listeners.open("--grpc-port", config.grpc_port, Role::Everything).await?,
        metrics: listeners.open("--metrics-port", config.metrics_port, Role::Monitoring).await?,
    };
    if !addresses.main.ip().is_loopback() && config.access.api_keys.is_empty() {
        tracing::warn!(
            "anyone who can reach {} may call this server; set `api_keys_file` or JITNEY_API_KEY",
            addresses.main
        );
    }

    sampler::spawn(app.clone())?;
    let rereader = Rereader::spawn(args, setup.clone(), app.clone())?;
    let ((started, has_started), shared) = (oneshot::channel(), app.clone());
    thread::Builder::new().name("reloader".into()).spawn(move || {
        let reloader = Reloader::start(setup, shared.clone(), commands);
        match reloader.and_then(|reloader| Ok(reclaim::spawn(shared.clone()).map(|()| reloader)?)) {
            Ok(reloader) => {
                let _ = started.send(Ok(banner::text(&addresses, &shared, reloader.catalog())));
                reloader.run();
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    let mut has_started = std::pin::pin!(futures_util::FutureExt::fuse(has_started));
    loop {
        tokio::select! {
            // Standard output may be closed, which must not stop the server.
            banner = &mut has_started => drop(io::stdout().write_all(banner??.as_bytes())),
            _ = hangups.recv() => rereader.send(),
            () = signals.next() => break,
        }
    }

    tracing::info!("shutting down once admitted work is done; signal again to exit at once");
    tokio::select! {
        code = shut_down(&app, &listeners) => exit(code),
        () = signals.next() => exit(1),
    }
}
