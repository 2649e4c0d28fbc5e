//! How long a batch function takes, as measured before its queue opens.

use std::time::Duration;

/// The knee is the batch size at which a run's fixed cost is this fraction of its time. Rounding the size can make
/// that 3.5%, which still leaves the default within 5% of any larger batch.
const KNEE_FRACTION: f64 = 0.025;
/// A size counts as slower if it costs this many times the best cost per row.
const SLOWER: f64 = 1.1;
/// Sizes stop doubling once a run takes longer than one of these times, and has at least that many rows.
const LONG_RUNS: [(Duration, usize); 2] = [(Duration::from_millis(25), 4), (Duration::from_millis(500), 2)];
const MAX_PASSES: usize = 7;
/// No further pass starts after this long.
const BUDGET: Duration = Duration::from_millis(400);

/// The largest batches that calibration measures, and so the largest that it can choose.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SizeBounds {
    pub rows: usize,
    pub tokens: usize,
    /// This bounds a batch's inputs, since runtimes keep the memory that their largest run needed.
    pub bytes: usize,
    /// The rows of the run at a second length. There must be enough for the cost of its tokens to show.
    rows_at_other_length: usize,
}

impl SizeBounds {
    /// A CPU gains almost nothing from larger batches.
    pub const USUAL: Self = Self { rows: 64, tokens: 4096, bytes: 4 << 20, rows_at_other_length: 1 };
    pub const LARGE: Self = Self { rows: 256, tokens: 16_384, bytes: 128 << 20, rows_at_other_length: 32 };
}

/// Run time against rows and length: a fixed cost, plus one for each row and one for each token.
#[derive(Debug, Clone, PartialEq)]
pub struct CostCurve {
    // These three are in seconds.
    pub(crate) fixed: f64,
    pub(crate) per_row: f64,
    pub(crate) per_token: f64,
    pub(crate) bounds: SizeBounds,
    points: Vec<CostPoint>,
}

/// The fastest run of one size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct CostPoint {
    pub rows: usize,
    /// This is 0 if the queue has no length axis.
    pub length: usize,
    pub time: Duration,
}

impl CostCurve {
    /// The largest batch size that measuring can choose, with or without
    /// [`large_batches`](crate::QueueBuilder::large_batches).
    #[doc(hidden)]
    pub fn most_rows(large_batches: bool) -> usize {
        if large_batches { SizeBounds::LARGE } else { SizeBounds::USUAL }.rows
    }

    #[cfg(test)]
    pub(crate) fn run_time(&self, rows: usize, length: usize) -> Duration {
        duration(self.seconds(rows as f64, length as f64))
    }

    /// The measurements that the curve was fitted to.
    pub fn points(&self) -> &[CostPoint] {
        &self.points
    }

    pub(crate) fn new(fixed: f64, per_row: f64, per_token: f64) -> Self {
        Self { fixed, per_row, per_token, bounds: SizeBounds::USUAL, points: Vec::new() }
    }

    /// `run` times a batch of the given rows and length, and returns `None` if the function fails on it. The function
    /// is known to accept `length`.
    pub(crate) fn measure(
        bounds: SizeBounds,
        max_rows: usize,
        length: usize,
        mut run: impl FnMut(usize, usize) -> Option<Duration>,
    ) -> Option<Self> {
        let mut point = |rows, length| Some(CostPoint { rows, length, time: run(rows, length)? });
        let is_long =
            |last: &CostPoint| LONG_RUNS.iter().any(|&(time, rows)| last.time > time && last.rows >= rows);
        let mut points = vec![point(1, length)?];
        while let Some(last) = points.last().filter(|last| 2 * last.rows <= max_rows && !is_long(last))
            && let Some(next) = point(2 * last.rows, length)
        {
            points.push(next);
        }
        if points.len() == 1 && max_rows > 1 {
            return None;
        }
        let other_length = if length < 64 { 16 * length } else { length / 4 };
        let rows = bounds.rows_at_other_length.min(points[points.len() - 1].rows);
        points.extend((length > 0).then(|| point(rows, other_length)).flatten());

        // Noise only adds time, so each size keeps its fastest run. Measuring in passes keeps a slow spell from hitting
        // only one size. The first pass pays for growing buffers, so there is always a second.
        let mut spent = Duration::ZERO;
        for _ in 1..MAX_PASSES {
            for best in &mut points {
                let time = point(best.rows, best.length)?.time;
                best.time = best.time.min(time);
                spent += time;
            }
            if spent > BUDGET {
                break;
            }
        }
        Some(Self::fit(points, bounds))
    }

