//! Python models that call other models.

use futures_util::future::join_all;
use jitney_protocol::InferRequest;
use serde_json::json;

use crate::support::{python::*, *};

/// Asks the `model` for each request's answer, and adds 1.
fn caller_of(model: &str) -> String {
    format!(
        "
        def execute(self, requests):
            return [self.answer(request) for request in requests]
        def answer(self, request):
            call = pb.InferenceRequest(model_name='{model}', inputs=request.inputs(), requested_output_names=['y'])
            response = call.exec()
            if response.has_error():
                return pb.InferenceResponse(error=response.error())
            return reply(pb.get_output_tensor_by_name(response, 'y').as_numpy() + 1)"
    )
}

#[tokio::test]
async fn a_chain_of_calls_with_one_worker_each_never_deadlocks() {
    let folder = Folder::with_versions(&[("times", &[10])]);
    folder.write_triton("outer", TRITON_INTEGERS, &caller_of("inner"));
    folder.write_triton("inner", TRITON_INTEGERS, &caller_of("times"));
    let server = folder.serve_python("repo --num-batch-threads 1 --intra-op-threads 1").await;
    let answers = join_all((0..20).map(|x| server.y("outer", x))).await;
    assert_eq!(answers, Vec::from_iter((0..20).map(|x| Ok(10 * x + 2))));
    assert_eq!(server.metric("requests_total model=times").await, 20.0, "no made-up row should be passed on");
}

#[tokio::test]
async fn calls_that_are_awaited_together_share_a_batch() {
    let code = "
        async def execute(self, requests):
            call = lambda x: pb.InferenceRequest(model_name='times', inputs=[pb.Tensor('x', x)]).async_exec()
            responses = await asyncio.gather(*(call(x_of(requests[0]) + n) for n in range(3)))
            return [reply(sum(it.output_tensors()[0].as_numpy() for it in responses))]";
    let folder = Folder::with_versions(&[("times", &[10])]);
    folder.write(
        "repo/times/config.pbtxt",
        "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 3600000000 }",
    );
    folder.write_triton("m", TRITON_INTEGERS, code);
    assert_eq!(folder.serve_python("repo").await.y("m", 1).await, Ok(60));
}

#[tokio::test]
async fn a_circle_or_a_missing_model_is_an_error_for_the_caller() {
    let folder = Folder::empty();
    for (name, callee) in [("a", "b"), ("b", "a"), ("lost", "absent")] {
        folder.write_triton(name, TRITON_INTEGERS, &caller_of(callee));
    }
    let server = folder.serve_python("repo --num-batch-threads 1 --intra-op-threads 1").await;
    assert_contains(&server.y("a", 1).await.unwrap_err(), "a worker of pool `b` cannot wait for pool `a`");
    assert_contains(&server.y("lost", 1).await.unwrap_err(), "absent");
}

#[tokio::test]
async fn a_caller_who_leaves_withdraws_the_call() {
    let folder = Folder::with_versions(&[("times", &[10])]);
    folder.write(
        "repo/times/config.pbtxt",
        "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }",
    );
    folder.write_triton("m", TRITON_INTEGERS, &caller_of("times"));
    let server = folder.serve_python("repo").await;
    let brief = InferRequest { timeout_micros: 500_000, ..request("x INT64 [[1]]") };
    assert_eq!(server.infer_request("m", &brief, false).await.status, 504);
    server.wait_for("requests_total model=times outcome=cancelled", 1.0).await;
}

#[tokio::test]
async fn a_call_sends_and_gets_what_tritons_clients_do() {
    let code = "
        def execute(self, requests):
            return [self.answer(it, json.loads(it.parameters())['model']) for it in requests]
        def answer(self, request, model):
            response = pb.InferenceRequest(model_name=model, inputs=request.inputs()).exec()
            if response.has_error():
                return response
            return reply(x_of(request) + response.output_tensors()[0].as_numpy())";
    let folder = Folder::empty();
    folder.write_triton("m", TRITON_INTEGERS, code);
    let flat = "input x INT64[N]\n y = Mul(x, x)\n output y INT64[N]";
    let two = "input x INT64[N,1]\n hidden = Neg(x)\n y = Mul(x, x)\n output hidden INT64[N,1]\n output y INT64[N,1]";
    folder.write("repo/flat/1/model.onnx", onnx::compile(flat));
    folder.write("repo/two/1/model.onnx", onnx::compile(two));
    folder.write("repo/two/config.pbtxt", "output { name: 'y' }");
    folder.write("repo/broken/1/model.onnx", "corrupt");
    let server = folder.serve_python("--model-repository=repo --num-batch-threads 1").await;

    let through = |model: &str| {
        let input = json!({ "name": "x", "datatype": "INT64", "shape": [2, 1], "data": [2, 3] });
        server.post(
            "/v2/models/m/infer",
            json!({ "inputs": [input], "parameters": { "model": model } }).to_string(),
        )
    };
    for model in ["flat", "two"] {
        assert_eq!(through(model).await.output(), tensor("INT64 [[6], [12]]"), "{model}");
    }
    through("broken").await.assert_error(503, "model `broken` is not ready");
}

#[tokio::test]
async fn a_caller_with_a_fallback_is_not_batched_on_the_strength_of_that() {
    let code = "
        def execute(self, requests):
            x = np.concatenate([x_of(it) for it in requests])
            try:
                x = pb.InferenceRequest(model_name='sum', inputs=[pb.Tensor('x', x)]).exec().output_tensors()[0].as_numpy()
            except Exception:
                pass
            return [reply(row[None]) for row in x]";
    let folder = Folder::empty();
    folder.write_triton("m", TRITON_INTEGERS, code);
    let sum = "input x INT64[N,1]\n all = ReduceSum(x)\n y = Add(x, all)\n output y INT64[N,1]";
    folder.write("repo/sum/1/model.onnx", onnx::compile(sum));
    let server = folder.serve_python("repo --num-batch-threads 1 --intra-op-threads 1").await;
    let answers = join_all((0..40).map(|x| server.y("m", x))).await;
    assert_eq!(answers, Vec::from_iter((0..40).map(|x| Ok(2 * x))));
    assert_eq!(server.metric("batches_total model=m reason=alone").await, 40.0);
}
