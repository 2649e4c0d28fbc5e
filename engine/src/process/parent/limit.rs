//! How much memory this process may use.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The machine's memory, or less if this process's cgroup or one above it has a limit.
pub fn usable_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing(),
        );
        system.process(pid)?.cgroup_limits()
    });
    // A container may see its own cgroup as the root, under a path that only the host has.
    let limits = own.into_iter().chain(system.cgroup_limits());
    limits.map(|limits| limits.total_memory).fold(system.total_memory(), u64::min)
}
