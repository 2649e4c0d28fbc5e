//! The files that a test leaves, and its exit code.

use std::{fs, process::ExitCode};

use crate::{NOT_PASSED, command, measure, server::Server};

#[test]
fn thresholds_decide_the_exit_code_and_the_reports_say_so() {
    let cases = [
        ("echo", "--max-p99 1m --max-error-rate 0", 0),
        ("echo", "--max-p99 1us", NOT_PASSED),
        ("flaky", "", 0),
        ("flaky", "--max-error-rate 75%", 0),
        ("flaky", "--max-error-rate 74%", NOT_PASSED),
    ];
    for (model, flags, expected) in cases {
        let (folder, server) = (tempfile::tempdir().unwrap(), Server::start(&[model]));
        let html = folder.path().join("page.html");
        let (code, results) = measure(&server.url, &format!("--rate 200 {flags} --html {}", html.display()));
        assert_eq!(code, expected.into(), "{model} {flags}");

        let (verdict, page) = (&results["verdict"], fs::read_to_string(html).unwrap());
        assert_eq!((&verdict["exit_code"], &verdict["passed"]), (&expected.into(), &(expected == 0).into()));
        let line = match verdict["violations"][0].as_str() {
            Some(why) => format!(">Not passed: {why}<"),
            None if model == "flaky" => ">Passed, with errors".into(),
            None => ">Passed<".into(),
        };
        assert!(page.contains(&line), "{line}");
        assert_eq!(page.contains("Not passed"), expected != 0);
        assert!(page.contains("60 requests measured, picked at random from a set of 256 made-up requests"));
    }
}

#[test]
fn results_are_compared_on_a_page_where_text_stays_text() {
    let (server, folder) = (Server::start(&["flaky"]), tempfile::tempdir().unwrap());
    let [json, html] =
        ["earlier.json", "page.html"].map(|name| folder.path().join(name).display().to_string());
    let (_, earlier) = measure(&server.url, "--rate 50,100 --label <b>earlier");
    assert_eq!([&earlier["runs"][0]["requests"]["sent"], &earlier["runs"][1]["requests"]["sent"]], [15, 30]);
    fs::write(&json, earlier.to_string()).unwrap();

    measure(&server.url, &format!("--rate 100 --label later --compare {json} --html {html}"));
    let page = fs::read_to_string(&html).unwrap();
    assert!(page.contains("&lt;b&gt;earlier") && page.contains("later"));
    assert!(page.contains("&lt;script&gt;alert(1)&lt;/script&gt;") && !page.contains("<script"));
    // One chart for all, and two for each of the three levels.
    assert_eq!(page.matches("<svg").count(), 7);

    drop(server);
    assert_eq!(command(&format!("--compare {json} --html {html}")), Ok(ExitCode::SUCCESS));
    assert_eq!(fs::read_to_string(&html).unwrap().matches("<svg").count(), 5);
}
