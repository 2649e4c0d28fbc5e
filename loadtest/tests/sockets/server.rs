//! A server that speaks all four protocols, with models that are scripted by name.
//!
//! Each takes `x`, of shape `[-1, 2]`, and returns it as `y`, except:
//! - `text` takes `input_ids` and `attention_mask` of any length, and rejects them unless they are valid.
//! - `sound` takes floats of any length.
//! - `swaps` gives two callers who are waiting together each other's rows.
//! - `constant` always gives the same answer.
//! - `flaky` refuses every second request, and fails every fourth with [`NASTY`].
//! - `hangs` answers only its first request.
//! - `busy` refuses its first three requests.
//!
//! `/any/route/…` takes any body, and returns it with an `id` that is new each time.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    body::{Frame, Incoming},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use jitney_protocol::{
    InferRequest, InferResponse, Output, headers, oip,
    pb::{self, Int64, inference},
    tfs,
};
use jitney_tensor::{DataType, Signature, Tensor, TensorSpec};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;
use serde_json::json;
use tokio::{net::TcpListener, runtime::Runtime, sync::oneshot};

pub const NASTY: &str = "<script>alert(1)</script>\x1b[2J & 100%";
const LIMIT: usize = 1 << 26;

type Reply = Response<BoxBody<Bytes, Infallible>>;
type Answer<T> = Result<T, (StatusCode, String)>;

pub struct Server {
    pub url: String,
    pub state: Arc<State>,
    _runtime: Runtime,
}

#[derive(Default)]
pub struct State {
    models: Vec<&'static str>,
    pub connections: AtomicUsize,
    /// How often each model got each first input.
    pub inputs: Mutex<HashMap<(String, Tensor), usize>>,
    pub last_headers: Mutex<HeaderMap>,
    calls: AtomicUsize,
    waiting: Mutex<Option<(Tensor, oneshot::Sender<Tensor>)>>,
}

