//! The embeddings and rerank bodies.
#![no_main]

use jitney_protocol::text::{embeddings, rerank};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(request) = embeddings::decode_request(data, 8) {
        assert!((1..=8).contains(&request.input.len()));
    }
    let _ = (embeddings::decode_response(data), rerank::decode_request(data, 8));
});
