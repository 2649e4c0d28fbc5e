//! Loads that fail, and reloads.

use crate::support::{
    faults::{is_running, signal_all},
    python::*,
    *,
};

const SCALED: &str = "
    import helper
    factor = int(open('factor.txt').read())
    def predict(x):
        return x * factor + helper.offset";

#[tokio::test]
async fn a_failed_load_names_the_file_the_line_and_the_interpreter() {
    let cases = [
        ("\ndef predict(x) return x", "m.py, line 5: SyntaxError"),
        ("\npass\nimport absent", "m.py, line 6: ModuleNotFoundError: No module named 'absent'; install it"),
        ("\nopen('weights.bin')", "m.py, line 5: FileNotFoundError"),
        ("\nsys.exit('no licence')", "m.py, line 5: SystemExit: no licence"),
        ("\nos.abort()", "its process ended with SIGABRT while opening it"),
        ("\npass", "it defines no predict"),
        ("\ndef predict(a, b): pass", "predict(a, b) must take the INPUTS ['x'] by name"),
        (
            "\npredict = abs; INPUTS = {'x': ('float', [-1])}",
            "INPUTS['x'] has the datatype 'float'; write one of",
        ),
    ];
    for (code, expected) in cases {
        let folder = Folder::empty();
        folder.write("m.py", integers(code));
        let message = folder.python_failure("m.py").await;
        assert_contains(&message, expected);
        assert_contains(&message, &format!("(the interpreter is {})", PYTHON.display()));
    }
}

#[tokio::test]
async fn a_load_that_cannot_begin_or_end_says_what_to_do() {
    let folder = Folder::empty();
    folder.write("m.py", integers("\nwhile True: time.sleep(1)"));
    let message = folder.failure("serve m.py --python nowhere/python").await;
    assert_contains(&message, "nowhere/python` cannot be started: No such file or directory");
    assert_contains(&folder.python_failure("m.py --load-timeout 1s").await, "raise `load_timeout`");
    assert_contains(&folder.python_failure("absent.py").await, "check the path");
    assert_contains(
        &folder.python_failure("hf:owner/repo:model.py --offline").await,
        "Python from the hub is never run",
    );
}

#[tokio::test]
async fn a_file_serves_alike_however_it_was_saved() {
    let source = format!("\u{feff}# é\n{}", integers("\ndef predict(x): return 3 * x")).replace('\n', "\r\n");
    let folder = Folder::empty();
    // The name is that of a module that Python itself needs.
    folder.write("tokenize.PY", source.replace("INT64", "int64"));
    assert_eq!(folder.serve_python("tokenize.PY").await.y("tokenize", 2).await, Ok(6));
}

#[tokio::test]
async fn it_reloads_when_its_code_or_a_file_that_it_read_changes() {
    let folder = Folder::empty();
    folder.write("repo/m/1/model.py", integers(SCALED));
    folder.write("repo/m/1/helper.py", "offset = 0");
    folder.write("repo/m/1/factor.txt", "2");
    let server = folder.serve_python(&format!("repo {QUICK}")).await;
    assert_eq!(server.y("m", 10).await, Ok(20));
    let change = async |file: &str, text: &str, expected| {
        server.folder.write(&format!("repo/m/1/{file}"), text);
        eventually(expected, async || server.y("m", 10).await.expect("no request should fail")).await;
    };
    change("factor.txt", "3", 30).await;
    change("helper.py", "offset = 1", 31).await;
    change("model.py", &integers(&SCALED.replace('+', "-")), 29).await;

    // The old code serves until the new is mended, whichever file that takes.
    server.folder.write("repo/m/1/helper.py", "from later import offset");
    server.wait_for_log("helper.py, line 1: ModuleNotFoundError").await;
    assert_eq!(server.y("m", 10).await, Ok(29));
    change("later.py", "offset = 5", 25).await;
}

#[tokio::test]
async fn a_restart_never_mixes_old_code_with_new_files() {
    let folder = Folder::empty();
    folder.write("m.py", integers(SCALED));
    folder.write("helper.py", "offset = 0");
    folder.write("factor.txt", "2");
    let server = folder.serve_python("m.py --poll-interval 0").await;
    server.folder.write("m.py", "nonsense");
    // A runner outlives its parent for a moment, and could answer before anything has restarted.
    let runners = server.children("jitney-runner");
    signal_all("KILL", &server.children("jitney-model")).await;
    eventually(false, async || runners.iter().copied().any(is_running)).await;
    assert_eq!(server.y("m", 1).await, Ok(2));

    server.folder.write("factor.txt", "3");
    signal_all("KILL", &server.children("jitney-runner")).await;
    assert_eq!(server.y("m", 1).await, Ok(2));
    signal_all("KILL", &server.children("jitney-model")).await;
    eventually(true, async || server.y("m", 1).await != Ok(2)).await;
    let expected =
        "503 model `m`: it cannot be restarted just now: factor.txt has changed since the model was loaded";
    assert_eq!(server.y("m", 1).await, Err(expected.into()));
}

#[tokio::test]
async fn a_file_that_is_read_at_the_first_run_is_part_of_the_model() {
    let code = "
        def predict(x):
            import helper
            return x + helper.offset";
    let start = async |flags: &str| {
        let folder = Folder::empty();
        folder.write("real/m.py", integers(code));
        folder.write("real/helper.py", "offset = int(open('offset.txt').read())");
        folder.write("real/offset.txt", "1");
        std::os::unix::fs::symlink("real", folder.path("link")).unwrap();
        let server = folder.serve_python(&format!("real/../link/m.py {flags}")).await;
        server.folder.write("real/offset.txt", "2");
        server
    };
    let server = start(QUICK).await;
    eventually(Ok(2), async || server.y("m", 0).await).await;

    let server = start("--poll-interval 0").await;
    signal_all("KILL", &server.children("jitney-runner")).await;
    assert_eq!(
        server.y("m", 0).await,
        Err("503 model `m`: offset.txt has changed since the model was loaded".into())
    );
}

#[tokio::test]
async fn python_beside_an_onnx_file_is_not_run() {
    let folder = Folder::with_versions(&[("m", &[2])]);
    folder.write("repo/m/2/model.py", "raise SystemExit");
    assert_eq!(folder.serve_python("repo").await.factor("m").await, Ok(2));

    let folder = Folder::empty();
    folder.write("downloaded/model.py", "open('ran', 'w')");
    assert_contains(&folder.python_failure("downloaded").await, "no version in it");
    assert!(!folder.path("downloaded/ran").exists());
}
