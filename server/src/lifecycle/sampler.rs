//! Keeps the saturation gauge up to date. It has its own thread, so the gauge means the same however often it is read.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use jitney_batcher::{Pool, WorkerTime};

use crate::{
    state::app::App,
    telemetry::{
        cpu::{CpuReading, core_limit},
        saturation::{Interval, PoolUse},
    },
};

const STEP: Duration = Duration::from_secs(1);
/// The gauge covers this many steps.
const STEPS: usize = 5;
/// Reading the CPU times costs a few files for each process, so a server with no requests seldom does.
const IDLE_READING_INTERVAL: Duration = Duration::from_secs(30);

pub fn spawn(app: Arc<App>) -> io::Result<()> {
    let sample = move || {
        let (mut sampler, mut latest) = (Sampler::new(), VecDeque::new());
        loop {
            thread::sleep(STEP);
            let step = sampler.step(&app);
            app.metrics.model_cpu.inc_by(step.cpu.children);
            latest.push_front(step);
            latest.truncate(STEPS);
            let mut window = Interval::default();
            latest.iter().for_each(|step| window.add(step));
            app.metrics.saturation.set(window.saturation(sampler.cores));
        }
    };
    thread::Builder::new().name("sampler".into()).spawn(sample).map(drop)
}

/// The totals at the end of the last step.
struct Sampler {
    stepped: Instant,
    requests: u64,
    /// These are weak, so that a retired pool stops.
    pools: Vec<(Weak<Pool>, WorkerTime)>,
    cpu: CpuReading,
    cpu_read: Instant,
    /// A container's limit can change while it runs.
    cores: f64,
}

impl Sampler {
    fn new() -> Self {
        let (now, cpu) = (Instant::now(), CpuReading::now());
        Self { stepped: now, requests: 0, pools: Vec::new(), cpu, cpu_read: now, cores: core_limit() }
    }

    fn step(&mut self, app: &App) -> Interval {
        let now = Instant::now();
        let mut step = Interval { seconds: (now - self.stepped).as_secs_f64(), ..Interval::default() };
        self.stepped = now;
        self.count_work(app, &mut step);

        let has_work = step.requests > 0.0 || step.pools.values().any(|pool| pool.busy > 0.0);
        if has_work || now - self.cpu_read >= IDLE_READING_INTERVAL {
            let cpu = CpuReading::now();
            step.cpu = cpu.since(&self.cpu);
            (self.cpu, self.cpu_read, self.cores) = (cpu, now, core_limit());
        } else {
            step.cpu.idle = self.cores * step.seconds;
        }
        step
    }

    fn count_work(&mut self, app: &App, step: &mut Interval) {
        let registry = app.registry();
        let requests: u64 = registry.all().map(|served| served.statistics.requests()).sum();
        // The sum falls when a version is retired.
        step.requests = requests.saturating_sub(self.requests) as f64;
        self.requests = requests;

        let earlier = std::mem::take(&mut self.pools);
        for pool in &registry.pools {
            let (id, time) = (Arc::downgrade(pool), pool.worker_time());
            let before = earlier.iter().find(|(other, _)| other.ptr_eq(&id));
            let before = before.map_or(WorkerTime::default(), |(_, time)| *time);
            let used = PoolUse {
                available: pool.num_batch_threads() as f64 * step.seconds,
                busy: time.busy.saturating_sub(before.busy).as_secs_f64(),
                needed: time.in_full_batches.saturating_sub(before.in_full_batches).as_secs_f64(),
            };
            step.add_pool(pool.shared_name(), used);
            self.pools.push((id, time));
        }
    }
}
