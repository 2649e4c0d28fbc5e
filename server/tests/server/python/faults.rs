//! Whatever a function does, only its own caller suffers.

use std::time::Duration;

use futures_util::future::join_all;
use jitney_protocol::InferRequest;
use tokio::time::sleep;

use crate::support::{faults::*, python::*, *};

/// Each number above 9000 does one kind of harm.
const HARMFUL: &str = "
    import ctypes, subprocess
    def predict(x):
        y = 2 * x
        if 9001 in x: raise ValueError('no such customer')
        if 9002 in x: raise KeyError('table')
        if 9003 in x: return {'y': y + 0.5}
        if 9004 in x: return {'y': y[:, 0]}
        if 9005 in x: return {'y': np.concatenate([y[-1:], y])}
        if 9006 in x: return {'z': y}
        if 9007 in x: return None
        if 9008 in x: os.abort()
        if 9009 in x: ctypes.string_at(0)
        if 9010 in x: sys.exit(3)
        if 9011 in x: np.ones(1 << 33)
        while 9012 in x: pass
        if 9013 in x:
            print('from print', end='')
            print(' \\x1b[31m')
            os.write(1, b'from one \\xff\\n')
            os.write(2, b'from two\\n')
        if 9014 in x: subprocess.Popen(['sleep', '600'], start_new_session=True)
        return {'y': y}";

#[tokio::test]
async fn a_request_at_fault_fails_alone() {
    let flags = format!("--max-batch-size 3 --model-memory 200MiB {WAIT_FOREVER}");
    let server = Server::python(&integers(HARMFUL), &flags).await;
    let cases = [
        (9001, "400 model `m` failed on this input: ValueError: no such customer"),
        (9002, "500 model `m`: KeyError: 'table'"),
        (9003, "500 model `m`: output `y` is declared as INT64, but is float64"),
        (9004, "500 model `m`: output `y` is declared as [-1, 1], but has the shape [1]"),
        (9005, "500 model `m`: output `y` has 2 rows for an input of 1"),
        (9006, "500 model `m`: predict returned no output `y`"),
        (9007, "500 model `m`: predict must return a dict with `y`, but returned NoneType"),
        (9008, "500 model `m` crashed: its process ended with SIGABRT"),
        (9009, "500 model `m` crashed: its process ended with SIGSEGV"),
        (9010, "500 model `m` crashed: its process ended with exit code 3"),
        (9011, "413 model `m` ran out of memory: the run needs more than the `model_memory` of 200.0 MiB"),
    ];
    for (x, expected) in cases {
        let answers = join_all([1, x, 3].map(|x| server.y("m", x))).await;
        assert_eq!([&answers[0], &answers[2]], [&Ok(2), &Ok(6)], "beside {x}");
        assert_contains(answers[1].as_ref().unwrap_err(), expected);
    }
    server.wait_for_log(r#"m.py\", line 8, in predict"#).await;
    // A crash's place is logged too.
    server.wait_for_log(r#"m.py\", line 16 in predict"#).await;
}

#[tokio::test]
async fn what_a_model_prints_goes_to_the_log() {
    let server = Server::python(&integers(HARMFUL), "").await;
    assert_eq!(server.y("m", 9013).await, Ok(18026));
    for text in [r#"text="from print \u{1b}[31m""#, "text=\"from one \u{fffd}\"", r#"text="from two""#] {
        server.wait_for_log(&format!("model=\"m\" {text}")).await;
    }
}

#[tokio::test]
async fn an_endless_loop_is_killed_at_its_deadline() {
    let server = Server::python(&integers(HARMFUL), "--num-batch-threads 1 --intra-op-threads 1").await;
    let endless = InferRequest { timeout_micros: 200_000, ..request("x INT64 [[9012]]") };
    assert_eq!(server.infer_request("m", &endless, false).await.status, 504);
    assert_eq!(server.y("m", 1).await, Ok(2));
}

#[tokio::test]
async fn the_programs_that_a_worker_started_end_with_it() {
    let server = Server::python(&integers(HARMFUL), "--num-batch-threads 1 --intra-op-threads 1").await;
    assert_eq!(server.y("m", 9014).await, Ok(18028));
    assert_eq!(server.children("sleep").len(), 1);
    assert_contains(&server.y("m", 9008).await.unwrap_err(), "SIGABRT");
    assert!(server.children("sleep").is_empty());
}

#[tokio::test]
async fn nothing_outlives_a_server_that_is_killed() {
    let server = Server::python(&integers(HARMFUL), "").await;
    assert_eq!(server.y("m", 9014).await, Ok(18028));
    let _endless = tokio::spawn(server.infer("m", "x INT64 [[9012]]"));
    server.wait_for("requests_in_flight model=m", 1.0).await;
    server.wait_for("queued_rows model=m", 0.0).await;
    assert_eq!(server.children("sleep").len(), 1);
    let children = server.children("");
    server.signal("KILL").await;
    eventually(false, async || children.iter().copied().any(is_running)).await;
}

#[tokio::test]
async fn twenty_workers_killed_under_load_cost_no_reply() {
    let code = "
        def predict(x):
            time.sleep(0.002)
            return 2 * x";
    let server = Server::python(&integers(code), "--max-batch-size 4").await;
    let (is_over, answered) = (std::cell::Cell::new(false), std::cell::Cell::new(0));
    let caller = async |first: i64| {
        for x in (first..).step_by(8).take_while(|_| !is_over.get()) {
            assert_eq!(server.y("m", x).await, Ok(2 * x));
            answered.set(answered.get() + 1);
        }
    };
    let killer = async {
        while server.metric("model_crashes_total").await < 20.0 {
            // A run that is killed twice fails, so each kill waits until the last one's callers have their replies.
            let enough = answered.get() + 24;
            while answered.get() < enough || server.metric("requests_in_flight model=m").await == 0.0 {
                sleep(Duration::from_millis(5)).await;
            }
            sleep(Duration::from_millis(100)).await;
            signal_all("KILL", &server.children("jitney-runner")[..1]).await;
        }
        is_over.set(true);
    };
    tokio::join!(join_all((0..8).map(caller)), killer);
}
