//! Models that were written for Triton's Python backend.

use futures_util::future::join_all;
use jitney_protocol::{
    oip,
    pb::inference::{InferParameter, infer_parameter::ParameterChoice},
};
use serde_json::json;

use crate::support::{python::*, *};

async fn serve(config: &str, code: &str, flags: &str) -> Server {
    let folder = Folder::empty();
    folder.write_triton("m", config, code);
    folder.serve_python(&format!("--model-repository repo {flags}")).await
}

#[tokio::test]
async fn each_caller_is_a_request_of_its_own_and_fails_alone() {
    let code = "
        def initialize(self, args):
            config = json.loads(args['model_config'])
            self.factor = int(config['parameters']['factor']['string_value'])
            self.dtype = pb.triton_string_to_numpy(pb.get_output_config_by_name(config, 'y')['data_type'])
            assert os.path.isfile(os.path.join(args['model_repository'], args['model_version'], 'model.py'))
        def execute(self, requests):
            refusal = pb.InferenceResponse(error=pb.TritonError('too large', pb.TritonError.INVALID_ARG))
            answer = lambda x: refusal if x[0, 0] == 777 else reply((x * self.factor + x[0]).astype(self.dtype))
            return [answer(x_of(request)) for request in requests]";
    let config =
        format!(r#"{TRITON_INTEGERS} parameters {{ key: "factor" value {{ string_value: "10" }} }}"#);
    let server = serve(&config, code, WAIT_FOREVER).await;
    assert!(!server.log().contains("WARN"), "{}", server.log());
    let rows = [1, 2, 3, 4].map(|x| (format!("x INT64 [[{x}]]"), format!("INT64 [[{}]]", 11 * x)));
    server.check_together("m", &rows.each_ref().map(|(x, y)| (&x[..], &y[..], 4))).await;
    // The model reads the first row of a request, so a request of several is never cut or joined.
    server.check_together("m", &[("x INT64 [[1], [2]]", "INT64 [[11], [21]]", 2)]).await;
    let answers = join_all([1, 777, 3, 4].map(|x| server.y("m", x))).await;
    assert_eq!(
        answers,
        [Ok(11), Err("400 model `m` failed on this input: too large".into()), Ok(33), Ok(44)]
    );
}

#[tokio::test]
async fn a_request_keeps_its_own_parameters() {
    let code = "
        def execute(self, requests):
            return [reply(x_of(it) * json.loads(it.parameters()).get('by', 1)) for it in requests]";
    let server = serve(TRITON_INTEGERS, code, "").await;
    let input = json!({"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [2]});
    let body = json!({"inputs": [input], "parameters": {"a\"": [" "], "by": 7, "priority": 1}});
    assert_eq!(server.post("/v2/models/m/infer", format!("{body:#}")).await.output(), tensor("INT64 [[14]]"));

    let mut message = oip::grpc::encode_request("m", &request("x INT64 [[2]]"));
    message
        .parameters
        .insert("by".into(), InferParameter { parameter_choice: Some(ParameterChoice::Int64Param(5)) });
    let reply = server.call("ModelInfer", message).await.unwrap().into_inner();
    assert_eq!(oip::grpc::decode_response(reply).unwrap().outputs[0].tensor, tensor("INT64 [[10]]"));
    assert_eq!(server.y("m", 2).await, Ok(2));
}

#[tokio::test]
async fn it_imports_and_finds_things_as_it_would_in_triton() {
    let code = "
        def initialize(self, args):
            import c_python_backend_utils, shared
            from . import neighbour
            assert json.loads(args['model_config'])['instance_group'][0]['kind'] == 'KIND_CPU'
            self.offset = shared.n + neighbour.n + int(open('repo/m/offset.txt').read())
        def execute(self, requests):
            return [reply(x_of(request) + self.offset) for request in requests]";
    let folder = Folder::empty();
    folder.write_triton("m", TRITON_INTEGERS, code);
    std::fs::rename(folder.path("repo/m/1/model.py"), folder.path("repo/m/1/real.py")).unwrap();
    let files = [
        ("1/model.py", "from .real import *"),
        ("1/neighbour.py", "n = 1"),
        ("shared.py", "n = 20"),
        ("offset.txt", "300"),
    ];
    for (name, text) in files {
        folder.write(&format!("repo/m/{name}"), text);
    }
    let server = folder.serve_python(&format!("repo {QUICK}")).await;
    assert_eq!(server.y("m", 0).await, Ok(321));
    server.folder.write("repo/m/offset.txt", "400");
    eventually(Ok(421), async || server.y("m", 0).await).await;
}

#[tokio::test]
async fn a_model_completes_its_own_configuration() {
    let code = "
        @staticmethod
        def auto_complete_config(config):
            config.add_input({'name': 'x', 'data_type': 'TYPE_INT64', 'dims': [1]})
            config.add_output({'name': 'y', 'data_type': 'TYPE_INT64', 'dims': [1]})
            config.set_max_batch_size(7)
            config.set_dynamic_batching()
            return config
        def execute(self, requests):
            copy = lambda it: pb.Tensor.from_dlpack('y', pb.get_input_tensor_by_name(it, 'x').to_dlpack())
            return [pb.InferenceResponse([copy(request)]) for request in requests]";
    let server = serve("", code, "").await;
    assert_eq!(server.y("m", 5).await, Ok(5));
    let config = server.get("/v2/models/m/config").await.json();
    let shown = json!([config["backend"], config["max_batch_size"], config["input"][0]["dims"]]);
    assert_eq!(shown, json!(["python", 7, [1]]));
}

#[tokio::test]
async fn a_model_without_a_batch_axis_gets_whole_requests() {
    let config = r#"backend: "python"
        input { name: "x" data_type: TYPE_STRING dims: -1 }
        output { name: "y" data_type: TYPE_STRING dims: -1 }"#;
    let code = "
        def execute(self, requests):
            return [reply(np.array([len(x_of(it)), x_of(it)[0].decode()], dtype=object)) for it in requests]";
    let server = serve(config, code, "").await;
    assert_contains(server.verdict("m"), "alone");
    assert_contains(server.verdict("m"), "its `max_batch_size` is 0");
    assert_eq!(server.infer("m", r#"x BYTES ["a", "b", "c"]"#).await.output(), tensor(r#"BYTES ["3", "a"]"#));
}

#[tokio::test]
async fn it_logs_counts_and_is_finalized() {
    let code = "
        def initialize(self, args):
            family = pb.MetricFamily(name='rows_total', description='Rows', kind=pb.MetricFamily.COUNTER)
            self.rows = family.Metric(labels={'shop': 'a\"b'})
            pb.MetricFamily(name='jitney_ready', description='', kind=pb.MetricFamily.GAUGE).Metric()
            pb.Logger.log_warn('starting')
        def execute(self, requests):
            self.rows.increment(len(requests))
            return [reply(x_of(request)) for request in requests]
        def finalize(self):
            print('finalized')";
    let server = serve(TRITON_INTEGERS, code, "--model-control-mode=explicit --load-model=m").await;
    assert_contains(&server.log(), r#"WARN python model="m" text="starting""#);
    assert_contains(&server.log(), "metric `jitney_ready` is left out");
    for x in 0..3 {
        assert_eq!(server.y("m", x).await, Ok(x));
    }
    eventually(true, async || {
        server.get("/metrics").await.text().contains("rows_total{shop=\"a\\\"b\"} 3\n")
    })
    .await;

    assert_eq!(server.post("/v2/repository/models/m/unload", "").await.status, 200);
    server.wait_for_log("finalized").await;
    eventually(false, async || server.get("/metrics").await.text().contains("\nrows_total")).await;

    assert_eq!(server.post("/v2/repository/models/m/load", "").await.status, 200);
    let before = server.log().matches("finalized").count();
    server.signal("TERM").await;
    eventually(true, async || server.log().matches("finalized").count() > before).await;
    assert!(server.exit_status().await.success());
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let execute = "\ndef execute(self, requests): pass";
    let decouples = "
        @staticmethod
        def auto_complete_config(config):
            config.set_model_transaction_policy({'decoupled': True})
            return config";
    let packed = r#"parameters { key: "EXECUTION_ENV_PATH" value { string_value: "env.tar.gz" } }"#;
    let cases = [
        ("model_transaction_policy { decoupled: true }", execute, "`decoupled` cannot be honoured"),
        ("", decouples, "`decoupled` is not supported"),
        (packed, execute, "its `EXECUTION_ENV_PATH` is not a folder"),
    ];
    for (extra, code, expected) in cases {
        let folder = Folder::empty();
        folder.write_triton("m", &format!("{TRITON_INTEGERS}{extra}"), code);
        let python = if extra == packed { String::new() } else { format!("--python {}", PYTHON.display()) };
        let mut command = folder.jitney(&format!("serve repo/m {python}"));
        let output = command.env_remove("JITNEY_PYTHON").output().await.unwrap();
        assert_contains(&String::from_utf8_lossy(&output.stderr), expected);
    }
}
