//! What a child asks of the operating system. None of it needs a privilege. Where a call only adds protection, a
//! system that refuses it is still served.

#![allow(unsafe_code)]

use std::{ffi::CStr, fs, io};

use rustix::process::{self, Pid, Resource, Rlimit};

/// Returns the child's id in the parent, and `None` in the child.
pub(super) fn fork(name: &CStr) -> io::Result<Option<Pid>> {
    let parent = process::getpid();
    // SAFETY: this process has one thread, so the child inherits no lock that is held and may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            #[cfg(target_os = "linux")]
            let _ = process::set_parent_process_death_signal(Some(process::Signal::KILL));
            if process::getppid() != Some(parent) {
                exit(0);
            }
            set_name(name);
            Ok(None)
        }
        child => Ok(Pid::from_raw(child)),
    }
}

/// Runs no destructor, since a child's copies of its parent's objects are not its own to clean up.
pub(super) fn exit(code: i32) -> ! {
    // SAFETY: it takes no pointer.
    unsafe { libc::_exit(code) }
}

pub(super) fn become_fork_server() {
    set_name(c"jitney-forks");
    #[cfg(target_os = "linux")]
    let _ = process::set_child_subreaper(Some(process::getpid()));
    // systemd and `pkill` signal every process, and the server needs its children while it drains or reloads.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// A program that a model started may have left its process group. It passes to this process when its parent ends.
pub(super) fn end_orphans() {
    let first_child =
        || fs::read_to_string("/proc/thread-self/children").ok()?.split(' ').next()?.parse().ok();
    while let Some(orphan) = first_child().and_then(Pid::from_raw)
        && process::kill_process(orphan, process::Signal::KILL).is_ok()
    {
        let _ = process::waitpid(Some(orphan), process::WaitOptions::empty());
    }
}

pub(super) fn become_runner() {
    // A system that is out of memory should kill a runner first, since it is the cheapest to replace.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    // A stream of bad requests would otherwise write a core file for each.
    set_soft_limit(Resource::Core, Some(0));
}

/// Makes allocations fail once the process has asked for `more` bytes than it has now.
pub(super) fn limit_allocations(more: Option<u64>) {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(5).and_then(|pages| pages.parse::<u64>().ok());
    let now = pages.map(|pages| pages * rustix::param::page_size() as u64);
    set_soft_limit(Resource::Data, now.zip(more).map(|(now, more)| now.saturating_add(more)));
}

/// Opening a model frees about as much as it keeps, and glibc would hold on to it.
pub(super) fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn set_soft_limit(resource: Resource, limit: Option<u64>) {
    let maximum = process::getrlimit(resource).maximum;
    let _ = process::setrlimit(resource, Rlimit { current: limit.into_iter().chain(maximum).min(), maximum });
}

/// The name that `ps` and `top` show.
fn set_name(_name: &CStr) {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(_name);
}
