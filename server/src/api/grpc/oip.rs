//! `inference.GRPCInferenceService`.

use std::{pin::pin, sync::Arc, time::Instant};

use axum::{Extension, Router, response::Response, routing::post};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, StatusCode};
use jitney_protocol::{
    oip::grpc::{decode_request, encode_response, final_response_parameters},
    pb::inference::*,
};

use super::{
    call::{Call, GrpcError, decode, reply, reply_stream, service_routes, unary, unsupported},
    framing::frame,
};
use crate::{
    api::compression::Coding,
    base::{
        activity::Activity,
        failure::Failure,
        memory::Lease,
        outcome::{BatchInfo, Protocol},
    },
    call::{describe, infer::RequestContext, model_config::triton_config, shared_memory::no_cuda_regions},
    state::app::{App, Phase},
    telemetry::{record::Record, request_log::Entry},
};

pub const SERVICE: &str = "inference.GRPCInferenceService";

pub const STREAM_PATH: &str = "/inference.GRPCInferenceService/ModelStreamInfer";

/// How many of a stream's requests may be unanswered before it stops being read.
const STREAM_WINDOW: usize = 256;

pub fn router() -> Router<Arc<App>> {
    let methods = [
        ("ModelInfer", post(infer)),
        ("ModelStreamInfer", post(stream_infer)),
        (
            "ServerLive",
            unary(|app, ServerLiveRequest {}| Ok(ServerLiveResponse { live: app.fatal_fault().is_none() })),
        ),
        (
            "ServerReady",
            unary(|app, ServerReadyRequest {}| Ok(ServerReadyResponse { ready: app.is_ready() })),
        ),
        ("ServerMetadata", unary(|app, ServerMetadataRequest {}| Ok(describe::server(app)))),
        ("ModelReady", unary(model_ready)),
        ("ModelMetadata", unary(model_metadata)),
        ("ModelConfig", unary(model_config)),
        ("ModelStatistics", unary(model_statistics)),
        (
            "RepositoryIndex",
            unary(|app, request: RepositoryIndexRequest| Ok(describe::index(app, request.ready))),
        ),
        ("RepositoryModelLoad", post(async |call| load_or_unload(call, true).await)),
        ("RepositoryModelUnload", post(async |call| load_or_unload(call, false).await)),
        ("SystemSharedMemoryStatus", unary(region_statuses)),
        (
            "SystemSharedMemoryRegister",
            unary(|app, request| app.regions.register(request).map(|()| RegionResponse {})),
        ),
        ("SystemSharedMemoryUnregister", unary(unregister_region)),
        ("CudaSharedMemoryStatus", unary(|_, _: RegionRequest| Ok(RegionResponse {}))),
        ("CudaSharedMemoryRegister", unsupported(no_cuda_regions())),
        ("CudaSharedMemoryUnregister", unary(|_, _: RegionRequest| Ok(RegionResponse {}))),
    ];
    service_routes(SERVICE, methods)
}

/// Triton's clients expect `false` for an unknown model, not an error.
fn model_ready(app: &App, request: ModelReadyRequest) -> Result<ModelReadyResponse, Failure> {
    Ok(ModelReadyResponse { ready: app.is_model_ready(&request.name, &request.version).unwrap_or(false) })
}

fn model_metadata(app: &App, request: ModelMetadataRequest) -> Result<ModelMetadataResponse, Failure> {
    app.model_to_describe(&request.name, &request.version).map(|served| describe::metadata(app, &served))
}

fn model_config(app: &App, request: ModelConfigRequest) -> Result<ModelConfigResponse, Failure> {
    Ok(ModelConfigResponse {
        config: Some(triton_config(app, &*app.model_to_describe(&request.name, &request.version)?)),
    })
}

fn model_statistics(app: &App, request: ModelStatisticsRequest) -> Result<ModelStatisticsResponse, Failure> {
    describe::statistics(app, &request.name, &request.version)
}

fn region_statuses(app: &App, request: RegionRequest) -> Result<SystemSharedMemoryStatusResponse, Failure> {
    let statuses = app.regions.statuses(&request.name).into_iter();
    Ok(SystemSharedMemoryStatusResponse {
        regions: statuses.map(|status| (status.name.clone(), status)).collect(),
    })
}

fn unregister_region(app: &App, request: RegionRequest) -> Result<RegionResponse, Failure> {
    app.regions.unregister(&request.name);
    Ok(RegionResponse {})
}

