//! Reads from `/proc` where the CPU time has gone. Where there is no `/proc`, every time is zero.

use std::{collections::HashMap, fs, ops::RangeInclusive, path::Path};

use jitney_models::usable_cores;

/// The name of the threads that read, decode, tokenise and answer requests.
pub const SERVING_THREAD: &str = "io";
/// The kernel reports in hundredths of a second, whatever its own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds of CPU time, over some interval.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CpuUse {
    /// Of the serving threads.
    pub serving: f64,
    /// How often a serving thread slept and was woken.
    pub wake_ups: f64,
    /// Of all the server's threads.
    pub server: f64,
    /// Of the models' processes.
    pub children: f64,
    /// What nobody used of the cores that the server may run on.
    pub idle: f64,
}

/// The kernel's totals at one moment.
#[derive(Default)]
pub struct CpuReading {
    /// Each serving thread's time and wake-ups. Threads come and go, so a sum of these could fall.
    serving: HashMap<u32, (f64, f64)>,
    server: f64,
    children: f64,
    idle: f64,
}

impl CpuReading {
    pub fn now() -> Self {
        let own = Path::new("/proc/self");
        let serving = |thread: u32| {
            let folder = own.join(format!("task/{thread}"));
            let stat = Stat::of(&folder).filter(|stat| stat.name == SERVING_THREAD)?;
            let wake_ups = field(&read(folder.join("status")), "voluntary_ctxt_switches:")?.parse().ok()?;
            Some((thread, (stat.seconds, wake_ups)))
        };
        Self {
            serving: threads(own).filter_map(serving).collect(),
            server: Stat::of(own).map_or(0.0, |stat| stat.seconds),
            children: descendants_seconds(own),
            idle: idle_seconds(&read("/proc/stat"), &allowed_cores()),
        }
    }

    pub fn since(&self, earlier: &Self) -> CpuUse {
        let growth = |now: f64, before: f64| (now - before).max(0.0);
        let mut used = CpuUse {
            server: growth(self.server, earlier.server),
            children: growth(self.children, earlier.children),
            idle: growth(self.idle, earlier.idle),
            ..CpuUse::default()
        };
        for (thread, &(seconds, wake_ups)) in &self.serving {
            let (seconds_before, wake_ups_before) = earlier.serving.get(thread).copied().unwrap_or_default();
            used.serving += growth(seconds, seconds_before);
            used.wake_ups += growth(wake_ups, wake_ups_before);
        }
        used
    }
}

/// The cores that the server may use. A container's limit need not be a whole number.
pub fn core_limit() -> f64 {
    let allowed: usize = allowed_cores().into_iter().map(Iterator::count).sum();
    let quota = quota(&read("/sys/fs/cgroup/cpu.max")).filter(|&quota| quota < allowed as f64);
    quota.unwrap_or(usable_cores() as f64)
}

/// Reads `150000 100000`, which is 1.5 cores. The first word is `max` where there is no limit.
fn quota(cpu_max: &str) -> Option<f64> {
    let (quota, period) = cpu_max.trim().split_once(' ')?;
    Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
}

#[derive(Debug, PartialEq)]
struct Stat {
    name: String,
    seconds: f64,
    /// The time of the children that have ended.
    ended_children_seconds: f64,
}

impl Stat {
    fn of(folder: &Path) -> Option<Self> {
        Self::parse(&read(folder.join("stat")))
    }

    fn parse(text: &str) -> Option<Self> {
        // The name may itself hold brackets and spaces.
        let (name, fields) = text.split_once('(')?.1.rsplit_once(')')?;
        let mut ticks = fields.split_whitespace().skip(11).map(str::parse::<f64>);
        let mut user_and_system = || Some((ticks.next()?.ok()? + ticks.next()?.ok()?) / TICKS_PER_SECOND);
        Some(Self {
            name: name.into(),
            seconds: user_and_system()?,
            ended_children_seconds: user_and_system()?,
        })
    }
}

fn descendants_seconds(process: &Path) -> f64 {
    let mut seconds = Stat::of(process).map_or(0.0, |stat| stat.ended_children_seconds);
    for thread in threads(process) {
        for child in read(process.join(format!("task/{thread}/children"))).split_whitespace() {
            let child = Path::new("/proc").join(child);
            seconds += Stat::of(&child).map_or(0.0, |stat| stat.seconds) + descendants_seconds(&child);
        }
    }
    seconds
}

fn threads(process: &Path) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn allowed_cores() -> Vec<RangeInclusive<usize>> {
    core_list(field(&read("/proc/self/status"), "Cpus_allowed_list:").unwrap_or_default())
}

/// Reads `0-3,8`.
fn core_list(text: &str) -> Vec<RangeInclusive<usize>> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    text.split(',').filter_map(range).collect()
}

fn idle_seconds(stat: &str, cores: &[RangeInclusive<usize>]) -> f64 {
    let idle_ticks = |line: &str| {
        let (core, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
        let core = core.parse().ok()?;
        // A core that waits for a disk is idle too.
        let idle = ticks.split_whitespace().skip(3).take(2).filter_map(|ticks| ticks.parse::<f64>().ok());
        cores.iter().any(|range| range.contains(&core)).then(|| idle.sum::<f64>())
    };
    stat.lines().filter_map(idle_ticks).sum::<f64>() / TICKS_PER_SECOND
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()))
}

/// A thread or a process may have ended since it was listed.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_files_are_read() {
        let stat = Stat::parse("7 (a) (b) S 1 7 7 0 -1 4194304 9 8 7 6 150 50 20 5 20 0 1 0");
        assert_eq!(stat, Some(Stat { name: "a) (b".into(), seconds: 2.0, ended_children_seconds: 0.25 }));

        let stat =
            "cpu  9 9 9 900 90 9\ncpu0 1 1 1 100 25 1\ncpu1 1 1 1 200 0 1\ncpu12 1 1 1 400 0 1\nctxt 5";
        for (cores, idle) in [("0", 1.25), ("0-1", 3.25), ("1,10-15", 6.0), ("", 0.0)] {
            assert_eq!(idle_seconds(stat, &core_list(cores)), idle, "{cores}");
        }
        assert_eq!(["150000 100000\n", "max 100000\n", ""].map(quota), [Some(1.5), None, None]);
    }
}
