//! Steps that are Python, and Python that calls a pipeline.

use serde_json::json;

use crate::support::{python::*, *};

fn two_steps(name: &str, first: &str, second: &str) -> String {
    format!(
        "[models.{name}]\nsteps = [{{ model = '{first}', outputs = {{ y = 'h' }} }}, {{ model = '{second}', inputs = {{ x = 'h' }} }}]\n"
    )
}

#[tokio::test]
async fn parameters_reach_each_step_and_an_exception_names_its_own() {
    let scaling = "
        def execute(self, requests):
            return [reply(x_of(it) * json.loads(it.parameters()).get('by', 1)) for it in requests]";
    let picky = "
        def predict(x):
            if (x == 1313).any():
                raise ValueError('unlucky')
            return {'y': x + 1}";
    let folder = Folder::empty();
    folder.write_triton("scale", TRITON_INTEGERS, scaling);
    folder.write("repo/picky/1/model.py", integers(picky));
    folder.write("p.toml", two_steps("twice", "scale", "scale") + &two_steps("p", "scale", "picky"));
    let server = folder.serve_python("repo --config p.toml --num-batch-threads 1").await;

    let input = json!({ "name": "x", "datatype": "INT64", "shape": [1, 1], "data": [2] });
    let body = json!({ "inputs": [input], "parameters": { "by": 7 } });
    assert_eq!(
        server.post("/v2/models/twice/infer", body.to_string()).await.output(),
        tensor("INT64 [[98]]")
    );
    let (good, bad) = tokio::join!(server.y("p", 1), server.y("p", 1313));
    assert_eq!(good, Ok(2));
    let error = bad.unwrap_err();
    assert!(error.contains("pipeline `p`, step 2 (`picky`): ") && error.contains("unlucky"), "{error}");
}

#[tokio::test]
async fn a_model_may_call_a_pipeline_but_not_one_that_needs_its_own_worker() {
    let calling = |model: &str| {
        format!(
            "
            def execute(self, requests):
                call = lambda it: pb.InferenceRequest(model_name='{model}', inputs=it.inputs()).exec()
                return [call(request) for request in requests]"
        )
    };
    let folder = Folder::with_versions(&[("times", &[10])]);
    folder.write_triton("outer", TRITON_INTEGERS, &calling("p"));
    folder.write_triton("circular", TRITON_INTEGERS, &calling("q"));
    folder.write("p.toml", two_steps("p", "times", "times") + &two_steps("q", "times", "circular"));
    let server = folder.serve_python("repo --config p.toml --num-batch-threads 1").await;
    assert_eq!(server.y("outer", 3).await, Ok(300));
    assert_contains(&server.y("q", 3).await.unwrap_err(), "cannot wait for pool `circular`");
}
