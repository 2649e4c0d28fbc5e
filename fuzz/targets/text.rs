//! The bodies of the routes that take text, and the JSON of those that take pictures.
#![no_main]

use jitney_protocol::{
    envelope::Envelope,
    pictures,
    text::{Decode, classify, cohere, embeddings, rerank, tei, tokens},
};

const DECODERS: [Decode; 8] = [
    embeddings::decode_request,
    rerank::decode_request,
    tei::decode_embed,
    tei::decode_embed_all,
    tei::decode_similarity,
    classify::decode_predict,
    classify::decode_pipeline,
    cohere::decode_embed_v2,
];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for request in DECODERS.into_iter().filter_map(|decode| decode(data, 8).ok()) {
        // A similarity's source is one more.
        assert!((1..=9).contains(&request.texts.inputs.len()));
        assert_eq!(Envelope::read(data).problem, None);
    }
    let _ = [false, true].map(|classifies| pictures::Request::decode(data, 8, classifies));
    let _ = (embeddings::decode_response(data), tokens::decode_tokenize(data, 8), tokens::decode_ids(data, 8));
});
