//! The policy on a virtual clock: a new scenario is a new row, and nothing sleeps.

mod capacity;
mod failures;
mod fairness;
mod heuristics;
mod neighbours;
mod overload;
mod patience;
mod properties;
mod scale;
mod scenarios;
mod simulator;
mod tuning;
mod workloads;
