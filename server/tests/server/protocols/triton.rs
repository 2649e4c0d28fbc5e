//! Triton's extensions. `tools/run triton` checks them with Triton's own clients.

use std::io::Read;

use flate2::{Compression, bufread};
use http::Method;
use jitney_protocol::{InferRequest, RequestedOutput, headers::JSON_LENGTH, oip::rest::decode_response};
use jitney_tensor::Tensor;
use serde_json::json;

use crate::support::*;

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn binary_and_json_tensors_mix_in_one_body() {
    let server = Server::start(&[("m", ARITHMETIC)], "").await;
    let header = r#"{"inputs":[{"name":"a","shape":[1,2],"datatype":"INT32","data":[10,20]},
        {"name":"b","shape":[1,2],"datatype":"INT32","parameters":{"binary_data_size":8}}],
        "parameters":{"binary_data_output":true},"outputs":[{"name":"sum","parameters":{"binary_data":false}},{"name":"difference"}]}"#;
    // Each length leaves the tensor's bytes at another misalignment.
    for header in (0..4).map(|spaces| header.to_owned() + &" ".repeat(spaces)) {
        let body = [header.as_bytes(), &[1, 0, 0, 0, 2, 0, 0, 0]].concat();
        let reply = server
            .send(Method::POST, "/v2/models/m/infer", &[(JSON_LENGTH, &header.len().to_string())], body)
            .await;
        assert_eq!(reply.header("content-type"), "application/octet-stream");
        let (json, binary) = reply.body.split_at(reply.header(JSON_LENGTH).parse().unwrap());
        let expected = json!([
            { "name": "sum", "datatype": "INT32", "shape": [1, 2], "data": [11, 22] },
            { "name": "difference", "datatype": "INT32", "shape": [1, 2], "parameters": { "binary_data_size": 8 } },
        ]);
        assert_eq!(serde_json::from_slice::<serde_json::Value>(json).unwrap()["outputs"], expected);
        assert_eq!(binary, [9, 0, 0, 0, 18, 0, 0, 0]);
    }
}

#[tokio::test]
async fn a_body_with_no_json_is_one_row_of_the_only_input() {
    let text = "input x BYTES[N]\n y = Identity(x)\n output y BYTES[N]";
    let server = Server::start(&[("m", DOUBLE), ("two", ARITHMETIC), ("text", text)], "").await;
    let send = |model, body: &[u8]| {
        server.send(Method::POST, &format!("/v2/models/{model}/infer"), &[(JSON_LENGTH, "0")], body.to_vec())
    };
    let reply = send("m", tensor("FP32 [1, 2, 3]").bytes()).await;
    assert_eq!((reply.output(), reply.response().outputs[0].binary), (tensor("FP32 [[2, 4, 6]]"), true));
    assert_eq!(send("text", b"\xffjpeg").await.output(), Tensor::from_strings(&[1], [b"\xffjpeg"]).unwrap());
    send("m", &[0; 5]).await.assert_error(400, "needs 4 bytes, but got 5");
    send("two", &[0; 8]).await.assert_error(400, "only a model with one input, not 2");
}

