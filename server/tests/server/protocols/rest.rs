//! The Open Inference Protocol over REST, with JSON bodies.

use http::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

fn body(datatype: &str, shape: &str, data: &str) -> String {
    format!(r#"{{"inputs":[{{"name":"x","shape":{shape},"datatype":"{datatype}","data":{data}}}]}}"#)
}

#[tokio::test]
async fn health_and_metadata_describe_the_server() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    assert_eq!(server.get("/v2/health/live").await.json(), json!({ "live": true }));
    assert_eq!(server.get("/v2/health/ready").await.json()["ready"], true);
    assert_eq!(server.get("/v2/").await.json()["name"], "jitney");
    assert_eq!(
        server.get("/v2/models/m/versions/1/ready?x=1").await.json(),
        json!({ "name": "m", "ready": true })
    );
    let tensor = |name| json!([{ "name": name, "datatype": "FP32", "shape": [-1, -1] }]);
    let expected = json!({ "name": "m", "versions": ["1"], "platform": "onnxruntime_onnx", "inputs": tensor("x"), "outputs": tensor("y") });
    let mut metadata = server.get("/v2/models/m").await.json();
    let properties = metadata.as_object_mut().unwrap().remove("properties").unwrap();
    assert_eq!(metadata, expected);
    assert_contains(&server.banner, properties["batching"].as_str().unwrap());

    server
        .get("/v2/models/nope/ready")
        .await
        .assert_error(404, "Request for unknown model: 'nope' is not found");
    server.get("/v2/models/m/versions/2").await.assert_error(404, "version 2 is not found");
    server.get("/v2/models/%ff").await.assert_error(400, "UTF-8");
    server.get("/v3").await.assert_error(404, "there is no route /v3");
    server.get("/v2/models/m/infer").await.assert_error(405, "does not take GET");
}

#[tokio::test]
async fn every_spelling_of_an_inference_path_gets_the_same_reply() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let post = async |path: &str| {
        let mut reply = server.post(&format!("/v2/models/{path}"), body("FP32", "[1,1]", "[2]")).await;
        for varying in ["date", "server-timing"] {
            reply.headers.get_mut(varying).into_iter().for_each(|value| *value = 0.into());
        }
        reply
    };
    let plain = post("m/infer").await;
    assert_eq!(plain.json()["outputs"][0]["data"], json!([4.0]));
    for path in ["m/infer?x=1", "%6d/infer", "m/versions/1/infer"] {
        let reply = post(path).await;
        assert_eq!((&reply.headers, &reply.body), (&plain.headers, &plain.body), "{path}");
    }
    for (path, status, expected) in [
        ("stats/infer", 404, "unknown model: 'stats'"),
        ("m/x/infer", 404, "there is no route"),
        ("m/infer/", 404, "there is no route"),
        ("infer", 405, "does not take POST"),
        ("%ff/infer", 400, "UTF-8"),
    ] {
        post(path).await.assert_error(status, expected);
    }
}

