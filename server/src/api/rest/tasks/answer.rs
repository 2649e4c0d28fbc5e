//! The way of every task request: read the body, choose the model, and run the route's handler.
//!
//! # Invariants
//! - A request that is refused is counted under its model whenever that is known, even if its body is at fault.

use std::pin::pin;

use axum::{extract::Request, response::Response};
use jitney_models::{Model, Task};
use jitney_protocol::{
    envelope::{Envelope, check_query},
    headers::path_segment,
    pictures::is_a_picture,
};

use super::{
    job::{Described, Handler, Job, Prepared, TaskRoute},
    table::ROUTES,
};
use crate::{
    api::rest::{
        reply::{Dialect, JSON},
        route::Target,
        upload::{Upload, encoded_reply},
    },
    base::{
        failure::Failure,
        offload::offload,
        outcome::{MODEL_VERSION, Protocol},
    },
    call::{
        infer::{Decoded, RequestContext},
        task::{Wanted, invalid},
    },
    state::app::App,
};

pub async fn answer(app: &App, route: &TaskRoute, target: &Target, request: Request) -> Response {
    let answered = try_to_answer(app, route, target, request).await;
    answered.unwrap_or_else(|failure| Dialect::of(route.path).reply(failure))
}

async fn try_to_answer(
    app: &App,
    route: &TaskRoute,
    target: &Target,
    request: Request,
) -> Result<Response, Failure> {
    let (query, mut upload) = (request.uri().query().map_or(Ok(()), check_query), Upload::new(request));
    let (mut context, mut lease) = (RequestContext::now(Protocol::Rest), app.common_account.lease());
    let body = upload.read(app, &mut lease).await;
    let envelope = body.as_ref().map(|body| offload(body.len(), || Envelope::read(body))).unwrap_or_default();
    let wanted = Wanted {
        in_path: (target.get("model"), target.get("version")),
        in_body: envelope.model.as_deref(),
        kind: matches!(route.handler, Handler::Infer(..)).then_some(envelope.kind),
        route: route.path,
        suits: route.suits,
    };
    let found = wanted.find(&app.registry()).and_then(|served| match route.handler {
        Handler::Infer(..) => Ok(served),
        Handler::Describe(_) => app.model_to_describe(served.model.name(), wanted.in_path.1),
    });
    let served = found.map_err(|failure| {
        // The name may be in the part of the body that could not be read.
        let of_body = body.clone().err().or(envelope.problem.clone().map(Failure::from));
        let failure = of_body.filter(|_| wanted.in_path.0.is_empty()).unwrap_or(failure);
        if let Handler::Infer(protocol, _) = route.handler {
            app.count_unrouted(protocol.unwrap_or(Protocol::Rest), &failure);
        }
        failure
    })?;

    let (model, coding) = (&served.model, upload.reply_coding());
    let job = || {
        let body = body?;
        wanted.check_names(&app.registry(), model)?;
        if !(route.suits)(model) {
            return Err(refusal(model, route.path));
        }
        if model.image().is_none() && is_a_picture(&body) {
            return Err(invalid(format!("model `{}` takes text in JSON, and no pictures", model.name())));
        }
        query?;
        Ok(Job { app, served: &served, body, kind: envelope.kind, lease: lease.move_to(&served.account)? })
    };
    let (protocol, prepare) = match route.handler {
        Handler::Infer(protocol, prepare) => (protocol, prepare),
        Handler::Describe(describe) => {
            let Described { json, lease } = describe(job()?).await?;
            let mut response = offload(json.len(), || encoded_reply(JSON, json, coding, lease));
            response.headers_mut().insert(MODEL_VERSION, model.version().into());
            return Ok(response);
        }
    };
    context.protocol = protocol.unwrap_or_else(|| protocol_of(model.task()));
    let decode = pin!(async {
        let job = job()?;
        served.check_room()?;
        let Prepared { inputs, lease, encode } = prepare(job).await?;
        let encode = move |outputs, lease| Ok(encoded_reply(JSON, encode(outputs)?, coding, lease));
        Ok(Decoded {
            inputs,
            reads_only_listed: false,
            wanted: Vec::new(),
            parameters: None,
            priority: 0,
            timeout_micros: 0,
            lease,
            encode,
        })
    });
    let (mut response, batch) = served.infer(context, decode).await?;
    batch.write_headers(response.headers_mut());
    response.headers_mut().insert(MODEL_VERSION, model.version().into());
    Ok(response)
}

fn protocol_of(task: Option<Task>) -> Protocol {
    match task {
        Some(Task::Embed | Task::EmbedImage) => Protocol::Embeddings,
        Some(Task::Rerank) => Protocol::Rerank,
        Some(Task::Classify | Task::ClassifyImage) => Protocol::Classify,
        None => Protocol::Rest,
    }
}

/// Names the routes that the model can serve.
fn refusal(model: &Model, path: &str) -> Failure {
    let served = ROUTES.iter().filter(|route| route.operation.is_some() && (route.suits)(model));
    let for_tensors = format!("/v2/models/{}/infer", path_segment(model.name()));
    let routes =
        Vec::from_iter(served.map(|route| route.path).chain(["/invocations", &*for_tensors])).join(", ");
    let reason = model.why_no_task().map_or(String::new(), |reason| format!("{reason}. It "));
    invalid(format!("model `{}` {reason}serves {routes}, but not {path}", model.name()))
}
