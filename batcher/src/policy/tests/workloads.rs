//! Recorded models, seeded traffic for them, and the figures that a load test would report.

use std::{f64::consts::TAU, ops::Range, time::Duration};

use fastrand::Rng;

use super::simulator::{Call, History, ONE_ROW, Outcome, World, exponential, simulate_with};
use crate::cost::CostCurve;
use crate::policy::QueuePolicy;
use crate::types::Settings;

// Recorded on one core of an AMD EPYC.
pub const TINY: Model = Model { name: "tiny", micros: [4.4, 0.005, 0.0], lengths: Lengths::None };
pub const MLP: Model = Model { name: "mlp", micros: [90.0, 50.0, 0.0], lengths: Lengths::None };
pub const MINILM: Model = Model { name: "MiniLM", micros: [1900.0, 0.0, 230.0], lengths: Lengths::All(32) };
/// A scikit-learn forest of 100 trees, on a Xeon.
pub const FOREST: Model = Model { name: "forest", micros: [7000.0, 2.0, 0.0], lengths: Lengths::None };

pub const MIXED_MINILM: Model =
    Model { name: "mixed-length MiniLM", lengths: Lengths::LogNormal { median: 20.0, sigma: 0.8 }, ..MINILM };
/// This one is made up. Its cost is mostly fixed, so it gains the most from waiting.
pub const ACCELERATED: Model =
    Model { name: "accelerated", micros: [2000.0, 30.0, 0.0], lengths: Lengths::None };
/// These three are made up too. Two workers serve 40 requests a second of the first, and the last has batches of 1.6 s.
pub const SLOW: Model = Model { name: "slow", micros: [0.0, 50_000.0, 0.0], lengths: Lengths::None };
pub const HEAVY: Model = Model { name: "heavy", micros: [0.0, 130_000.0, 0.0], lengths: Lengths::None };
pub const BULKY: Model = Model { name: "bulky", micros: [40_000.0, 25_000.0, 0.0], lengths: Lengths::None };
pub const MODELS: [Model; 5] = [TINY, MLP, MINILM, MIXED_MINILM, ACCELERATED];

const NOISE: f64 = 0.05;
const LONGEST: usize = 512;
/// The time from a reply to the same caller's next request, give or take half.
const ROUND_TRIP: Duration = Duration::from_micros(100);

#[derive(Debug, Clone, Copy)]
pub struct Model {
    pub name: &'static str,
    /// The cost of a run, of each row and of each token.
    micros: [f64; 3],
    lengths: Lengths,
}

#[derive(Debug, Clone, Copy)]
enum Lengths {
    None,
    All(usize),
    LogNormal { median: f64, sigma: f64 },
}

impl Model {
    pub fn curve(&self) -> CostCurve {
        let [fixed, per_row, per_token] = self.micros.map(|micros| micros * 1e-6);
        CostCurve::new(fixed, per_row, per_token)
    }

    pub fn slowed(self, times: f64) -> Self {
        Self { micros: self.micros.map(|micros| times * micros), ..self }
    }

    /// A pool that serves only this model.
    pub fn world(&self, workers: usize, settings: Settings) -> World {
        let pad_variable_length_inputs = !matches!(self.lengths, Lengths::None);
        let config =
            QueuePolicy::new(Settings { pad_variable_length_inputs, ..settings }, Some(self.curve()));
        let workers = vec![Duration::ZERO; workers];
        World { noise: NOISE, ..World::new(vec![(config, self.curve())], workers) }
    }

    /// The requests a second that workers would serve with no noise, no padding and every batch at its default size.
    pub fn ideal_rate(&self, workers: usize) -> f64 {
        (workers * self.full_batch_rows()) as f64 / self.full_batch_time().as_secs_f64()
    }

    fn full_batch_rows(&self) -> usize {
        self.world(1, Settings::default()).queues[0].0.rows_at_length(self.mean_length() as usize)
    }

    pub fn full_batch_time(&self) -> Duration {
        Duration::from_secs_f64(self.curve().seconds(self.full_batch_rows() as f64, self.mean_length()))
    }

    /// The same, in the unit of [`History::goodput`].
    pub fn ideal_goodput(&self, workers: usize) -> f64 {
        self.ideal_rate(workers) * self.mean_length().max(1.0)
    }