    /// Fits a line to the runs at the first length. A run of another length then says how much of the slope is
    /// due to tokens.
    fn fit(points: Vec<CostPoint>, bounds: SizeBounds) -> Self {
        let first = points[0];
        let (fixed, slope) = line(points.iter().filter(|point| point.length == first.length));
        let max_per_token = if first.length == 0 { 0.0 } else { slope / first.length as f64 };
        let per_token =
            points.iter().find(|point| point.length != first.length).map_or(max_per_token, |other| {
                let alike = points.iter().find(|point| point.rows == other.rows).unwrap_or(&first);
                let more_time = other.time.as_secs_f64() - alike.time.as_secs_f64();
                (more_time / (other.length as f64 - first.length as f64) / other.rows as f64)
                    .clamp(0.0, max_per_token)
            });
        Self { fixed, per_row: (slope - per_token * first.length as f64).max(0.0), per_token, bounds, points }
    }

    pub(crate) fn seconds(&self, rows: f64, length: f64) -> f64 {
        self.fixed + rows * (self.per_row + length * self.per_token)
    }

    /// The number of rows past which a larger batch saves little, even if the rows are short.
    pub(crate) fn knee_rows(&self) -> usize {
        self.knee(self.per_row + self.per_token).min(self.last_efficient_size().unwrap_or(self.bounds.rows))
    }

    /// The last size before every larger one is slower per row. A line cannot show a batch outgrowing a cache.
    fn last_efficient_size(&self) -> Option<usize> {
        let sizes = self.points.iter().filter(|point| point.length == self.points[0].length);
        let per_row = |point: &CostPoint| point.time.as_secs_f64() / point.rows as f64;
        let best = sizes.clone().map(per_row).reduce(f64::min)?;
        let last_good = sizes.clone().rfind(|point| per_row(point) <= SLOWER * best)?;
        // One slow size may be noise.
        (sizes.filter(|point| point.rows > last_good.rows).count() > 1).then_some(last_good.rows)
    }

    pub(crate) fn knee_tokens(&self) -> usize {
        self.knee(self.per_token)
    }

    /// Rounds to the nearest power of two, so that noise seldom changes it from one start to the next.
    fn knee(&self, per_unit: f64) -> usize {
        let units = self.fixed / per_unit * (1.0 - KNEE_FRACTION) / KNEE_FRACTION;
        if per_unit > 0.0 { units.log2().round().exp2().max(1.0) as usize } else { usize::MAX }
    }
}

/// Fits an intercept and a slope, neither negative. It minimises relative error, since noise grows with the time.
fn line<'a>(points: impl Iterator<Item = &'a CostPoint> + Clone) -> (f64, f64) {
    let sum = |term: fn(f64, f64) -> f64| -> f64 {
        let weighted = |point: &CostPoint| {
            let time = point.time.as_secs_f64().max(1e-9);
            term(point.rows as f64, time) / (time * time)
        };
        points.clone().map(weighted).sum()
    };
    let (weight, rows, time) = (sum(|_, _| 1.0), sum(|rows, _| rows), sum(|_, time| time));
    let (squares, products) = (sum(|rows, _| rows * rows), sum(|rows, time| rows * time));
    let slope = ((weight * products - rows * time) / (weight * squares - rows * rows)).max(0.0);
    let intercept = (time - slope * rows) / weight;
    if points.clone().count() > 1 && intercept > 0.0 { (intercept, slope) } else { (0.0, products / squares) }
}

