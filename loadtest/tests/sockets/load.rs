//! What reaches the server, and what is made of its replies.

use std::{collections::HashSet, fs, process::ExitCode, sync::atomic::Ordering};

use jitney_tensor::Tensor;
use serde_json::json;

use crate::{NOT_PASSED, PROTOCOLS, measure, server::Server};

#[test]
fn a_closed_loop_reports_what_the_server_saw_in_every_protocol() {
    for protocol in PROTOCOLS {
        let server = Server::start(&["echo"]);
        let (code, results) =
            measure(&server.url, &format!("-p {protocol} -c 4 --rows 3 -H x-api-key:secret"));
        let run = &results["runs"][0];
        assert_eq!(code, ExitCode::SUCCESS, "{results:#}");
        // One request goes ahead alone.
        assert_eq!(
            run["requests"]["ok"],
            server.state.inputs.lock().values().sum::<usize>() - 1,
            "{protocol}"
        );
        assert_eq!(run["requests"]["sent"], run["requests"]["ok"]);
        let [goodput, rows] = ["goodput_per_second", "rows_per_second"].map(|key| run[key].as_f64().unwrap());
        assert!((rows - 3.0 * goodput).abs() < 1e-6);
        assert_eq!(run["batch_size"]["mean"], 7.0);
        assert_eq!([&run["queue_seconds"]["p50"], &run["compute_seconds"]["p99"]], [0.000_25, 0.001_5]);
        // One more connection finds the address.
        assert!(server.state.connections.load(Ordering::Relaxed) <= 5, "{protocol} reconnects");

        let headers = server.state.last_headers.lock();
        assert_eq!(headers["x-api-key"], "secret");
        assert_eq!(headers.contains_key("inference-header-content-length"), protocol == "binary");
        assert!(!results.to_string().contains("secret"));
    }
}

#[test]
fn a_text_model_gets_valid_tokens_of_mixed_lengths() {
    for protocol in PROTOCOLS {
        let server = Server::start(&["text"]);
        let (code, results) =
            measure(&server.url, &format!("-p {protocol} -r 100 --length 3,900 --distinct 16 --verify"));
        assert_eq!(
            (code, &results["runs"][0]["requests"]["ok"]),
            (ExitCode::SUCCESS, &json!(30)),
            "{results:#}"
        );
        let lengths: HashSet<_> =
            server.state.inputs.lock().keys().map(|(_, input)| input.shape()[1]).collect();
        assert_eq!(lengths, [3, 900].into());
    }
}

#[test]
fn the_report_says_when_a_length_was_assumed() {
    let server = Server::start(&["text"]);
    let (_, results) = measure(&server.url, "");
    assert_eq!(results["inputs"], "256 made-up requests, 32 tokens (set with --length)");
    assert!(server.state.inputs.lock().keys().all(|(_, input)| input.shape() == [1, 32]));
}

#[test]
fn an_open_loop_keeps_sending_to_a_server_that_never_answers() {
    for protocol in ["json", "grpc"] {
        let server = Server::start(&["hangs"]);
        let (code, results) = measure(&server.url, &format!("-p {protocol} --rate 100 --timeout 2s"));
        let run = &results["runs"][0];
        assert_eq!(code, NOT_PASSED.into());
        assert_eq!(server.state.inputs.lock().values().sum::<usize>(), 1 + 30);
        assert_eq!(run["requests"]["timed_out"], 30);
        assert!(run["latency_seconds"]["p50"].as_f64().unwrap() >= 2.0);
    }
}

#[test]
fn verify_catches_a_server_that_swaps_two_callers_rows() {
    for protocol in PROTOCOLS {
        let server = Server::start(&["swaps"]);
        let flags = format!("-p {protocol} -c 4 --distinct 8");
        assert_eq!(measure(&server.url, &flags).0, ExitCode::SUCCESS, "it looks healthy");
        let (code, results) = measure(&server.url, &format!("{flags} --verify"));
        let error = &results["runs"][0]["errors"][0];
        assert_eq!((code, &error["outcome"]), (NOT_PASSED.into(), &json!("wrong")), "{protocol}");
        assert!(
            error["first_message"].as_str().unwrap().contains("the answer that belongs to made-up request")
        );
    }
}

