//! TF Serving's routes and methods. The rules for its bodies are tested in `jitney-protocol`.

use jitney_protocol::{
    pb::tensorflow::serving::{model_spec::VersionChoice, model_version_status::State, *},
    tfs::grpc::encode_tensor,
};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::support::*;

fn spec(name: &str, version_choice: Option<VersionChoice>) -> Option<ModelSpec> {
    Some(ModelSpec { name: name.into(), version_choice, signature_name: String::new() })
}

pub fn predict_request(model: &str, inputs: &str) -> PredictRequest {
    let inputs =
        request(inputs).inputs.into_iter().map(|(name, tensor)| (name, encode_tensor(&tensor).unwrap()));
    PredictRequest { model_spec: spec(model, None), inputs: inputs.collect(), output_filter: Vec::new() }
}

#[tokio::test]
async fn rest_predicts_in_both_forms_and_describes_the_model() {
    let server = Server::start(&[("m", ARITHMETIC)], "").await;
    let rows = r#"{"signature_name": "serving_default", "instances": [{"a": [5, 6], "b": [1, 2]}]}"#;
    let expected = json!({ "predictions": [{ "sum": [6, 8], "difference": [4, 4] }] });
    assert_eq!(server.post("/v1/models/m:predict", rows).await.json(), expected);
    let columns = r#"{"inputs": {"a": [[5, 6]], "b": [[1, 2]]}}"#;
    let expected = json!({ "outputs": { "sum": [[6, 8]], "difference": [[4, 4]] } });
    assert_eq!(server.post("/v1/models/m/versions/1:predict", columns).await.json(), expected);

    let status = json!({ "version": "1", "state": "AVAILABLE", "status": { "error_code": "OK", "error_message": "" } });
    assert_eq!(server.get("/v1/models/m").await.json(), json!({ "model_version_status": [status] }));
    let metadata = server.get("/v1/models/m/versions/1/metadata").await.json();
    assert_eq!(metadata["model_spec"], json!({ "name": "m", "signature_name": "", "version": "1" }));
    let shape =
        json!({ "dim": [{ "size": "-1", "name": "" }, { "size": "2", "name": "" }], "unknown_rank": false });
    let signature = &metadata["metadata"]["signature_def"]["signature_def"]["serving_default"];
    assert_eq!(signature["inputs"]["a"], json!({ "dtype": "DT_INT32", "tensor_shape": shape, "name": "a" }));
}

#[tokio::test]
async fn rest_errors_have_tf_servings_codes() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let cases = [
        ("/v1/models/nope:predict", 404, "unknown model"),
        ("/v1/models/m/versions/2:predict", 404, "version 2 is not found"),
        ("/v1/models/m/labels/stable:predict", 400, "unknown version label `stable`"),
        ("/v1/models/m/versions/abc:predict", 400, "unknown version label"),
        ("/v1/models/m/versions/99999999999999999999:predict", 400, "unknown version label"),
        ("/v1/models/m/versions/:predict", 400, "unknown version label"),
        ("/v1/models/m", 400, "ends in `:predict`"),
        ("/v1/models/m/other", 400, "there is no route"),
        ("/v1/models/m:classify", 501, "use Predict"),
    ];
    for (path, status, expected) in cases {
        server.post(path, r#"{"instances": [[1]]}"#).await.assert_error(status, expected);
    }
    server.get("/v1/models/m:predict").await.assert_error(400, "takes POST");
    server.post("/v1/models/m:predict", "").await.assert_error(400, "malformed JSON");
}

#[tokio::test]
async fn grpc_predicts_and_names_bad_input() {
    let server = Server::start(&[("m", ARITHMETIC)], "").await;
    let predict =
        |request| server.call::<_, PredictResponse>("tensorflow.serving.PredictionService/Predict", request);
    let good = predict_request("m", "a INT32 [[5, 6]]; b INT32 [[1, 2]]");
    let filtered = |names: &[&str]| PredictRequest {
        output_filter: names.iter().map(|&name| name.into()).collect(),
        ..good.clone()
    };

    let reply = predict(filtered(&["sum"])).await.unwrap().into_inner();
    assert_eq!(reply.outputs, [("sum".into(), encode_tensor(&tensor("INT32 [[6, 8]]")).unwrap())].into());
    assert_eq!(reply.model_spec.unwrap().version_choice, Some(VersionChoice::Version(1)));

    let with_spec = |model_spec| PredictRequest { model_spec, ..good.clone() };
    let other_signature = ModelSpec { signature_name: "other".into(), ..spec("m", None).unwrap() };
    let cases = [
        (
            predict_request("m", "a INT64 [[5, 6]]; b INT32 [[1, 2]]"),
            Code::InvalidArgument,
            "must have datatype INT32",
        ),
        (filtered(&["product"]), Code::InvalidArgument, "unknown output `product`"),
        (filtered(&["sum", "sum"]), Code::InvalidArgument, "more than once"),
        (with_spec(None), Code::InvalidArgument, "no `model_spec.name`"),
        (with_spec(Some(other_signature)), Code::InvalidArgument, "unknown signature `other`"),
        (
            with_spec(spec("m", Some(VersionChoice::VersionLabel("stable".into())))),
            Code::InvalidArgument,
            "label",
        ),
        (with_spec(spec("m", Some(VersionChoice::Version(2)))), Code::NotFound, "version 2"),
    ];
    for (request, code, expected) in cases {
        let status = predict(request).await.unwrap_err();
        assert_contains(status.message(), expected);
        assert_eq!(status.code(), code, "{expected}");
    }
}

#[tokio::test]
async fn grpc_describes_the_model_and_explains_what_it_lacks() {
    let server = Server::start(&[("m", DOUBLE)], "").await;
    let request = GetModelStatusRequest { model_spec: spec("m", None) };
    let status = server
        .call::<_, GetModelStatusResponse>("tensorflow.serving.ModelService/GetModelStatus", request)
        .await;
    assert_eq!(status.unwrap().get_ref().model_version_status[0].state(), State::Available);

    let metadata = |field: &str| {
        let request =
            GetModelMetadataRequest { model_spec: spec("m", None), metadata_field: vec![field.into()] };
        server.call::<_, GetModelMetadataResponse>(
            "tensorflow.serving.PredictionService/GetModelMetadata",
            request,
        )
    };
    let packed = &metadata("signature_def").await.unwrap().into_inner().metadata["signature_def"];
    assert_eq!(packed.type_url, "type.googleapis.com/tensorflow.serving.SignatureDefMap");
    assert!(
        SignatureDefMap::decode(&*packed.value).unwrap().signature_def["serving_default"]
            .outputs
            .contains_key("y")
    );
    assert_eq!(metadata("other").await.unwrap_err().code(), Code::InvalidArgument);

    for method in ["Classify", "Regress", "MultiInference"] {
        let status = server
            .call::<_, ()>(&format!("tensorflow.serving.PredictionService/{method}"), ())
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::Unimplemented);
        assert_contains(status.message(), "use Predict");
    }
}