async fn load_or_unload(mut call: Call, is_wanted: bool) -> Result<Response, GrpcError> {
    let (request, _) = call.only_message::<RepositoryModelRequest>().await?;
    let name = if request.model_name.is_empty() { &request.repository_name } else { &request.model_name };
    call.app.commands.load_or_unload(name, is_wanted, request.parameters.keys()).await?;
    Ok(reply(frame(&RepositoryModelResponse {}, call.coding)?, call.coding))
}

async fn infer(mut call: Call) -> Result<Response, GrpcError> {
    let context = RequestContext { deadline: call.deadline, ..RequestContext::now(Protocol::Grpc) };
    let message = call.only_message().await;
    let (framed, batch) = run(&call.app, context, message, |response| frame(&response, call.coding)).await?;
    let mut response = reply(framed, call.coding);
    batch.write_headers(response.headers_mut());
    Ok(response)
}

async fn run(
    app: &App,
    context: RequestContext,
    message: Result<(ModelInferRequest, Lease), Failure>,
    encode: impl FnOnce(ModelInferResponse) -> Result<Vec<u8>, jitney_protocol::Error>,
) -> Result<(Bytes, BatchInfo), Failure> {
    let found = message.and_then(|(message, lease)| {
        Ok((app.model(&message.model_name, &message.model_version)?, message, lease))
    });
    let (served, message, lease) =
        found.inspect_err(|failure| app.count_unrouted(Protocol::Grpc, failure))?;
    let decode = pin!(async {
        let mut lease = lease.move_to(&served.account)?;
        let mut request = decode_request(message, app.max_request_size())?;
        let destinations = app.read_shared(&mut request, &mut lease)?;
        Ok((request, lease, destinations))
    });
    served
        .infer_tensors(context, decode, |response, lease, destinations| {
            destinations.write(&response)?;
            Ok(lease.attach_to_reply(encode(encode_response(response))?))
        })
        .await
}

/// Requests are read ahead, so that one stream can fill a batch, and are answered in order.
async fn stream_infer(
    Extension(activity): Extension<Arc<Activity>>,
    headers: HeaderMap,
    Call { app, mut messages, coding, deadline }: Call,
) -> Response {
    messages.may_idle = true;
    let (mut phase, last_phase) = (app.watch_phase(), app.watch_phase());
    let requests =
        stream::unfold(messages, |mut messages| async { Some((messages.next().await?, messages)) });
    let replies = requests
        .take_until(async move { drop(phase.wait_for(|phase| *phase == Phase::Draining).await) })
        .map(move |message| {
            let open = activity.begin_request();
            let record = Record::is_wanted().then(|| Record::begin(stream_entry(""), Some(&headers)));
            answer_on_stream(app.clone(), message, coding, deadline, record).inspect(|_| drop(open))
        })
        .buffered(STREAM_WINDOW);
    reply_stream(replies, coding, move || (*last_phase.borrow() == Phase::Draining).then(Failure::draining))
}

fn stream_entry(id: &str) -> Entry {
    Entry::new(format!("{id:.128}"), STREAM_PATH, true)
}

async fn answer_on_stream(
    app: Arc<App>,
    message: Result<(Bytes, Lease), Failure>,
    coding: Option<Coding>,
    deadline: Option<Instant>,
    record: Option<Arc<Record>>,
) -> Bytes {
    let context = RequestContext { deadline, ..RequestContext::now(Protocol::Grpc) };
    let encode = |error_message, response| {
        let infer_response = Some(ModelInferResponse { parameters: final_response_parameters(), ..response });
        frame(&ModelStreamInferResponse { error_message, infer_response }, coding)
    };
    let message = message.and_then(|message| decode::<ModelInferRequest>(message, &app));
    let id = message.as_ref().map(|(message, _)| message.id.clone()).unwrap_or_default();
    record.iter().for_each(|record| record.set_id(format!("{id:.128}")));
    let running = pin!(run(&app, context, message, |response| encode(String::new(), response)));
    let result = Record::within(record.as_ref(), running).await;
    let (status, failure) = (StatusCode::OK.as_u16(), result.as_ref().err().cloned());
    if let Some(record) = record {
        record.end(status, failure);
    } else if failure.is_some() {
        stream_entry(&id).log_failure(status, failure);
    }
    match result {
        Ok((framed, _)) => framed,
        Err(failure) => {
            let framed = encode(failure.message, ModelInferResponse { id, ..ModelInferResponse::default() });
            app.common_account
                .lease()
                .attach_to_reply(framed.expect("an id that fitted in a request fits in a reply"))
        }
    }
}
