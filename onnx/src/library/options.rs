//! How every session is set up.

use std::sync::Once;

use jitney_engine::Device;
use ort::{
    environment::Environment,
    ep,
    session::{
        Session,
        builder::{AutoDevicePolicy, SessionBuilder},
    },
};

use crate::operators;

/// This also loads the device's libraries.
pub(super) fn session_builder(
    environment: &Environment,
    device: Device,
    threads: usize,
) -> ort::Result<SessionBuilder> {
    announce_operators(environment);
    let provider = match device {
        Device::Cpu => ep::CPU::default().with_arena_allocator(true).build(),
        // The default search tries every algorithm for every new shape, which takes up to seconds.
        Device::Cuda(number) => (ep::CUDA::default().with_device_id(number.into()))
            .with_conv_algorithm_search(ep::cuda::ConvAlgorithmSearch::Heuristic)
            .build(),
    };
    Ok(Session::builder(environment)?
        // `ort` would let the runtime choose any device. A provider that is named, as next, comes first.
        .with_auto_device(AutoDevicePolicy::PreferCPU)?
        .with_execution_providers([provider.error_on_failure()])?
        .with_intra_threads(threads)?
        .with_inter_threads(1)?
        .with_operators(operators::domain(threads)?)?
        // The threads spin between the operators of a run, but not between runs, so an idle server is idle.
        .with_config_entry("session.force_spinning_stop", "1")?
        // A pattern is cached for every input shape, without bound, and callers choose the shapes.
        .with_memory_pattern(false)?)
}

/// The first session with custom operators adds their domain to a global table, and a second that starts at the same
/// moment fails. So one goes first, alone. It has no model, and gets only as far as that table.
fn announce_operators(environment: &Environment) {
    static ONCE: Once = Once::new();
    let open = || {
        let builder = Session::builder(environment)?.with_intra_threads(1)?;
        builder.with_operators(operators::domain(1)?)?.commit_from_memory(&[])
    };
    ONCE.call_once(|| drop(open()));
}
