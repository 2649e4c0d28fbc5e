//! Runs one level: starts each request on time, and records how it ended.

use std::{io, sync::Arc, time::Duration};

use cpu_time::ProcessTime;
use fastrand::Rng;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{self, Instant},
};
use tokio_util::sync::CancellationToken;

use super::{
    recorder::{Recorder, Sample, SendDelay},
    schedule::{self, Level},
    timer::Timer,
    warnings,
};
use crate::{
    base::text,
    client::{Cause, Failure, Reply, Transport},
    results::{Arrivals, Load, Run},
    workload::{Pick, Workload},
};

/// How long requests in flight may still take after Ctrl-C.
pub const GRACE: Duration = Duration::from_secs(1);
/// Keeps a closed loop from spinning on a server that has gone.
const RECONNECT_PAUSE: Duration = Duration::from_millis(10);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// What all the levels of a test share.
pub struct Driver<T> {
    pub transport: T,
    pub workload: Workload,
    pub timeout: Duration,
    pub seed: u64,
    pub max_connections: usize,
    pub threads: usize,
    pub stop: CancellationToken,
    pub progress: ProgressBar,
}

impl<T: Transport> Driver<T> {
    /// Returns once every request has ended, so that one level's backlog is not the next one's.
    pub async fn run(self: &Arc<Self>, level: Level) -> io::Result<Run> {
        let models = self.workload.models.iter().map(|model| model.name.clone());
        let recorder = Mutex::new(Recorder::new(&level, models));
        let (start, cpu_start) = (Instant::now(), ProcessTime::try_now()?);
        let running = Arc::new(Running { driver: self.clone(), level, start, recorder });

        let mut tasks = JoinSet::new();
        tokio::select! {
            sent = running.send_all(&mut tasks) => sent?,
            () = running.wind_down_when_stopped() => {}
            () = running.show_progress(), if !self.progress.is_hidden() => {}
        }
        tasks.shutdown().await;
        // With nothing in flight, sending may have ended before the wind-down began.
        if self.stop.is_cancelled() {
            running.recorder.lock().close(start.elapsed());
        }

        let cpu_time = cpu_start.try_elapsed()?;
        let available = (start.elapsed().max(Duration::from_nanos(1)) * self.threads as u32).as_secs_f64();
        let mut run = running.recorder.lock().finish(cpu_time, (cpu_time.as_secs_f64() / available).min(1.0));
        run.warnings = warnings::warnings(&run);
        self.transport.close_idle_connections();
        Ok(run)
    }
}

/// A level that is under way.
struct Running<T> {
    driver: Arc<Driver<T>>,
    level: Level,
    start: Instant,
    recorder: Mutex<Recorder>,
}

impl<T: Transport> Running<T> {
    async fn send_all(self: &Arc<Self>, tasks: &mut JoinSet<()>) -> io::Result<()> {
        // The inputs were made with the seed itself, so the schedule uses a fork of it.
        let mut rng = Rng::with_seed(self.driver.seed).fork();
        match self.level.load {
            Load::Closed { concurrency } => {
                for _ in 0..concurrency {
                    tasks.spawn(self.clone().call_repeatedly(rng.fork()));
                }
            }
            Load::Open { rate, arrivals } => {
                let scheduled = self.follow_schedule(arrivals, rate, rng, tasks);
                self.driver.stop.run_until_cancelled(scheduled).await.transpose()?;
            }
        }
        while let Some(ended) = tasks.join_next().await {
            ended?;
        }
        Ok(())
    }

    async fn call_repeatedly(self: Arc<Self>, mut rng: Rng) {
        let end = self.level.warmup + self.level.duration;
        while let Some(now) = Some(self.start.elapsed()).filter(|&now| now < end)
            && !self.driver.stop.is_cancelled()
        {
            let cause = self.send(self.driver.workload.pick(&mut rng), now, SendDelay::Unscheduled).await;
            if cause == Some(Cause::Connect) {
                time::sleep(RECONNECT_PAUSE).await;
            }
        }
    }