#[tokio::test]
#[rustfmt::skip]
async fn binary_sizes_must_add_up() {
    let server = Server::start(&identities(), "").await;
    let cases: [(&str, &str, &[u8], isize, &str); 8] = [
        ("FP32", "8", &[0; 4], 0, "`binary_data_size` is 8, but only 4 bytes are left"),
        ("FP32", "4", &[0; 6], 0, "2 bytes that no `binary_data_size` claims"),
        ("FP32", "3", &[0; 3], 0, "shape [1, 1] of FP32 needs 4 bytes, but got 3"),
        ("FP32", "-4", &[0; 4], 0, "expected a number of bytes"),
        ("FP32", "4", &[0; 4], 5, "Inference-Header-Content-Length is"),
        ("FP32", "4", &[0; 4], -999, "Inference-Header-Content-Length must be a number"),
        ("BYTES", "6", b"\xff\xff\xff\x7fab", 0, "string element 0 is truncated"),
        ("BYTES", "5", b"\x01\0\0\0\xff", 0, "output `y`: it holds bytes that are not UTF-8"),
    ];
    for (datatype, size, binary, length_error, expected) in cases {
        let input = format!(r#""name":"x","shape":[1,1],"datatype":"{datatype}","parameters":{{"binary_data_size":{size}}}"#);
        let header = format!(r#"{{"inputs":[{{{input}}}]}}"#);
        let (path, length) = (format!("/v2/models/{datatype}/infer"), (header.len() as isize + length_error).to_string());
        server.send(Method::POST, &path, &[(JSON_LENGTH, &length)], [header.as_bytes(), binary].concat()).await.assert_error(400, expected);
    }
}

#[tokio::test]
async fn bodies_are_compressed_both_ways_and_a_bomb_is_refused() {
    let server = Server::start(&[("m", DOUBLE)], "--max-request-size 100kB").await;
    let send = |coding, body| {
        server.send(
            Method::POST,
            "/v2/models/m/infer",
            &[("content-encoding", coding), ("accept-encoding", coding)],
            body,
        )
    };
    let gzip = |plain: &[u8]| read_all(bufread::GzEncoder::new(plain, Compression::best()));
    let plain = br#"{"inputs":[{"name":"x","shape":[1,1],"datatype":"FP32","data":[4]}]}"#;

    let inflated = [
        read_all(bufread::GzDecoder::new(&*send("gzip", gzip(plain)).await.body)),
        read_all(bufread::ZlibDecoder::new(
            &*send("deflate", read_all(bufread::ZlibEncoder::new(&plain[..], Compression::best())))
                .await
                .body,
        )),
    ];
    for body in inflated {
        assert_eq!(decode_response(&body.into(), None).unwrap().outputs[0].tensor, tensor("FP32 [[8]]"));
    }
    send("gzip", gzip(&[b' '; 100_001])).await.assert_error(413, "limit of 100000 bytes once decoded");
    send("gzip", gzip(plain)[..30].to_vec()).await.assert_error(400, "not valid \"gzip\"");
    send("br", plain.to_vec()).await.assert_error(400, "the encoding `br` is not supported");
}

#[tokio::test]
async fn classification_replaces_an_output_with_its_top_classes() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let outputs = vec![RequestedOutput { name: "y".into(), binary: None, classification: 2.try_into().ok() }];
    let request = InferRequest { outputs, ..request("x FP32 [[1, 3, 2], [5, 0, 0.25]]") };
    let expected = tensor(r#"BYTES [["6.000000:1", "4.000000:2"], ["10.000000:0", "0.500000:2"]]"#);
    assert_eq!(server.infer_request("m", &request, false).await.output(), expected);
    assert_eq!(server.infer_grpc("m", &request).await.unwrap().0, expected);
}

#[tokio::test]
async fn configuration_statistics_and_the_index_are_in_tritons_form() {
    let fixed = "input x FP32[1,2]\n y = Softmax(x) axis=0\n output y FP32[1,2]";
    let server =
        Server::start(&[("m", DOUBLE), ("fixed", fixed)], "--max-batch-size 8 --batch-timeout-micros 7")
            .await;
    let config = server.get("/v2/models/m/config").await.json();
    assert_eq!((&config["max_batch_size"], &config["input"][0]["dims"]), (&json!(8), &json!([-1])));
    assert_eq!(config["dynamic_batching"]["max_queue_delay_microseconds"], 7);
    let config = server.get("/v2/models/fixed/config").await.json();
    assert_eq!((&config["max_batch_size"], &config["input"][0]["dims"]), (&json!(0), &json!([1, 2])));
    assert_eq!(config.get("dynamic_batching"), None);

    for inputs in ["x FP32 [[1], [2], [3]]", "x FP32 [[1]]", "z FP32 [[1]]"] {
        server.infer("m", inputs).await;
    }
    let statistics = server.get("/v2/models/m/versions/1/stats").await.json()["model_stats"][0].take();
    let counts = [
        "/inference_count",
        "/execution_count",
        "/inference_stats/success/count",
        "/inference_stats/fail/count",
        "/inference_stats/compute_output/count",
        "/batch_stats/1/batch_size",
    ];
    assert_eq!(counts.map(|path| statistics.pointer(path).unwrap().as_u64().unwrap()), [4, 2, 2, 1, 2, 3]);
    assert_eq!(server.get("/v2/models/stats").await.json()["model_stats"].as_array().unwrap().len(), 2);

    let entry = |name| json!({ "name": name, "version": "1", "state": "READY", "reason": "" });
    for body in ["", r#"{"ready": true}"#] {
        assert_eq!(
            server.post("/v2/repository/index", body).await.json(),
            json!([entry("fixed"), entry("m")])
        );
    }
    server
        .post("/v2/repository/models/m/unload", "")
        .await
        .assert_error(501, "unless the server has `--model-control`");
}