#[test]
fn verify_says_when_it_could_not_notice_a_swap() {
    let server = Server::start(&["echo", "constant"]);
    let (code, results) = measure(&server.url, "-m echo -m constant --verify --distinct 4");
    assert_eq!(code, ExitCode::SUCCESS);
    let [warning] = &results["warnings"].as_array().unwrap()[..] else { panic!("{results:#}") };
    assert!(warning.as_str().unwrap().contains("`constant` has the same answer"));
}

#[test]
fn refusals_and_failures_are_counted_by_cause() {
    for (protocol, causes) in
        [("json", ["HTTP 503", "HTTP 500"]), ("grpc", ["gRPC UNAVAILABLE", "gRPC INTERNAL"])]
    {
        let server = Server::start(&["flaky"]);
        let (_, results) = measure(&server.url, &format!("-p {protocol} --rate 200 --threads 2"));
        let expected = json!([
            {"outcome": "refused", "cause": causes[0], "count": 30, "first_message": "full"},
            {"outcome": "failed", "cause": causes[1], "count": 15,
             "first_message": r"<script>alert(1)</script>\u{1b}[2J & 100%"},
        ]);
        assert_eq!(results["runs"][0]["errors"], expected);
        assert_eq!(results["runs"][0]["error_rate"], 0.75);
    }
}

#[test]
fn a_model_that_is_named_twice_gets_twice_the_traffic() {
    let server = Server::start(&["a", "b"]);
    let (_, results) = measure(&server.url, "-m a -m b -m a --rate 1k");
    let inputs = server.state.inputs.lock();
    let received = |name| {
        inputs.iter().filter(|((model, _), _)| model == name).map(|(_, count)| count).sum::<usize>() - 1
    };
    let models = &results["runs"][0]["models"];
    assert_eq!([&models[0]["requests"]["ok"], &models[1]["requests"]["ok"]], [received("a"), received("b")]);
    assert!((175..225).contains(&received("a")) && received("a") + received("b") == 300);
}

#[test]
fn requests_from_a_file_arrive_as_written_in_every_protocol() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let oip = r#"{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [0.1, -2]}]}"#;
    fs::write(&file, format!("\u{feff}{oip}\r\n\r\n{{\"instances\": [[3, 4], [5, 6]]}}\r\n")).unwrap();
    for protocol in PROTOCOLS {
        let server = Server::start(&["echo"]);
        measure(&server.url, &format!("-p {protocol} --rate 100 --input {}", file.path().display()));
        let received: HashSet<_> = server.state.inputs.lock().keys().map(|(_, x)| format!("{x:?}")).collect();
        assert_eq!(
            received,
            ["FP32[1, 2] [0.1, -2.0]".into(), "FP32[2, 2] [3.0, 4.0, 5.0, 6.0]".into()].into()
        );
    }
}

#[test]
fn verify_outlasts_a_server_that_is_busy_at_first() {
    for protocol in ["json", "grpc"] {
        let flags = format!("-p {protocol} --rate 100 --distinct 4 --verify");
        let (code, results) = measure(&Server::start(&["busy"]).url, &flags);
        assert_eq!((code, &results["runs"][0]["requests"]["ok"]), (ExitCode::SUCCESS, &json!(30)));
    }
}

#[test]
fn raw_lines_reach_the_very_url_and_their_replies_are_compared() {
    let (server, file) = (Server::start(&[]), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, "\u{feff}{\"a\": 1}\r\n\r\nnot json\r\n").unwrap();
    let url = format!("{}/any/route/?key=secret", server.url);
    let flags = format!("-p raw --rate 100 -H content-type:text/plain --verify -i {}", file.path().display());

    let (code, results) = measure(&url, &format!("{flags} --ignore id"));
    assert_eq!((code, &results["runs"][0]["requests"]["ok"]), (ExitCode::SUCCESS, &json!(30)), "{results:#}");
    assert!(!results.to_string().contains("secret"));
    let sent = |line| ("/any/route/?key=secret".to_owned(), Tensor::from_strings(&[1], [line]).unwrap());
    let received: HashSet<_> = server.state.inputs.lock().keys().cloned().collect();
    assert_eq!(received, [r#"{"a": 1}"#, "not json"].map(sent).into());
    assert_eq!(Vec::from_iter(server.state.last_headers.lock().get_all("content-type")), ["text/plain"]);

    let (code, results) = measure(&url, &flags);
    assert_eq!(code, NOT_PASSED.into());
    assert!(results["runs"][0]["errors"][0]["first_message"].as_str().unwrap().contains("`reply.id` is"));
}
