//! The start-up lines: where the server is, how each model batches, and a `curl` that works.

use std::net::{Ipv4Addr, SocketAddr};

use jitney_config::Apis;
use jitney_models::{Catalog, Model};
use jitney_protocol::headers::path_segment;

use crate::{api::rest, state::app::App, telemetry::logging::printable};

pub struct Addresses {
    pub main: SocketAddr,
    pub grpc: Option<SocketAddr>,
    pub metrics: Option<SocketAddr>,
}

pub fn text(addresses: &Addresses, app: &App, catalog: &Catalog) -> String {
    let (version, access) = (env!("CARGO_PKG_VERSION"), &app.config.access);
    let (scheme, state) = (
        access.tls.as_ref().map_or("http", |_| "https"),
        if app.is_ready() { "is ready" } else { "is not ready, but listens" },
    );
    let command = if access.api_keys.is_empty() { "curl" } else { r#"curl -H "x-api-key: $JITNEY_API_KEY""# };
    let apis = match app.config.apis {
        Apis { rest: false, .. } => "gRPC only",
        Apis { grpc: true, metrics: true, .. } => "REST, gRPC, /metrics and a status page",
        Apis { grpc: true, .. } => "REST, gRPC and a status page",
        Apis { metrics: true, .. } => "REST, /metrics and a status page",
        _ => "REST and a status page",
    };
    let mut lines = vec![format!("Jitney {version} {state} at {scheme}://{} with {apis}", addresses.main)];
    lines.extend(addresses.grpc.map(|address| format!("gRPC is also at {address}")));
    lines.extend(addresses.metrics.map(|address| format!("Metrics are also at http://{address}/metrics")));
    for model in &catalog.models() {
        lines.extend([String::new(), verdict(model)]);
        if app.config.apis.rest {
            lines.push(format!("  {}", curl(command, scheme, addresses.main, model)));
        }
    }
    lines.extend(problems(catalog).flat_map(|problem| [String::new(), problem]));
    lines.join("\n") + "\n\n"
}

/// What `--check` prints.
pub fn report(catalog: &Catalog) -> String {
    catalog.models().iter().map(verdict).chain(problems(catalog)).map(|line| line + "\n").collect()
}

fn verdict(model: &Model) -> String {
    let version =
        Some(model.version()).filter(|&it| it != 1).map_or(String::new(), |it| format!(" version {it}"));
    let rewrites = model.queued().into_iter().flat_map(|it| &it.rewrites.tried).map(ToString::to_string);
    let sentences = [model.batching()].into_iter().chain(model.task_summary()).chain(rewrites);
    printable(&sentences.map(|it| format!("{}{version} {it}", model.name())).collect::<Vec<_>>().join("\n"))
}

fn problems(catalog: &Catalog) -> impl Iterator<Item = String> {
    catalog.statuses().into_iter().filter_map(|it| {
        Some(printable(&format!("{} does not serve: {}", it.name, it.problem?.for_operator())))
    })
}

fn curl(curl: &str, scheme: &str, mut address: SocketAddr, model: &Model) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let url = |path: &str| {
        let url = format!("{scheme}://{address}{path}");
        if address.is_ipv6() { quote(&url) } else { url }
    };
    let own = |tail: &str| url(&format!("/v2/models/{}{tail}", path_segment(model.name())));
    if let Some(image) = model.image() {
        let route = if image.labels().is_some() { "predict" } else { "embed" };
        let url = url(&format!("/models/{}/{route}", path_segment(model.name())));
        return format!("{curl} {url} --data-binary @picture.jpg");
    }
    match (rest::task_example(model), rest::short_example_body(model), model.example()) {
        (Some((path, body)), ..) => format!("{curl} {} -d {}", url(path), quote(&body)),
        (_, Some(body), _) => format!("{curl} {} -d {}", own("/infer"), quote(&body)),
        (.., Some(_)) => format!("{curl} -s {} | {curl} {} -d @-", own("/example"), own("/infer")),
        _ => format!("{curl} {}", own("")),
    }
}

/// For a POSIX shell. A model's input names may hold anything.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