    async fn follow_schedule(
        self: &Arc<Self>,
        arrivals: Arrivals,
        rate: f64,
        mut rng: Rng,
        tasks: &mut JoinSet<()>,
    ) -> io::Result<()> {
        let Level { warmup, duration, .. } = self.level;
        let measured = schedule::send_times(arrivals, rate, duration, rng.fork()).map(|time| warmup + time);
        let mut timer = Timer::new()?;
        let mut full_until = Duration::ZERO;
        for due in schedule::send_times(arrivals, rate, warmup, rng.fork()).chain(measured) {
            timer.sleep_until(self.start + due).await?;
            // When it is behind, this loop never sleeps, and would keep the requests from being sent.
            tokio::task::coop::consume_budget().await;
            while let Some(ended) = tasks.try_join_next() {
                ended?;
            }
            if tasks.len() >= self.driver.max_connections {
                tasks.join_next().await.transpose()?;
                full_until = self.start.elapsed();
            }

            let (running, pick, waited) =
                (self.clone(), self.driver.workload.pick(&mut rng), due < full_until);
            tasks.spawn(async move {
                let lag = running.start.elapsed().saturating_sub(due);
                let delay = if waited { SendDelay::WaitedForConnection } else { SendDelay::Late(lag) };
                running.send(pick, due, delay).await;
            });
        }
        Ok(())
    }

    /// Sends and records one request, and returns why it failed, if it did.
    async fn send(&self, pick: Pick, due: Duration, delay: SendDelay) -> Option<Cause> {
        let Driver { transport, workload, timeout, .. } = &*self.driver;
        let request = workload.request(pick);
        let sample = Sample { model: pick.model, rows: request.rows, due, delay, ended: due };
        let mut guard = RequestGuard { start: self.start, recorder: &self.recorder, sample, result: None };

        let deadline = self.start + due + *timeout;
        let result = if Instant::now() < deadline {
            let late = |_| Err(Cause::Timeout.because("no reply within --timeout"));
            time::timeout_at(deadline, transport.send(&request.message)).await.unwrap_or_else(late)
        } else {
            Err(Cause::NeverSent.because("--timeout passed while it waited in the generator"))
        };
        guard.sample.ended = self.start.elapsed();
        let result = result.and_then(|reply| workload.verify(pick, &reply).map(|()| reply));
        guard.result.insert(result).as_ref().err().map(|failure| failure.cause)
    }

    async fn wind_down_when_stopped(&self) {
        self.driver.stop.cancelled().await;
        self.recorder.lock().close(self.start.elapsed());
        time::sleep(GRACE).await;
    }

    /// Never returns.
    async fn show_progress(&self) {
        let Level { load, warmup, duration } = self.level;
        let (mut ended_before, mut then) = (0, Duration::ZERO);
        loop {
            time::sleep(PROGRESS_INTERVAL).await;
            let now = self.start.elapsed();
            let phase = match now.checked_sub(warmup) {
                None => "warming up".into(),
                Some(measured) if measured < duration => {
                    format!("{} of {}", measured.as_secs(), text::round_time(duration.as_secs_f64()))
                }
                Some(_) => "waiting for the last replies".into(),
            };
            let (ended, errors, latency) = {
                let recorder = self.recorder.lock();
                (recorder.ended, recorder.total.counts.errors(), recorder.total.latency.percentiles())
            };
            let rate = text::number((ended - ended_before) as f64 / (now - then).as_secs_f64());
            let latency =
                latency.map(|it| format!(", p50 {}, p99 {}", text::time(it.p50), text::time(it.p99)));
            let (latency, errors) = (latency.unwrap_or_default(), text::count(errors));
            self.driver.progress.set_message(format!("{load}, {phase}: {rate}/s{latency}, {errors} errors"));
            (ended_before, then) = (ended, now);
        }
    }
}

/// Records a request when it is dropped, so that one cut off by Ctrl-C still shows how long it had waited.
struct RequestGuard<'a> {
    start: Instant,
    recorder: &'a Mutex<Recorder>,
    sample: Sample,
    result: Option<Result<Reply, Failure>>,
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        let result = self.result.take().unwrap_or_else(|| {
            self.sample.ended = self.start.elapsed();
            Err(Cause::Interrupted.because("still unanswered when the test was stopped"))
        });
        self.recorder.lock().record(self.sample, &result);
    }
}
