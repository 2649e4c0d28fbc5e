mod clients;
pub mod collector;
pub mod faults;
mod hub;
pub mod onnx;
pub mod pictures;
pub mod pipelines;
pub mod python;
mod repository;
mod server;
mod sockets;
pub mod text;

pub use clients::Reply;
pub use hub::{HubFault, MockHub};
use jitney_protocol::InferRequest;
use jitney_tensor::Tensor;
pub use repository::{QUICK, eventually, times};
pub use server::{Folder, Server};
pub use sockets::{head, read_some};

/// `y = 2x`, for rows of any width.
pub const DOUBLE: &str = "
    input x FP32[N,W]
    const two FP32 2
    y = Mul(x, two)
    output y FP32[N,W]";

/// Two inputs and two outputs.
pub const ARITHMETIC: &str = "
    input a INT32[N,2]
    input b INT32[N,2]
    sum = Add(a, b)
    difference = Sub(a, b)
    output sum INT32[N,2]
    output difference INT32[N,2]";

/// A timeout that no test outlives, so that a batch leaves only when it is full.
pub const WAIT_FOREVER: &str = "--batch-timeout-micros 3600000000";

/// Returns its input, after multiplying two square matrices whose side is the largest input. `draw` is the next
/// number of a seeded sequence, so it tells which run a row was in.
pub const SLOW: &str = "
    input x INT64[N,1]
    const two INT64 [2]
    side = ReduceMax(x) keepdims=0
    shape = Expand(side, two)
    zeros = ConstantOfShape(shape)
    product = MatMul(zeros, zeros)
    total = ReduceSum(product) keepdims=0
    zero = Cast(total) to=INT64
    y = Add(x, zero)
    draw = RandomUniformLike(x) dtype=FP32 seed=1.0
    output y INT64[N,1]
    output draw FP32[N,1]";

pub const ONE_THREAD: &str = "--num-batch-threads 1 --intra-op-threads 1 --merge-requests true";

/// Keeps the only worker busy for a second or more, far longer than a few requests take to arrive.
pub async fn occupy(server: &Server) {
    tokio::spawn(server.infer("slow", "x INT64 [[4000]]"));
    server.wait_for("requests_in_flight model=slow", 1.0).await;
    server.wait_for("queued_rows model=slow", 0.0).await;
}

/// A model for each datatype, named after it, that returns its input.
pub fn identities() -> Vec<(&'static str, String)> {
    let identity = |name| (name, format!("input x {name}[N,W]\n y = Identity(x)\n output y {name}[N,W]"));
    jitney_tensor::DataType::ALL.iter().map(|datatype| identity(datatype.name())).collect()
}

/// Reads `FP32 [[1, 2]]`.
pub fn tensor(text: &str) -> Tensor {
    let (datatype, json) = text.split_once(' ').unwrap();
    jitney_protocol::json::decode_tensor(json.as_bytes(), datatype.parse().unwrap()).unwrap()
}

/// Reads `x FP32 [[1, 2]]; k INT64 3`.
pub fn request(text: &str) -> InferRequest {
    let input =
        |text: &str| text.trim().split_once(' ').map(|(name, value)| (name.into(), tensor(value))).unwrap();
    InferRequest { inputs: text.split(';').map(input).collect(), ..InferRequest::default() }
}

impl Server {
    /// Sends every request at once, and checks each one's outputs (`TENSOR; TENSOR`) and batch size.
    pub async fn check_together(&self, model: &str, cases: &[(&str, &str, usize)]) {
        let replies =
            futures_util::future::join_all(cases.iter().map(|(inputs, ..)| self.infer(model, inputs)));
        let replies = tokio::time::timeout(std::time::Duration::from_secs(60), replies).await;
        for (reply, (inputs, outputs, batch_size)) in
            replies.expect("the batch should fill").iter().zip(cases)
        {
            let found: Vec<_> = reply.response().outputs.into_iter().map(|output| output.tensor).collect();
            assert_eq!(found, outputs.split("; ").map(tensor).collect::<Vec<_>>(), "{model}: {inputs}");
            assert_eq!(reply.header("jitney-batch-size"), batch_size.to_string(), "{model}: {inputs}");
        }
    }

    /// The sentence that start-up printed about a model.
    pub fn verdict(&self, model: &str) -> &str {
        self.banner.lines().find(|line| line.starts_with(&format!("{model} runs"))).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text}\n  should contain: {expected}");
}
