//! Times work as if the machine were quiet. On a busy one, long runs lose their core and short ones do not, which
//! would make every batch look slower than its rows.

use std::time::{Duration, Instant};

use cpu_time::ThreadTime;

/// Returns the CPU time of work that never slept. Work that slept may have waited for a device, so it gets wall time.
pub(crate) fn undisturbed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let (sleeps_before, cpu, clock) = (sleeps(), ThreadTime::now(), Instant::now());
    let result = work();
    let (clock, cpu) = (clock.elapsed(), cpu.elapsed());
    let never_slept = sleeps_before.is_some() && sleeps() == sleeps_before;
    (result, if never_slept { cpu.min(clock) } else { clock })
}

/// Counts this thread's voluntary context switches.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn sleeps() -> Option<libc::c_long> {
    // SAFETY: all zeros is a valid `rusage`, and the call writes only to it.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_THREAD, &mut usage) == 0).then_some(usage.ru_nvcsw)
    }
}

#[cfg(not(target_os = "linux"))]
fn sleeps() -> Option<i64> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use super::*;

    const WORK: Duration = Duration::from_millis(20);

    #[test]
    fn a_sleep_counts_and_time_lost_to_other_threads_does_not() {
        assert!(undisturbed(|| thread::sleep(WORK)).1 >= WORK);

        let (is_done, cores) = (AtomicBool::new(false), thread::available_parallelism().unwrap().get());
        let spin = || {
            let started = ThreadTime::now();
            while started.elapsed() < WORK {}
        };
        let least = thread::scope(|scope| {
            (0..4 * cores).for_each(|_| {
                drop(scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        std::hint::spin_loop()
                    }
                }))
            });
            let least = (0..3).map(|_| undisturbed(spin).1).min().unwrap();
            is_done.store(true, Ordering::Relaxed);
            least
        });
        assert!(least < WORK.mul_f64(1.5), "{least:?}");
    }
}
