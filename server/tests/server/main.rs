//! The real binary, on real sockets, with the real ONNX Runtime. One test crate, so that it links once.

mod access;
mod any_model;
mod batching;
mod downloads;
mod gpu;
mod grpc;
mod hub;
mod lengths;
mod lifecycle;
mod limits;
mod migration;
mod reloads;
mod rest;
mod same_answer;
mod scheduling;
mod soak;
mod status;
mod support;
mod text;
mod tf_serving;
mod triton;
mod triton_config;
