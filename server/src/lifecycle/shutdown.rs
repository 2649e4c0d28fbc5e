//! Stops the server without losing an admitted request.

use std::{io, sync::Arc, time::Duration};

use jitney_models::{Model, Queued};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    net::listener::Listeners,
    state::app::{App, Phase},
    telemetry::traces,
};

/// Fails readiness, stops admitting, and finishes the admitted work. Returns the exit code.
pub async fn shut_down(app: &Arc<App>, listeners: &Listeners) -> i32 {
    let (delay, grace) = (app.config.shutdown_delay, app.config.shutdown_grace);
    if !delay.is_zero() {
        app.advance_to(Phase::Leaving);
        sleep(delay).await;
    }
    app.advance_to(Phase::Draining);
    let pools = app.registry().pools.clone();
    pools.iter().for_each(|pool| pool.wind_down());
    listeners.close();
    let drained = async {
        while pools.iter().any(|pool| pool.has_callers()) {
            sleep(Duration::from_millis(5)).await;
        }
        listeners.closed().await;
        let models: Vec<_> = app.registry().all().map(|served| served.model.clone()).collect();
        let finalize = move || models.iter().filter_map(Model::queued).for_each(Queued::finalize);
        let _ = spawn_blocking(finalize).await;
    };
    let is_late = timeout(grace, drained).await.is_err();
    if is_late {
        tracing::error!(
            "admitted work was still running, or being sent, after the `shutdown_grace` of {grace:?}"
        );
    }
    traces::flush();
    is_late.into()
}

/// Skips exit handlers, which would tear ONNX Runtime down under a thread that is still inside it.
#[allow(unsafe_code)]
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` takes no pointers and runs no code of ours.
    unsafe { libc::_exit(code) }
}

/// SIGINT and SIGTERM.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}
