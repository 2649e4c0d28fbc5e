//! Bounds what a request allocates between the router and the reply, so that a regression shows without a clock.

use std::{alloc::System, sync::Arc};

use axum::body::Body;
use clap::Parser;
use http::Request;
use http_body_util::BodyExt;
use jitney_config::Setup;
use jitney_protocol::{InferRequest, headers::JSON_LENGTH, oip};
use prost::Message;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::{
    Command,
    api::routes::{Role, Routes},
    base::activity::Activity,
    lifecycle::reloader::Reloader,
    net::gate::Gate,
    state::app::App,
};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Other tests share the allocator, and they can only add to a count.
const TRIES: usize = 200;

fn rest(request: &InferRequest, binary: bool) -> Request<Body> {
    let body = oip::rest::encode_request(request, binary).unwrap();
    let head = Request::post("/v2/models/demo/infer");
    let head = body.json_length.into_iter().fold(head, |head, length| head.header(JSON_LENGTH, length));
    head.body(body.bytes.into()).unwrap()
}

fn grpc(request: &InferRequest) -> Request<Body> {
    let message = oip::grpc::encode_request("demo", request).encode_to_vec();
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    Request::post("/inference.GRPCInferenceService/ModelInfer").body(framed.into()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_allocates_little_and_no_more_for_more_rows() {
    let Command::Serve(args) = Command::parse_from(["jitney", "serve", "--demo", "--max-batch-size=64"])
    else {
        unreachable!()
    };
    let setup = Setup::read(&args.serve, |_| None, || 0).unwrap();
    let (app, commands) = App::new(setup.server.clone()).unwrap();
    let reloader = Reloader::start(setup, app.clone(), commands).unwrap();
    let routes = Routes::new(&app, Role::Everything);
    let gate = Arc::new(Gate::new(app, Role::Everything, routes, Activity::new(), false));
    let [(name, row)] = &reloader.catalog().models()[0].example().unwrap()[..] else {
        panic!("the demo has one input")
    };

    type Encode = fn(&InferRequest) -> Request<Body>;
    let formats: [(&str, Encode, usize); 3] =
        [("JSON", |it| rest(it, false), 42), ("binary", |it| rest(it, true), 42), ("gRPC", grpc, 64)];
    for ((format, encode, most), rows) in formats.into_iter().flat_map(|format| [(format, 1), (format, 64)]) {
        let inputs = vec![(name.clone(), row.join([].iter(), rows - 1).unwrap())];
        let (request, mut fewest) = (InferRequest { inputs, ..InferRequest::default() }, usize::MAX);
        for _ in 0..TRIES {
            let (request, region) = (encode(&request), Region::new(ALLOCATOR));
            let reply = gate.clone().serve(request).await.unwrap();
            assert_eq!(reply.headers()["jitney-batch-size"], rows.to_string().as_str());
            reply.into_body().collect().await.unwrap();
            fewest = fewest.min(region.change().allocations + region.change().reallocations);
        }
        assert!(fewest <= most, "{format}, {rows} rows: {fewest} allocations");
    }
}
