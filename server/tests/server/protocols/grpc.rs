//! The Open Inference Protocol over gRPC, and gRPC's own conventions.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use jitney_protocol::{
    InferRequest,
    oip::grpc::{decode_response, encode_request},
    pb::inference::*,
};
use jitney_tensor::{DataType, Tensor, TensorSpec, sample};
use tonic::{Code, codec::CompressionEncoding};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus};
use tonic_prost::ProstCodec;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, ServerReflectionResponse, server_reflection_request::MessageRequest,
    server_reflection_response::MessageResponse,
};

use crate::support::*;

fn with_x(tensor: Tensor) -> InferRequest {
    InferRequest { inputs: vec![("x".into(), tensor)], ..InferRequest::default() }
}

fn floats(count: usize) -> InferRequest {
    with_x(Tensor::new(&[1, count], vec![1f32; count]).unwrap())
}

fn typed(model: &str, inputs: &str, fill: impl FnOnce(&mut InferTensorContents)) -> ModelInferRequest {
    let mut message = encode_request(model, &request(inputs));
    message.raw_input_contents.clear();
    fill(message.inputs[0].contents.insert(InferTensorContents::default()));
    message
}

#[tokio::test]
async fn health_and_metadata_describe_the_server() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    assert!(server.call::<_, ServerLiveResponse>("ServerLive", ()).await.unwrap().get_ref().live);
    assert!(server.call::<_, ServerReadyResponse>("ServerReady", ()).await.unwrap().get_ref().ready);
    assert_eq!(
        server.call::<_, ServerMetadataResponse>("ServerMetadata", ()).await.unwrap().get_ref().name,
        "jitney"
    );
    for (name, version, ready) in [("m", "", true), ("m", "1", true), ("m", "2", false), ("nope", "", false)]
    {
        let request = ModelReadyRequest { name: name.into(), version: version.into() };
        assert_eq!(
            server.call::<_, ModelReadyResponse>("ModelReady", request).await.unwrap().get_ref().ready,
            ready
        );
    }
    let request = ModelMetadataRequest { name: "m".into(), version: String::new() };
    let metadata =
        server.call::<_, ModelMetadataResponse>("ModelMetadata", request).await.unwrap().into_inner();
    assert_eq!((&*metadata.inputs[0].datatype, &*metadata.outputs[0].shape), ("FP32", &[-1, -1][..]));
    assert_eq!(server.call::<_, ()>("TraceSetting", ()).await.unwrap_err().code(), Code::Unimplemented);

    for (service, expected) in
        [("", Ok(ServingStatus::Serving)), ("m", Ok(ServingStatus::Serving)), ("nope", Err(Code::NotFound))]
    {
        let check = server.call::<_, HealthCheckResponse>(
            "grpc.health.v1.Health/Check",
            HealthCheckRequest { service: service.into() },
        );
        assert_eq!(
            check.await.map(|reply| reply.get_ref().status()).map_err(|status| status.code()),
            expected
        );
    }
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_services() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    for version in ["v1", "v1alpha"] {
        let request = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let reply = server.call::<_, ServerReflectionResponse>(&method, request).await.unwrap().into_inner();
        let Some(MessageResponse::ListServicesResponse(list)) = reply.message_response else {
            panic!("{reply:?}")
        };
        for service in [
            "inference.GRPCInferenceService",
            "tensorflow.serving.PredictionService",
            "grpc.health.v1.Health",
        ] {
            assert!(list.service.iter().any(|listed| listed.name == service), "{version} lacks {service}");
        }
    }
}

#[tokio::test]
async fn every_type_goes_raw_and_most_go_typed() {
    let server = Server::start(&identities(), "").await;
    let samples = DataType::ALL
        .iter()
        .map(|&datatype| sample::tensor(&TensorSpec::from_wire("x", datatype, &[]), &[2, 3], 0));
    for input in
        samples.chain([Tensor::from_strings(&[1, 2], [&b"\xff\0 not text"[..], b""])]).map(Result::unwrap)
    {
        assert_eq!(
            server.infer_grpc(input.datatype().name(), &with_x(input.clone())).await.unwrap().0,
            input
        );
    }

    type Fill = fn(&mut InferTensorContents);
    let cases: [(&str, Fill); 8] = [
        ("BOOL [[true, false]]", |contents| contents.bool_contents = vec![true, false]),
        ("INT8 [[-128, 127]]", |contents| contents.int_contents = vec![-128, 127]),
        ("INT64 [[-9007199254740993]]", |contents| contents.int64_contents = vec![-9007199254740993]),
        ("UINT16 [[65535]]", |contents| contents.uint_contents = vec![65535]),
        ("UINT64 [[18446744073709551615]]", |contents| contents.uint64_contents = vec![u64::MAX]),
        ("FP32 [[0.1]]", |contents| contents.fp32_contents = vec![0.1]),
        ("FP64 [[0.1]]", |contents| contents.fp64_contents = vec![0.1]),
        ("BYTES [[\"né\"]]", |contents| contents.bytes_contents = vec!["né".into()]),
    ];
    for (text, fill) in cases {
        let message = typed(tensor(text).datatype().name(), &format!("x {text}"), fill);
        let reply: ModelInferResponse = server.call("ModelInfer", message).await.unwrap().into_inner();
        assert_eq!(reply.raw_output_contents, [tensor(text).bytes()]);
    }
}

