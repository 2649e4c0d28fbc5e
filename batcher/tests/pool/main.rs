//! The public API on real threads, with scripted batch functions. Gates set the order of events, not sleeps.

mod accelerators;
mod batching;
mod parts;
mod scheduling;
mod support;
