//! Each mistake ends the command with one message that names it.

use std::fs;

use tokio::net::TcpSocket;

use crate::{PROTOCOLS, command, server::Server};

#[track_caller]
fn assert_fails(line: &str, expected: &str) {
    let error = command(line).unwrap_err();
    assert!(error.contains(expected), "`{line}` gave: {error}");
}

#[test]
fn an_unreachable_server() {
    // Bound, so that the port stays ours, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    assert_fails(&address.to_string(), &format!("cannot reach http://{address}: "));
}

#[test]
fn a_server_that_says_nothing() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for protocol in ["json", "grpc"] {
        let line = format!("{} -m echo -p {protocol} --timeout 300ms", silent.local_addr().unwrap());
        assert_fails(&line, "no reply within 300ms");
    }
}

#[test]
fn a_model_that_is_unknown_or_not_fully_described() {
    let Server { url, .. } = &Server::start(&["echo", "sound", "text"]);
    for protocol in PROTOCOLS {
        let cases = [
            ("-m ecko", "unknown model `ecko`; the server has `echo`, `sound`, `text`"),
            ("", "several models: `echo`, `sound`, `text`; choose with --model"),
            ("-m sound", "has a dimension that needs a value; give it with --length"),
            ("-m echo --shape z=1,2", "unknown input `z`; there are `x`"),
            ("-m text --shape input_ids=1,5 --length 6", "bad tokens"),
        ];
        for (flags, expected) in cases {
            assert_fails(&format!("{url} -p {protocol} {flags}"), expected);
        }
    }
    assert_fails(&format!("{url}/elsewhere"), "cannot list the server's models (HTTP 404: no such route)");
    assert_fails(&format!("{url}/v2/models/echo/infer"), "--protocol raw");
    assert_fails(&url.replace("http", "https"), "write http://");
    assert_fails(&Server::start(&[]).url, "no model that is ready");
}

#[test]
fn a_bad_line_in_the_input_file() {
    let (server, file) = (Server::start(&["text"]), tempfile::NamedTempFile::new().unwrap());
    let good = r#"{"inputs": {"input_ids": [[5]], "attention_mask": [[1]]}}"#;
    let cases = [
        (r#"{"inputs": {"input_ids": [[5.5]]}}"#, "line 3: input `input_ids`"),
        (
            r#"{"inputs": {"input_ids": [[5]]}}"#,
            "line 3: sent alone, it failed with HTTP 400: an input is missing",
        ),
    ];
    for (bad, expected) in cases {
        fs::write(&file, format!("{good}\n\n{bad}\n")).unwrap();
        assert_fails(&format!("{} --input {}", server.url, file.path().display()), expected);
    }
}

#[test]
fn a_file_that_cannot_be_used_is_reported_before_any_load() {
    let (server, folder) = (Server::start(&["echo"]), tempfile::tempdir().unwrap());
    let (url, folder) = (&server.url, folder.path().display());
    assert_fails(&format!("{url} --input {folder}/none.jsonl"), &format!("cannot read {folder}/none.jsonl"));
    assert_fails(
        &format!("{url} --json {folder}/none/a.json"),
        &format!("cannot write {folder}/none/a.json"),
    );
    assert_fails(&format!("{url} --input {folder}/a --json {folder}/a"), "would be overwritten");
    assert_fails(&format!("{url} --html {folder}"), "cannot write");
    assert_fails(&format!("{url} --compare Cargo.toml"), "not a file that `jitney loadtest --json` wrote");
    assert!(server.state.inputs.lock().is_empty());
}

#[test]
fn a_check_with_no_server_to_check() {
    for check in ["--max-p99 1ms", "--max-error-rate 0", "--verify"] {
        assert_fails(&format!("--compare tests/fixtures/v1-sweep.json {check}"), "<URL>");
    }
}

#[test]
fn flags_that_contradict_each_other() {
    let Server { url, .. } = &Server::start(&["echo"]);
    let cases = [
        ("--rate 5 --concurrency 5", "cannot be used with"),
        ("--rate 5 --sweep", "cannot be used with"),
        ("--rate 5 --latency-target 1s", "cannot be used with"),
        ("--latency-target 1s", "--sweep"),
        ("--arrivals bursty", "--rate"),
        ("--input a --length 5", "cannot be used with"),
        ("--input a --input b", "once for each --model"),
        ("-p raw", "needs --input"),
        ("-p raw -i a -m echo", "leave out --model"),
        ("-p raw -i a --rows 2", "leave out --rows"),
        ("-p embed-image --rows 2", "one picture"),
        ("-p embed-image -i Cargo.toml", "not a JPEG"),
        ("-p embed-image -i src", "has no JPEG"),
        ("-p embed-image --length 9000", "pixels wide"),
        ("-p rerank --shape x=1", "leave out --shape"),
        ("--verify --ignore id", "leave out --ignore"),
        ("--ca-certificate a", "https://"),
        ("--duration 10", "with its unit"),
    ];
    for (flags, expected) in cases {
        assert_fails(&format!("{url} {flags}"), expected);
    }
}
