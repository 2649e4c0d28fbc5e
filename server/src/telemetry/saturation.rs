//! The present load, as a share of the most that the server could take.
//!
//! Time in use is a poor guide to that, since a server with little to do spends far more on each request: it wakes up
//! for every one, and runs small batches. So this works out what the same requests would cost a saturated server, and
//! compares that with the CPU time and the workers that there are. Near capacity there is nothing left to discount, so
//! the estimate is best where it matters most.

use std::collections::BTreeMap;

use super::cpu::CpuUse;

/// A wake-up costs about as much as serving a small request, but no more than this many seconds.
const DEAREST_WAKE_UP: f64 = 50e-6;
/// A saturated server still wakes up and runs small batches, so it makes only this share of the saving.
const SAVED: f64 = 0.85;
/// A saturated server still loses the rest of its CPU time to gaps.
const USABLE_CPU: f64 = 0.9;
/// However busy other programs are, the server is taken to get this share of its cores when it asks.
const FAIR_SHARE: f64 = 0.5;

/// What happened in some interval.
#[derive(Debug, Clone, Default)]
pub struct Interval {
    pub seconds: f64,
    pub requests: f64,
    pub cpu: CpuUse,
    /// By `shared_name`.
    pub pools: BTreeMap<String, PoolUse>,
}

/// Seconds of a pool's workers' time.
#[derive(Debug, Clone, Copy, Default)]
pub struct PoolUse {
    pub available: f64,
    pub busy: f64,
    /// What the same rows would have taken in full batches.
    pub needed: f64,
}

impl Interval {
    pub fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.requests += other.requests;
        self.cpu.serving += other.cpu.serving;
        self.cpu.wake_ups += other.cpu.wake_ups;
        self.cpu.server += other.cpu.server;
        self.cpu.children += other.cpu.children;
        self.cpu.idle += other.cpu.idle;
        other.pools.iter().for_each(|(name, pool)| self.add_pool(name, *pool));
    }

    pub fn add_pool(&mut self, shared_name: &str, pool: PoolUse) {
        let total = self.pools.entry(shared_name.into()).or_default();
        total.available += pool.available;
        total.busy += pool.busy;
        total.needed += pool.needed;
    }

    /// From 0 to 1. Whichever would run out first decides: the CPU, or one pool's workers.
    pub fn saturation(&self, cores: f64) -> f64 {
        let cpu = (self.serving_cpu_needed() + self.model_cpu_needed(cores)) / self.usable_cpu(cores);
        let pools = self.pools.values().map(|pool| pool.needed / pool.available);
        // `max` passes over the NaN of an empty interval.
        pools.chain([cpu]).fold(0.0, f64::max).min(1.0)
    }

    fn serving_cpu_needed(&self) -> f64 {
        let CpuUse { serving, wake_ups, .. } = self.cpu;
        let wake_up = (serving / (self.requests + wake_ups)).min(DEAREST_WAKE_UP);
        serving - SAVED * wake_ups * wake_up
    }

    fn model_cpu_needed(&self, cores: f64) -> f64 {
        let busy: f64 = self.pools.values().map(|pool| pool.busy).sum();
        let needed: f64 = self.pools.values().map(|pool| pool.needed).sum();
        // Any more than the runs could have used went to something else, such as loading a model.
        let used = (self.cpu.server + self.cpu.children - self.cpu.serving).clamp(0.0, busy * cores);
        if busy > 0.0 { used * (1.0 - SAVED * (1.0 - needed / busy)) } else { 0.0 }
    }

    fn usable_cpu(&self, cores: f64) -> f64 {
        let limit = cores * self.seconds;
        let left_by_others = self.cpu.server + self.cpu.children + self.cpu.idle;
        USABLE_CPU * left_by_others.clamp(FAIR_SHARE * limit, limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_saturated_server_would_also_spend_counts() {
        // One second on two cores with two workers. Each row has the requests and wake-ups, then the seconds of serving,
        // of models and of idle cores, then the workers' busy and needed seconds.
        let cases = [
            ("idle", [0, 0], [0.0, 0.0, 2.0], [0.0, 0.0], 0.0),
            ("a light model, saturated", [90_000, 2000], [1.85, 0.1, 0.05], [0.1, 0.1], 1.0),
            ("the same, woken for each request", [22_000, 22_000], [0.9, 0.3, 0.8], [0.2, 0.01], 0.32),
            ("large requests, which no wake-up explains", [500, 1000], [0.95, 0.0, 1.05], [0.0, 0.0], 0.5),
            ("busy workers with small batches", [1000, 0], [0.0, 2.0, 0.0], [2.0, 0.54], 0.42),
            ("busy workers with full batches", [200, 0], [0.0, 2.0, 0.0], [2.0, 2.0], 1.0),
            ("workers that wait for a GPU", [1000, 1000], [0.1, 0.1, 1.8], [2.0, 1.5], 0.75),
            ("a neighbour takes a quarter of the CPU", [50_000, 0], [1.08, 0.0, 0.42], [0.0, 0.0], 0.8),
            ("a neighbour takes all that is left", [5000, 0], [0.09, 0.0, 0.0], [0.0, 0.0], 0.1),
            ("a container on a large, idle machine", [50_000, 0], [0.9, 0.0, 60.0], [0.0, 0.0], 0.5),
            ("a model is loading", [0, 0], [0.0, 2.0, 0.0], [0.0, 0.0], 0.0),
        ];
        for (name, counts, [serving, children, idle], [busy, needed], expected) in cases {
            let [requests, wake_ups] = counts.map(f64::from);
            let cpu = CpuUse { serving, wake_ups, server: serving, children, idle };
            let pools = [("default".into(), PoolUse { available: 2.0, busy, needed })].into();
            let (second, mut two_seconds) =
                (Interval { seconds: 1.0, requests, cpu, pools }, Interval::default());
            (0..2).for_each(|_| two_seconds.add(&second));
            let found = two_seconds.saturation(2.0);
            assert!((found - expected).abs() < 0.01, "{name}: {found}");
        }
        assert_eq!(Interval::default().saturation(2.0), 0.0);
    }
}