#[tokio::test]
#[rustfmt::skip]
async fn bad_input_is_named() {
    let server = Server::start(&identities(), "").await;
    let changed = |change: fn(&mut ModelInferRequest)| {
        let mut message = encode_request("FP32", &floats(2));
        change(&mut message);
        message
    };
    let truncated = ModelInferRequest {
        raw_input_contents: vec![Bytes::from_static(b"\x09\0\0\0short")],
        ..encode_request("BYTES", &request("x BYTES [[\"\"]]"))
    };
    let cases = [
        (changed(|it| it.inputs[0].shape = vec![-1, 2]), Code::InvalidArgument, "input `x`: the shape has the negative dimension -1"),
        (changed(|it| it.inputs[0].shape = vec![1 << 40, 1 << 40]), Code::InvalidArgument, "overflows"),
        (changed(|it| it.inputs[0].shape = vec![1, 1 << 40]), Code::ResourceExhausted, "`max_request_size`"),
        (changed(|it| it.inputs[0].shape = vec![1, 3]), Code::InvalidArgument, "needs 12 bytes, but got 8"),
        (changed(|it| it.inputs[0].name = "z".repeat(100_000)), Code::InvalidArgument, "unknown input `zzz"),
        (changed(|it| it.raw_input_contents.push(Bytes::new())), Code::InvalidArgument, "has 2 entries for 1 inputs"),
        (changed(|it| it.inputs[0].contents.get_or_insert_default().fp32_contents.push(1.0)), Code::InvalidArgument, "both `contents` and"),
        (changed(|it| it.model_name = "出租车".into()), Code::NotFound, "Request for unknown model: '出租车'"),
        (typed("FP32", "x FP32 [[1]]", |it| it.fp64_contents.push(1.0)), Code::InvalidArgument, "got 0 in `fp32_contents`"),
        (typed("FP16", "x FP16 [[1]]", |it| it.fp32_contents.push(1.0)), Code::InvalidArgument, "in `raw_input_contents`, where FP16"),
        (typed("INT8", "x INT8 [[1]]", |it| it.int_contents.push(128)), Code::InvalidArgument, "128 is out of range for INT8"),
        (truncated, Code::InvalidArgument, "string element 0 is truncated"),
    ];
    for (message, code, expected) in cases {
        let status = server.call::<_, ModelInferResponse>("ModelInfer", message).await.unwrap_err();
        assert_contains(status.message(), expected);
        assert_eq!(status.code(), code, "{expected}");
    }
    let not_a_request = server.call::<_, ModelInferResponse>("ModelInfer", 1.5f64).await.unwrap_err();
    assert_contains(not_a_request.message(), "malformed ModelInferRequest");
}

#[tokio::test]
async fn a_large_message_is_accepted_up_to_the_limit_that_rest_has() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let (output, _) = server.infer_grpc("m", &floats(11 << 18)).await.unwrap();
    assert_eq!(output, Tensor::new(&[1, 11 << 18], vec![2f32; 11 << 18]).unwrap());

    let status = server.infer_grpc("m", &floats(16 << 20)).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_contains(status.message(), "the limit of 67108864 bytes; send less or raise `max_request_size`");
}

