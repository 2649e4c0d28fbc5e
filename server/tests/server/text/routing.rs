//! Which model a task request reaches, and what it is told if that model cannot serve it.

use http::Method;
use serde_json::{Value, json};

use crate::support::{text::*, *};

#[tokio::test]
async fn every_documented_task_route_is_also_under_its_models_name() {
    let server = one_of_each("").await;
    let (one, ranked) = (json!({ "inputs": "a" }), json!({ "query": "a", "documents": ["b"] }));
    let compared = json!({ "inputs": { "source_sentence": "a", "sentences": ["b"] } });
    let cases = [
        ("m", "/v1/embeddings", &json!({ "input": "a" })),
        ("m", "/embed", &one),
        ("m", "/embed_all", &one),
        ("m", "/similarity", &compared),
        ("m", "/v1/embed", &json!({ "texts": ["a"] })),
        ("m", "/v2/embed", &json!({ "texts": ["a"] })),
        ("m", "/tokenize", &one),
        ("m", "/decode", &json!({ "ids": [3] })),
        ("r", "/rerank", &ranked),
        ("r", "/v1/rerank", &ranked),
        ("r", "/v2/rerank", &ranked),
        ("r", "/", &ranked),
        ("c", "/predict", &one),
        ("c", "/", &one),
    ];
    let document = server.get("/openapi.json").await.json();
    let without_id =
        |mut reply: Value| reply.as_object_mut().map(|it| it.remove("id")).map_or(reply.clone(), |_| reply);
    for (model, route, body) in cases {
        let with_model = |name: &str| {
            let mut body = body.clone();
            body["model"] = name.into();
            body
        };
        let expected = without_id(server.answer(route, with_model(model)).await);
        for prefix in [format!("/models/{model}"), format!("/models/{model}/versions/1")] {
            let reply = server.answer(&format!("{prefix}{route}"), with_model("a placeholder")).await;
            assert_eq!(without_id(reply), expected, "{prefix}{route}");
        }
        for path in [route, format!("/models/{{model}}{route}").trim_end_matches('/')] {
            assert!(document["paths"][path]["post"].is_object(), "{path}");
        }
    }
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "there is no schema {name}");
    }
}

#[tokio::test]
async fn a_refusal_names_the_routes_that_work_and_is_counted_under_its_model() {
    let server = one_of_each("--demo").await;
    let cases = [
        (
            "/models/c/embed",
            r#"{"inputs": "a"}"#,
            "model `c` serves /predict, /, /tokenize",
            "model=c protocol=embeddings",
        ),
        (
            "/predict",
            r#"{"inputs": "a", "model": "m"}"#,
            "model `m` serves /v1/embeddings, /embed,",
            "model=m protocol=classify",
        ),
        ("/models/demo/rerank", "{}", "/v2/models/demo/infer, but not /rerank", "model=demo protocol=rerank"),
        ("/embed", r#"{"inputs": []}"#, "`inputs` is an empty list", "model=m protocol=embeddings"),
        ("/rerank", "not JSON", "expected", "model=r protocol=rerank"),
        (
            "/models/c/predict",
            r#"{"inputs": "a", "model": "r"}"#,
            "name just one",
            "model=c protocol=classify",
        ),
    ];
    for (path, body, expected, labels) in cases {
        server.post(path, body).await.assert_error(400, expected);
        assert_eq!(server.metric(&format!("requests_total outcome=invalid {labels}")).await, 1.0, "{path}");
    }
    server.assert_refused(json!({ "model": "m", "input": 5 }), 400, "expected a string").await;
    assert_eq!(server.metric("requests_total model=m protocol=embeddings outcome=invalid").await, 2.0);
    assert_eq!(server.metric("requests_total outcome=invalid").await, 7.0);

    server.post("/", r#"{"inputs": "a"}"#).await.assert_error(400, r#"choose one of ["c", "m"]"#);
    server.post("/models/absent/embed", "{}").await.assert_error(404, "'absent' is not found");
    server.post("/models/m/versions/2/embed", "{}").await.assert_error(404, "version 2 is not found");
    assert_eq!(server.metric("requests_total model= outcome=invalid").await, 3.0);
}

#[tokio::test]
async fn only_the_page_and_health_need_no_key() {
    let server = Folder::empty().with_text_model("m", ENCODER, &[]).start("JITNEY_API_KEY=k serve m").await;
    for (path, status) in [("/", 200), ("/health", 200), ("/info", 401), ("/models/m/health", 401)] {
        assert_eq!(server.get(path).await.status, status, "{path}");
    }
    for path in ["/", "/embed", "/models/m", "/tokenize"] {
        server.post(path, r#"{"inputs": "a"}"#).await.assert_error(401, "needs an API key");
        let reply = server.send(Method::POST, path, &[("x-api-key", "k")], r#"{"inputs": "a"}"#).await;
        assert_eq!(reply.status, 200, "{path}");
    }
}

#[tokio::test]
async fn a_models_status_has_openais_fields_only_where_they_are_wanted() {
    let server = encoder(&[], "--demo").await;
    for (name, agent, id) in
        [("m", "curl", json!("m")), ("demo", "OpenAI/Python 3", json!("demo")), ("demo", "curl", Value::Null)]
    {
        let reply = server
            .send(Method::GET, &format!("/v1/models/{name}"), &[("user-agent", agent)], "")
            .await
            .json();
        assert_eq!((&reply["id"], &reply["model_version_status"][0]["state"]), (&id, &json!("AVAILABLE")));
    }
}
