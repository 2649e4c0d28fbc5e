//! The real binary, on real sockets, with the real ONNX Runtime. One test crate, so that it links once.

mod support;

mod batching {
    mod any_model;
    mod batches;
    mod lengths;
    mod overload;
    mod same_answer;
    mod scheduling;
    mod thresholds;
}

mod models {
    mod downloads;
    mod export;
    mod gpu;
    mod hub;
    mod isolation;
    mod migration;
    mod reloads;
    mod rewrites;
    mod stuck;
    mod traffic;
}

mod operations {
    mod access;
    mod connections;
    mod cors;
    mod lifecycle;
    mod limits;
    mod loadtest;
    mod request_log;
    mod saturation;
    mod soak;
    mod status;
    mod traces;
}

mod pictures {
    mod files;
    mod requests;
}

mod pipelines {
    mod ensembles;
    mod mistakes;
    mod python;
    mod reloads;
    mod requests;
}

mod protocols {
    mod grpc;
    mod records;
    mod rest;
    mod shared_memory;
    pub mod tf_serving;
    mod triton;
    mod triton_config;
}

mod python {
    mod calls;
    mod faults;
    mod loading;
    mod plain;
    mod triton;
}

mod text {
    mod classify;
    mod cohere;
    mod files;
    mod requests;
    mod routing;
    mod tei;
}