#[tokio::test]
async fn compressed_calls_get_compressed_replies_and_a_bomb_is_refused() {
    let server = Server::start(&[("m", DOUBLE)], "--max-request-size 100kB").await;
    for (encoding, name) in [(CompressionEncoding::Gzip, "gzip"), (CompressionEncoding::Deflate, "deflate")] {
        let mut channel = server.channel().send_compressed(encoding).accept_compressed(encoding);
        let mut call = async |count| {
            let (request, path) =
                (encode_request("m", &floats(count)), "/inference.GRPCInferenceService/ModelInfer");
            channel.unary(tonic::Request::new(request), path.parse().unwrap(), ProstCodec::default()).await
        };
        let reply: tonic::Response<ModelInferResponse> = call(2).await.unwrap();
        assert_eq!(reply.metadata().get("grpc-encoding").unwrap(), name);
        assert_eq!(decode_response(reply.into_inner()).unwrap().outputs[0].tensor, tensor("FP32 [[2, 2]]"));
        assert_eq!(call(30_000).await.unwrap_err().code(), Code::ResourceExhausted);
    }
}

#[tokio::test]
async fn one_stream_fills_a_batch_and_its_bad_requests_fail_alone() {
    let server =
        Server::start(&[("m", DOUBLE)], &format!("--max-batch-size 3 --max-request-size 1kB {WAIT_FOREVER}"))
            .await;
    let requests = [
        ("m", request("x FP32 [[1]]")),
        ("m", request("x INT8 [[1]]")),
        ("m", request("x FP32 [[2]]")),
        ("nope", request("x FP32 [[1]]")),
        ("m", floats(100_000)),
        ("m", request("x FP32 [[3]]")),
    ];
    let messages = (0..).zip(requests).map(|(id, (model, request))| {
        encode_request(model, &InferRequest { id: format!("{id}"), ..request })
    });
    let replies =
        server.stream::<_, ModelStreamInferResponse>("ModelStreamInfer", stream::iter(messages)).await;
    let summaries = replies.map(Result::unwrap).map(|reply| {
        let response = decode_response(reply.infer_response.unwrap()).unwrap();
        let outcome =
            response.outputs.first().map_or(reply.error_message, |output| format!("{:?}", output.tensor));
        format!("{}: {outcome:.25}", response.id)
    });
    let expected = [
        "0: FP32[1, 1] [2.0]",
        "1: input `x` must have datat",
        "2: FP32[1, 1] [4.0]",
        "3: Request for unknown model",
        ": the request is larger tha",
        "5: FP32[1, 1] [6.0]",
    ];
    assert_eq!(summaries.collect::<Vec<_>>().await, expected);
}

#[tokio::test]
async fn a_health_watch_follows_each_change_of_a_model() {
    let folder = Folder::with_versions(&[("m", &[1]), ("other", &[1])]);
    let server = folder.start(&format!("serve repo --model-control {QUICK}")).await;
    let request = stream::iter([HealthCheckRequest { service: "m".into() }]);
    let mut watch = server.stream::<_, HealthCheckResponse>("grpc.health.v1.Health/Watch", request).await;
    let mut next = async || {
        let update = tokio::time::timeout(std::time::Duration::from_secs(30), watch.message()).await;
        update.expect("the change should be sent").unwrap().unwrap().status()
    };
    assert_eq!(next().await, ServingStatus::Serving);
    server.post("/v2/repository/models/other/unload", "").await;
    for (call, expected) in [("unload", ServingStatus::NotServing), ("load", ServingStatus::Serving)] {
        server.post(&format!("/v2/repository/models/m/{call}"), "").await;
        assert_eq!(next().await, expected);
    }
    server.folder.remove("repo/m");
    // It is not serving while its last requests finish, and then unknown.
    while next().await != ServingStatus::ServiceUnknown {}
}

#[tokio::test]
async fn every_reply_says_which_encodings_are_accepted() {
    let server = Folder::empty().start("JITNEY_API_KEY=k serve --demo").await;
    let cases = [
        ("inference.GRPCInferenceService/ServerMetadata", "k", "identity"),
        ("inference.GRPCInferenceService/ServerMetadata", "k", "snappy"),
        ("inference.GRPCInferenceService/ServerMetadata", "wrong", "identity"),
        ("inference.GRPCInferenceService/ModelInfer", "k", "identity"),
        ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "k", "identity"),
        ("no.Such/Method", "k", "identity"),
    ];
    for (method, key, encoding) in cases {
        let headers = [("content-type", "application/grpc"), ("x-api-key", key), ("grpc-encoding", encoding)];
        let reply = server.send(http::Method::POST, &format!("/{method}"), &headers, vec![0; 5]).await;
        assert_eq!(
            reply.header("grpc-accept-encoding"),
            "identity,gzip,deflate",
            "{method} {key} {encoding}"
        );
    }
}