/// The text is compared, since a JSON library would hide a lost digit.
#[tokio::test]
async fn every_value_of_every_type_comes_back_exactly() {
    let server = Server::start(&identities(), "").await;
    let cases = [
        (
            "FP32",
            "[0.96,6e-07,1111111,-0.0,1e-45,3.4028235e38]",
            "[0.96,6e-7,1111111.0,-0.0,1e-45,3.4028235e+38]",
        ),
        ("FP32", "[NaN,Infinity,-Infinity]", ""),
        ("FP64", "[0.1,5e-324,1.7976931348623157e+308]", ""),
        ("FP16", "[1.5,65504,0.1,-Infinity]", "[1.5,65504.0,0.099975586,-Infinity]"),
        ("FP16", "[65519.999,1.00048828225,1.00048828125]", "[65504.0,1.0009766,1.0]"),
        ("BF16", "[1.5,-3]", "[1.5,-3.0]"),
        ("INT64", "[9007199254740993,-9223372036854775808,3.0]", "[9007199254740993,-9223372036854775808,3]"),
        ("UINT64", "[18446744073709551615,0]", ""),
        ("INT32", "[-2147483648,2147483647]", ""),
        ("UINT32", "[4294967295]", ""),
        ("INT16", "[-32768,32767]", ""),
        ("UINT16", "[65535]", ""),
        ("INT8", "[-128,127]", ""),
        ("UINT8", "[0,255]", ""),
        ("BOOL", "[true,false]", ""),
        ("BYTES", r#"["","né 出租车 🚐","\"\\\n\u0000"]"#, ""),
    ];
    for (datatype, sent, expected) in cases {
        let shape = format!("[1,{}]", sent.split(',').count());
        let reply = server.post(&format!("/v2/models/{datatype}/infer"), body(datatype, &shape, sent)).await;
        let data = if expected.is_empty() { sent } else { expected };
        let outputs = format!(r#"[{{"name":"y","datatype":"{datatype}","shape":{shape},"data":{data}}}]"#);
        assert_eq!(
            reply.text(),
            format!(r#"{{"model_name":"{datatype}","model_version":"1","outputs":{outputs}}}"#)
        );
    }
}

#[tokio::test]
async fn computed_floats_are_written_in_full() {
    let half_plus_two =
        "input x FP32[N]\n const two FP32 2\n h = Div(x, two)\n y = Add(h, two)\n output y FP32[N]";
    let over_zero = "input x FP32[N]\n const zero FP32 0\n y = Div(x, zero)\n output y FP32[N]";
    let server = Server::start(&[("half", half_plus_two), ("over", over_zero)], "").await;
    assert_eq!(
        server.infer("half", "x FP32 [1111111.0, 0.96]").await.json()["outputs"][0]["data"],
        json!([555557.5, 2.48])
    );
    assert!(
        server
            .infer("over", "x FP32 [0, 1, -1]")
            .await
            .text()
            .ends_with(r#""data":[NaN,Infinity,-Infinity]}]}"#)
    );
}

#[tokio::test]
async fn a_request_may_be_written_in_many_ways() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let plain = body("FP32", "[2,2]", "[1,2,3,4]");
    let variants = [
        body("fp32", "[2.0, 2]", "[[1, 2.0], [3e0, 0.4E1]]"),
        format!("\u{feff}\r\n{}\r\n\r\n", plain.replace(',', " ,\r\n\t")),
        r#"{"model_name":"m","id":null,"outputs":[],"parameters":{"priority":1,"other":[{}]},
            "inputs":[{"data":[1,2,3,4],"datatype":"FP32","parameters":{},"shape":[2,2],"n\u0061me":"x"}]}"#
            .into(),
    ];
    for variant in variants {
        assert_eq!(
            server.post("/v2/models/m/infer", &variant).await.output(),
            tensor("FP32 [[2, 4], [6, 8]]"),
            "{variant}"
        );
    }
}

/// A good request waits in the queue throughout, and must come to no harm.
#[tokio::test]
#[rustfmt::skip]
async fn bad_input_is_named_and_harms_nobody() {
    let server = Server::start(&[("m", ARITHMETIC)], &format!("--max-batch-size 2 {WAIT_FOREVER}")).await;
    let good = "a INT32 [[1, 2]]; b INT32 [[3, 4]]";
    let waiting = tokio::spawn(server.infer("m", good));
    server.wait_for("queued_rows", 1.0).await;

    let b = r#"{"name":"b","shape":[1,2],"datatype":"INT32","data":[1,2]}"#;
    let with_a = |fields: &str| format!(r#"{{"inputs":[{{"name":"a",{fields}}},{b}]}}"#);
    let a = |shape: &str, data: &str| with_a(&format!(r#""datatype":"INT32","shape":{shape},"data":{data}"#));
    let with_outputs = |outputs: &str| a("[1,2]", "[1,2]").replacen('{', &format!(r#"{{"outputs":{outputs},"#), 1);
    let cases = [
        (String::new(), "malformed JSON: expected an object, but found the end of the text"),
        ("{'inputs': []}".into(), "malformed JSON: expected a key in double quotes, but found `'inputs'` at line 1, column 2"),
        (a("[1,2]", "[1,\n2,]"), "malformed JSON: expected a whole number from -2147483648 to 2147483647, but found `]"),
        (a("[1,2]", "[1,2]") + "x", "malformed JSON: expected nothing more"),
        (format!(r#"{{"other":{}"#, "[".repeat(200_000)), "nested more than 64 levels"),
        ("{}".into(), "the request has no `inputs`"),
        (format!(r#"{{"inputs":[{b}]}}"#), "missing input `a` (INT32 [-1, 2])"),
        (format!(r#"{{"inputs":[{b},{b}]}}"#), "input `b` is given more than once"),
        (a("[1,2]", "[1,2]").replace(r#""a""#, r#""c""#), "unknown input `c`; the model's inputs are `a`, `b`"),
        (with_a(r#""datatype":"INT64","shape":[1,2],"data":[1,2]"#), "input `a` must have datatype INT32, but got INT64"),
        (with_a(r#""datatype":"float","shape":[1,2],"data":[1,2]"#), "input `a`: unknown datatype `float`; use one of FP32,"),
        (with_a(r#""datatype":"INT32","data":[1,2]"#), "input `a`: it has no `shape`"),
        (with_a(r#""datatype":"INT32","shape":[1,2]"#), "input `a`: it has no `data`"),
        (a("[2]", "[1,2]"), "input `a` must have rank 2 and shape [-1, 2], but got rank 1"),
        (a("[1,3]", "[1,2,3]"), "input `a` must have shape [-1, 2], where -1 is any size, but got [1, 3]"),
        (a("[1,2]", "[1,2,3]"), "input `a`: shape [1, 2] needs 2 elements, but got 3"),
        (a("[2,2]", "[[1,2,3],[4]]"), "input `a`: the nested arrays are ragged"),
        (a("[1,2]", "[1,2147483648]"), "but found `2147483648`"),
        (a("[1,2]", "[1,2.5]"), "input `a`: expected a whole number"),
        (a("[1,2]", r#"[1,"2"]"#), "but found `\"2\"`"),
        (a(r#""-1""#, "[1,2]"), "input `a`: expected a `shape` that is an array of sizes"),
        (a("[-1,2]", "[1,2]"), "input `a`: the shape has the negative dimension -1"),
        (a("[4294967296,4294967296]", "[]"), "input `a`: shape [4294967296, 4294967296] overflows"),
        (a("[99999999999999999999,2]", "[]"), "whole numbers that do not overflow"),
        (a("[2,2]", "[1,2,3,4]"), "input `a` has 2 rows, but input `b` has 1"),
        (with_outputs(r#"[{"name":"product"}]"#), "unknown output `product`; the model's outputs are `sum`, `difference`"),
        (with_outputs(r#"[{"name":"sum"},{"name":"sum"}]"#), "output `sum` is requested more than once"),
    ];
    for (body, expected) in &cases {
        server.post("/v2/models/m/infer", body).await.assert_error(400, expected);
    }
    server.post("/v2/models/m/infer", a("[999999999,2]", "[]")).await.assert_error(413, "`max_request_size`");
    server.infer("nope", good).await.assert_error(404, "'nope' is not found; this server has 'm'");

    assert_eq!(server.infer("m", good).await.header("jitney-batch-size"), "2");
    assert_eq!(waiting.await.unwrap().output(), tensor("INT32 [[4, 6]]"));
    assert_eq!(server.metric("requests_total model=m outcome=invalid").await, cases.len() as f64 + 1.0);
    assert!(!server.get("/metrics").await.text().contains("nope"), "a caller's text is never a label");
}

#[tokio::test]
async fn empty_tensors_get_empty_answers() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    for shape in [[0, 3], [2, 0]] {
        let reply = server.post("/v2/models/m/infer", body("FP32", &format!("{shape:?}"), "[]")).await;
        assert_eq!(reply.output().shape(), shape);
    }
    server.post("/v2/models/m/infer", body("FP32", "[0]", "[]")).await.assert_error(400, "must have rank 2");
    server.post("/v2/models/m/infer", body("FP32", "[999999999999,0]", "[]")).await.assert_error(413, "rows");
    assert_eq!(server.metric("batch_rows_count").await, 1.0, "no rows need no run");
}

#[tokio::test]
async fn data_that_the_model_fails_on_is_the_callers_error() {
    let lookup = "input x INT64[N]\n const table FP32 [10, 20]\n y = Gather(table, x)\n output y FP32[N]";
    let server = Server::start(&[("m", lookup)], "").await;
    server.infer("m", "x INT64 [2]").await.assert_error(400, "model `m` failed on this input");
    assert_eq!(server.infer("m", "x INT64 [1]").await.output(), tensor("FP32 [20]"));
}

#[tokio::test]
async fn an_oversized_body_is_refused_in_words_that_a_blocked_sender_can_read() {
    let server = Server::start(&[("m", DOUBLE)], "--max-request-size 1000").await;
    let fits = format!("{:1000}", body("FP32", "[1,1]", "[1]"));
    assert_eq!(server.post("/v2/models/m/infer", &fits).await.status, 200);
    let over = server.send(Method::POST, "/v2/models/m/infer", &[], fits + " ").await;
    over.assert_error(413, "the limit of 1000 bytes; send less or raise `max_request_size`");

    // As Python's clients do: write everything, and only then read.
    let large = vec![b' '; 32 << 20];
    let framings = [
        ("m", format!("content-length: {}\r\n\r\n", large.len()), "", "413"),
        ("m", format!("transfer-encoding: chunked\r\n\r\n{:x}\r\n", large.len()), "\r\n0\r\n\r\n", "413"),
        ("nope", format!("content-length: {}\r\n\r\n", large.len()), "", "404"),
    ];
    for (model, head, tail, status) in framings {
        let mut socket = TcpStream::connect(server.address()).await.unwrap();
        let head = format!("POST /v2/models/{model}/infer HTTP/1.1\r\n{head}");
        socket.write_all(&[head.as_bytes(), &large, tail.as_bytes()].concat()).await.unwrap();
        let mut status_line = [0; 12];
        socket.read_exact(&mut status_line).await.unwrap();
        assert_eq!(str::from_utf8(&status_line).unwrap(), format!("HTTP/1.1 {status}"));
    }
}

#[tokio::test]
async fn every_operation_in_the_openapi_document_works() {
    let folder = (Folder::with_models(&[("m", DOUBLE)]).with_text_model("e", text::ENCODER, &[]))
        .with_text_model("r", text::CROSS_ENCODER, &[]);
    let server = folder.start("serve m.onnx e/model.onnx r/model.onnx").await;
    let document = server.get("/openapi.json").await.json();
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/v1/models/{model}/versions/{version}:predict"));
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            let schema = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].as_str();
            let infer = body("FP32", "[1,1]", "[1]");
            let (model, body) = match schema.and_then(|schema| schema.rsplit('/').next()).unwrap_or_default()
            {
                "InferRequest" => ("m", &*infer),
                "PredictRequest" | "RecordsRequest" => ("m", r#"{"instances": [[1]]}"#),
                "EmbeddingsRequest" => ("e", r#"{"input": "a"}"#),
                "EmbedRequest" | "EmbedAllRequest" | "TaskRequest" | "TokenizeRequest" => {
                    ("e", r#"{"model": "e", "inputs": "a"}"#)
                }
                "SimilarityRequest" => ("e", r#"{"inputs": {"source_sentence": "a", "sentences": ["b"]}}"#),
                "CohereEmbedRequest" => ("e", r#"{"texts": ["a"]}"#),
                "DecodeRequest" => ("e", r#"{"model": "e", "ids": [3]}"#),
                "RerankRequest" | "CohereRerankRequest" => ("r", r#"{"query": "a", "documents": ["b"]}"#),
                "ClassifyRequest" => ("r", r#"{"inputs": ["a", "b"]}"#),
                _ if path.ends_with("/info") => ("e", r#"{"model": "e"}"#),
                _ => ("m", ""),
            };
            let url = path.replace("{model}", model).replace("{version}", "1");
            let target = [("x-amzn-sagemaker-target-model", model)];
            let reply =
                server.send(method.to_uppercase().parse().unwrap(), &url, &target, body.to_owned()).await;
            assert_eq!(reply.status, 200, "{method} {path}");
            let content = &operation["responses"]["200"]["content"]
                [reply.header("content-type").split(';').next().unwrap()];
            assert!(document.pointer(&content["schema"]["$ref"].as_str().unwrap()[1..]).is_some(), "{path}");
        }
    }
}

#[tokio::test]
async fn null_is_nan_among_floats_and_refused_among_other_types() {
    let server = Server::start(&identities(), "").await;
    for (datatype, _) in identities() {
        let is_float = datatype.contains("FP") || datatype == "BF16";
        let input = format!(r#"{{"name":"x","datatype":"{datatype}","shape":[1,2],"data":[null,null]}}"#);
        let bodies = [
            (format!("/v2/models/{datatype}/infer"), format!(r#"{{"inputs":[{input}]}}"#)),
            (format!("/v1/models/{datatype}:predict"), r#"{"instances":[[null,null]]}"#.into()),
            (format!("/v1/models/{datatype}:predict"), r#"{"inputs":{"x":[[null,null]]}}"#.into()),
        ];
        for (path, body) in bodies {
            match server.post(&path, body).await {
                reply if is_float => assert_contains(&reply.text(), "[NaN,NaN]"),
                reply => reply.assert_error(400, "but found `null`"),
            }
        }
    }
    let mixed = server.post("/v1/models/FP32:predict", r#"{"instances":[[1.5,2.5,null,3.5, null]]}"#).await;
    assert_eq!(mixed.text(), r#"{"predictions":[[1.5,2.5,NaN,3.5,NaN]]}"#);
}