    fn mean_length(&self) -> f64 {
        match self.lengths {
            Lengths::None => 0.0,
            Lengths::All(length) => length as f64,
            Lengths::LogNormal { median, sigma } => median * (sigma * sigma / 2.0).exp(),
        }
    }

    fn call(&self, at: Duration, random: &mut Rng) -> Call {
        let length = match self.lengths {
            Lengths::None => 0,
            Lengths::All(length) => length,
            Lengths::LogNormal { median, sigma } => {
                let normal = (2.0 * exponential(random)).sqrt() * (TAU * random.f64()).cos();
                ((median * (sigma * normal).exp()).round() as usize).clamp(1, LONGEST)
            }
        };
        Call { at, length, ..ONE_ROW }
    }

    /// Independent callers, at `rate` a second.
    pub fn poisson(self, rate: f64, seconds: Range<f64>) -> impl Iterator<Item = Call> {
        let (mut random, mut at) = (Rng::with_seed(rate.to_bits() ^ seconds.start.to_bits()), seconds.start);
        std::iter::from_fn(move || {
            at += exponential(&mut random) / rate;
            (at < seconds.end).then(|| self.call(Duration::from_secs_f64(at), &mut random))
        })
    }

    /// Each of the `callers` sends its next request once it has its reply, until they have sent `requests` in all.
    pub fn closed_loop(&self, world: &World, callers: usize, requests: usize) -> History {
        let (mut random, mut left) = (Rng::with_seed(2), 0..requests);
        let mut next = |now| {
            let at = now + ROUND_TRIP.mul_f64(0.5 + random.f64());
            left.next().map(|_| self.call(at, &mut random))
        };
        let first: Vec<_> = (0..callers).filter_map(|_| next(Duration::ZERO)).collect();
        simulate_with(world, first, next)
    }
}

impl History {
    /// The seconds of a closed loop that are clear of its start and its end.
    pub fn steady_part(&self) -> Range<f64> {
        let arrival = |request: usize| self.requests[request].call.at.as_secs_f64();
        arrival(self.requests.len() / 5)..arrival(self.requests.len() - 1)
    }

    pub fn arrivals_in(&self, seconds: Range<f64>) -> impl Iterator<Item = &Outcome> {
        self.requests.iter().filter(move |request| seconds.contains(&request.call.at.as_secs_f64()))
    }

    pub fn refusals(&self, seconds: Range<f64>) -> usize {
        self.arrivals_in(seconds).filter(|request| request.refusal.is_some()).count()
    }

    /// What ran each second for callers who were served `within` this time. It counts tokens where there are any, so
    /// that refusing long rows gains nothing. A batch that is partly inside the `seconds` counts in part.
    pub fn goodput(&self, seconds: Range<f64>, within: Duration) -> f64 {
        let rows = self.batches.iter().map(|batch| {
            let (from, to) = (batch.at.as_secs_f64(), batch.ends.as_secs_f64());
            let inside = (to.min(seconds.end) - from.max(seconds.start)).max(0.0) / (to - from);
            let tasks = batch.tasks.iter();
            let good =
                tasks.filter(|task| self.requests[task.request].latency.is_some_and(|it| it <= within));
            inside * good.map(|task| task.range.len() * task.length.max(1)).sum::<usize>() as f64
        });
        rows.sum::<f64>() / (seconds.end - seconds.start)
    }

    pub fn mean_batch_rows(&self, seconds: Range<f64>) -> f64 {
        let inside = self.batches.iter().filter(|batch| seconds.contains(&batch.at.as_secs_f64()));
        inside.clone().map(|batch| batch.rows).sum::<usize>() as f64 / inside.count() as f64
    }

    /// A latency of the requests that were admitted in these `seconds`. One that was never served counts as endless.
    pub fn percentile(&self, percent: usize, seconds: Range<f64>) -> Duration {
        let admitted = self.arrivals_in(seconds).filter(|request| request.refusal.is_none());
        let mut latencies: Vec<_> =
            admitted.map(|request| request.latency.unwrap_or(Duration::MAX)).collect();
        let at = latencies.len() * percent / 100;
        *latencies.select_nth_unstable(at).1
    }
}