/// Callers choose sizes, so a prediction can be absurd. Capping it at a year keeps sums from overflowing.
pub(crate) fn duration(seconds: f64) -> Duration {
    Duration::from_nanos((seconds.min(365.0 * 86_400.0) * 1e9) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Measures `truth` on a machine where a third of the runs take up to three times as long.
    fn measure(truth: &CostCurve, length: usize, seed: u64) -> (CostCurve, Duration) {
        let (mut random, mut spent) = (fastrand::Rng::with_seed(seed), Duration::ZERO);
        let found = CostCurve::measure(SizeBounds::USUAL, 64, length, |rows, length| {
            let noise = 1.0 + random.f64() * if random.u8(..3) == 0 { 2.0 } else { 0.02 };
            spent += truth.run_time(rows, length).mul_f64(noise);
            Some(truth.run_time(rows, length).mul_f64(noise))
        });
        (found.unwrap(), spent)
    }

    #[test]
    fn the_knee_is_found_briefly_and_through_noise() {
        let cases = [
            ("all fixed cost", CostCurve::new(5e-6, 1e-9, 0.0), 0, 64),
            ("weights that rows share", CostCurve::new(60e-6, 70e-6, 0.0), 0, 32),
            ("nothing to share", CostCurve::new(0.0, 2e-3, 0.0), 0, 1),
            ("rows cost more than their length", CostCurve::new(30e-6, 70e-6, 1e-9), 8, 16),
            ("tokens", CostCurve::new(2e-3, 0.0, 150e-6), 8, 64),
        ];
        for (name, truth, length, knee) in cases {
            for seed in 0..20 {
                let (found, spent) = measure(&truth, length, seed);
                assert_eq!(found.knee_rows(), knee, "{name}, seed {seed}");
                assert!(spent < Duration::from_secs(1), "{name}: {spent:?}");
                let error = found.seconds(4.0, 3.0 * length as f64) / truth.seconds(4.0, 3.0 * length as f64);
                assert!((0.9..1.1).contains(&error), "{name}, seed {seed}: {error}");
            }
        }
        assert_eq!(measure(&CostCurve::new(2e-3, 0.0, 150e-6), 8, 0).0.knee_tokens(), 512);
    }

    #[test]
    fn larger_bounds_find_tokens_that_one_row_would_hide() {
        // The device is so wide that 512 tokens cost no more than one.
        let run =
            |rows: usize, length: usize| Some(Duration::from_micros((rows * length).max(512) as u64 + 1000));
        let curve = CostCurve::measure(SizeBounds::LARGE, 256, 8, run).unwrap();
        assert_eq!(curve.knee_rows(), 256);
        assert!(curve.per_token > 0.5e-6, "{curve:?}");
    }

    /// Recorded from four dense layers, whose rows cost a fifth more in batches of 16 and above.
    #[test]
    fn batches_stop_short_of_sizes_that_are_slower_per_row() {
        let knee = |micros: [u64; 7]| {
            let run = |rows: usize, _| Some(Duration::from_micros(micros[rows.ilog2() as usize]));
            CostCurve::measure(SizeBounds::USUAL, 64, 0, run).unwrap().knee_rows()
        };
        assert_eq!(knee([180, 160, 203, 385, 943, 1886, 3925]), 8);
        assert_eq!(knee([180, 160, 203, 385, 750, 1480, 3925]), 64);
    }

    #[test]
    fn a_slow_function_gets_few_runs_and_one_that_fails_gets_no_curve() {
        let mut runs = Vec::new();
        CostCurve::measure(SizeBounds::USUAL, 64, 0, |rows, _| {
            runs.push(rows);
            Some(Duration::from_secs(rows as u64))
        });
        assert_eq!(runs, [1, 2, 1, 2]);
        assert_eq!(
            CostCurve::measure(SizeBounds::USUAL, 64, 0, |rows, _| (rows == 1).then_some(BUDGET)),
            None
        );
    }
}