impl Server {
    pub fn start(models: &[&'static str]) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(State { models: models.into(), ..State::default() });
        runtime.spawn(state.clone().serve(listener));
        Self { url, state, _runtime: runtime }
    }
}

impl State {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            self.connections.fetch_add(1, Ordering::Relaxed);
            stream.set_nodelay(true).unwrap();
            let state = self.clone();
            let service = service_fn(move |request| state.clone().handle(request));
            let builder = auto::Builder::new(TokioExecutor::new());
            tokio::spawn(async move { builder.serve_connection(TokioIo::new(stream), service).await });
        }
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        let (head, body) = request.into_parts();
        let (path, body) = (head.uri.path(), body.collect().await?.to_bytes());
        let json_length =
            head.headers.get(headers::JSON_LENGTH).map(|it| it.to_str().unwrap().parse().unwrap());
        *self.last_headers.lock() = head.headers;
        let mut reply = match path.strip_prefix("/inference.GRPCInferenceService/") {
            Some(method) => grpc_reply(self.grpc(method, body.slice(5..)).await),
            None => self.rest(&head.uri.to_string(), body, json_length).await.unwrap_or_else(
                |(status, message)| {
                    let mut reply = rest_reply(json!({ "error": message }).to_string());
                    *reply.status_mut() = status;
                    reply
                },
            ),
        };
        reply.headers_mut().insert(headers::BATCH_SIZE, 7.into());
        reply
            .headers_mut()
            .insert(headers::SERVER_TIMING, "queue;dur=0.250, compute;dur=1.500".parse().unwrap());
        Ok(reply)
    }

    async fn rest(&self, target: &str, body: Bytes, json_length: Option<usize>) -> Answer<Reply> {
        Ok(match target.split(['/', ':']).skip(1).collect::<Vec<_>>()[..] {
            ["v2", "repository", "index"] => rest_reply(
                json!(Vec::from_iter(self.models.iter().map(|name| json!({ "name": name })))).to_string(),
            ),
            ["v2", "models", model] => {
                let metadata = oip::metadata::encode_metadata(model, "1", &self.signature(model)?);
                rest_reply(pb::to_json(&metadata, Int64::Number).to_string())
            }
            ["v2", "models", model, "infer"] => {
                let request = oip::rest::decode_request(&body, json_length, LIMIT).unwrap();
                let body = oip::rest::encode_response(&self.infer(model, request).await?).unwrap();
                let mut reply = rest_reply(body.bytes);
                if let Some(length) = body.json_length {
                    reply.headers_mut().insert(headers::JSON_LENGTH, length.into());
                }
                reply
            }
            ["v1", "models", model, "metadata"] => rest_reply(
                tfs::metadata::encode_json(&Default::default(), &self.signature(model)?).to_string(),
            ),
            ["v1", "models", model, "predict"] => {
                let inputs = self.signature(model)?.inputs;
                let (request, form) = tfs::rest::decode_request(&body, &inputs, &inputs, LIMIT).unwrap();
                rest_reply(tfs::rest::encode_response(&self.infer(model, request).await?, form).unwrap())
            }
            ["any", "route", _] => {
                let x = Tensor::from_strings(&[1], [body]).unwrap();
                *self.inputs.lock().entry((target.into(), x.clone())).or_default() += 1;
                let (id, text) = (self.calls.fetch_add(1, Ordering::Relaxed), format!("{x:?}"));
                rest_reply(json!({ "id": id, "text": text }).to_string())
            }
            _ => return Err((StatusCode::NOT_FOUND, "no such route".into())),
        })
    }

    async fn grpc(&self, method: &str, body: Bytes) -> Answer<Vec<u8>> {
        Ok(match method {
            "RepositoryIndex" => {
                let entry = |&name: &&str| inference::repository_index_response::ModelIndex {
                    name: name.into(),
                    ..Default::default()
                };
                inference::RepositoryIndexResponse { models: self.models.iter().map(entry).collect() }
                    .encode_to_vec()
            }
            "ModelMetadata" => {
                let model = inference::ModelMetadataRequest::decode(body).unwrap().name;
                oip::metadata::encode_metadata(&model, "1", &self.signature(&model)?).encode_to_vec()
            }
            _ => {
                let message = inference::ModelInferRequest::decode(body).unwrap();
                let model = message.model_name.clone();
                let request = oip::grpc::decode_request(message, LIMIT).unwrap();
                oip::grpc::encode_response(self.infer(&model, request).await?).encode_to_vec()
            }
        })
    }

    fn signature(&self, model: &str) -> Answer<Signature> {
        if !self.models.contains(&model) {
            return Err((StatusCode::NOT_FOUND, "no such model".into()));
        }
        let tokens = |name| TensorSpec::from_wire(name, DataType::I64, &[-1, -1]);
        let pairs = |name| TensorSpec::from_wire(name, DataType::F32, &[-1, 2]);
        Ok(match model {
            "text" => Signature {
                inputs: ["input_ids", "attention_mask"].map(tokens).into(),
                outputs: vec![tokens("y")],
            },
            "sound" => Signature {
                inputs: vec![TensorSpec::from_wire("x", DataType::F32, &[-1, -1])],
                outputs: vec![],
            },
            _ => Signature { inputs: vec![pairs("x")], outputs: vec![pairs("y")] },
        })
    }

    async fn infer(&self, model: &str, request: InferRequest) -> Answer<InferResponse<'static>> {
        let invalid = |message: &str| (StatusCode::BAD_REQUEST, message.to_owned());
        let inputs =
            self.signature(model)?.bind(request.inputs).map_err(|error| invalid(&error.to_string()))?;
        let inputs: Vec<_> =
            inputs.into_iter().collect::<Option<_>>().ok_or(invalid("an input is missing"))?;
        let x = inputs[0].clone();
        *self.inputs.lock().entry((model.into(), x.clone())).or_default() += 1;

        let tensor = match (model, self.calls.fetch_add(1, Ordering::Relaxed)) {
            ("text", _) if !are_valid_tokens(&x, &inputs[1]) => return Err(invalid("bad tokens")),
            ("swaps", _) => self.swap(x).await,
            ("constant", _) => Tensor::new(&[1, 2], vec![1f32, 2.0]).unwrap(),
            ("flaky", call) if call % 2 == 1 => return Err((StatusCode::SERVICE_UNAVAILABLE, "full".into())),
            ("flaky", call) if call % 4 == 2 => {
                return Err((StatusCode::INTERNAL_SERVER_ERROR, NASTY.into()));
            }
            ("busy", ..3) => return Err((StatusCode::SERVICE_UNAVAILABLE, "full".into())),
            ("hangs", 1..) => std::future::pending().await,
            _ => x,
        };
        let outputs =
            vec![Output { name: "y".into(), tensor, binary: request.binary_outputs, is_shared: false }];
        Ok(InferResponse { outputs, ..InferResponse::default() })
    }

    async fn swap(&self, mine: Tensor) -> Tensor {
        let (sender, theirs) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            if let Some((theirs, them)) = waiting.take()
                && them.send(mine.clone()).is_ok()
            {
                return theirs;
            }
            *waiting = Some((mine.clone(), sender));
        }
        tokio::time::timeout(Duration::from_millis(20), theirs).await.map_or(mine, Result::unwrap)
    }
}

fn are_valid_tokens(ids: &Tensor, mask: &Tensor) -> bool {
    ids.shape() == mask.shape()
        && ids.values::<i64>().unwrap().iter().all(|id| (0..100).contains(id))
        && mask.values::<i64>().unwrap().iter().all(|&flag| flag == 1)
}

fn rest_reply(body: impl Into<Bytes>) -> Reply {
    Response::new(Full::new(body.into()).boxed())
}

fn grpc_reply(answer: Answer<Vec<u8>>) -> Reply {
    let reply = Response::builder().header("content-type", "application/grpc");
    match answer {
        Ok(message) => {
            let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
            let frames = [Frame::data(frame.into()), Frame::trailers(trailers)].map(Ok);
            reply.body(StreamBody::new(stream::iter(frames)).boxed())
        }
        Err((status, message)) => {
            let code = HashMap::from([(400, 3), (404, 5), (500, 13), (503, 14)])[&status.as_u16()];
            let message = utf8_percent_encode(&message, NON_ALPHANUMERIC).to_string();
            reply.header("grpc-status", code).header("grpc-message", message).body(BoxBody::default())
        }
    }
    .unwrap()
}
