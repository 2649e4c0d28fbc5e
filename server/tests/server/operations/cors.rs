//! Calls from web pages.

use http::Method;

use crate::support::*;

const PAGE: (&str, &str) = ("origin", "https://page.test");
const ALLOWED: &str = "access-control-allow-origin";

#[tokio::test]
async fn a_listed_page_may_ask_with_no_key_and_read_every_reply() {
    let server =
        Folder::empty().start("JITNEY_API_KEY=k serve --demo --cors-origins https://page.test").await;
    let (method, headers) = ("access-control-request-method", "access-control-request-headers");
    let asking = [PAGE, (method, "POST"), (headers, "authorization,content-type")];
    let preflight = server.send(Method::OPTIONS, "/v2/models/demo/infer", &asking, "").await;
    assert_eq!((preflight.status.as_u16(), preflight.header(ALLOWED)), (200, PAGE.1));
    assert_eq!(preflight.header("access-control-allow-headers"), "authorization,content-type");

    let body = server.send(Method::GET, "/v2/models/demo/example", &[("x-api-key", "k")], "").await.body;
    for (page, key, status, allowed) in
        [(PAGE.1, "k", 200, PAGE.1), (PAGE.1, "x", 401, PAGE.1), ("https://other.test", "k", 200, "")]
    {
        let headers = [("origin", page), ("x-api-key", key)];
        let reply = server.send(Method::POST, "/v2/models/demo/infer", &headers, body.clone()).await;
        assert_eq!((reply.status.as_u16(), reply.header(ALLOWED)), (status, allowed), "{page} {key}");
        assert_contains(reply.header("vary"), "origin");
    }
}

#[tokio::test]
async fn no_page_is_allowed_by_default_and_a_star_allows_all() {
    for (flags, allowed) in [("", ""), ("--cors-origins *", "*")] {
        let server = Folder::empty().start(&format!("serve --demo {flags}")).await;
        for method in [Method::OPTIONS, Method::GET] {
            assert_eq!(server.send(method, "/v2", &[PAGE], "").await.header(ALLOWED), allowed, "{flags}");
        }
    }
}
