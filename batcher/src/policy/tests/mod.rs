//! The policy on a virtual clock: a new scenario is a new row, and nothing sleeps.

mod fairness;
mod heuristics;
mod overload;
mod properties;
mod scale;
mod scenarios;
mod simulator;
mod tuning;
mod workloads;
