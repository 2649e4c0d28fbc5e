//! A file with `INPUTS`, `OUTPUTS` and `predict`.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{python::*, *};

const DOUBLE: &str = "
    def predict(x):
        return {'y': 2 * x}";

#[tokio::test]
async fn callers_share_a_run_and_get_their_own_rows() {
    let server = Server::python(&integers(DOUBLE), &format!("--max-batch-size 3 {WAIT_FOREVER}")).await;
    let cases = [("x INT64 [[1]]", "INT64 [[2]]", 3), ("x INT64 [[2], [3]]", "INT64 [[4], [6]]", 3)];
    server.check_together("m", &cases).await;
    // A large request is split.
    server
        .check_together("m", &[("x INT64 [[1],[2],[3],[4],[5],[6]]", "INT64 [[2],[4],[6],[8],[10],[12]]", 3)])
        .await;
}

#[tokio::test]
async fn it_is_served_over_every_protocol() {
    let server = Server::python(&integers(DOUBLE), "").await;
    assert_eq!(server.y("m", 4).await, Ok(8));
    assert_eq!(server.factor("m").await, Ok(2));
    assert_eq!(server.infer_grpc("m", &request("x INT64 [[5]]")).await.unwrap().0, tensor("INT64 [[10]]"));
    let metadata = server.get("/v2/models/m").await.json();
    assert_eq!(metadata["platform"], "python");
    assert_eq!(metadata["inputs"], json!([{"name": "x", "datatype": "INT64", "shape": [-1, 1]}]));
    assert!(server.metric("batch_rows_count model=m").await >= 3.0);
}

#[tokio::test]
async fn strings_optional_inputs_and_several_outputs() {
    let source = dedent(
        "
        INPUTS = {'text': ('BYTES', [-1]), 'times': ('INT32', [-1])}
        OUTPUTS = {'loud': ('BYTES', [-1]), 'length': ('FP32', [-1])}
        def predict(text, times=None):
            times = [1] * len(text) if times is None else times
            loud = [word.decode().upper() * int(count) for word, count in zip(text, times)]
            return {'length': [len(word) for word in text], 'loud': loud}",
    );
    let server = Server::python(&source, "").await;
    assert_contains(server.verdict("m"), "runs batches");
    server
        .check_together("m", &[(r#"text BYTES ["é\u0000", ""]"#, r#"BYTES ["É\u0000", ""]; FP32 [3, 0]"#, 2)])
        .await;
    server
        .check_together("m", &[(r#"text BYTES ["a"]; times INT32 [2]"#, r#"BYTES ["AA"]; FP32 [1]"#, 1)])
        .await;
}

#[tokio::test]
async fn a_function_that_mixes_rows_runs_alone_and_says_why() {
    let cases = [
        ("x - x.max()", "output `y` changes when other rows share its run"),
        ("np.sort(x, axis=0)", "output `y` changes when other rows share its run"),
        ("x[:1]", "output `y` has 1 rows for an input of 2"),
        ("x + np.random.randint(1 << 40)", "output `y` changes from one run to the next"),
    ];
    for (expression, reason) in cases {
        let server = Server::python(&integers(&format!("\ndef predict(x): return {expression}")), "").await;
        assert_contains(server.verdict("m"), "runs each request whole and alone");
        assert_contains(server.verdict("m"), reason);
    }
}

#[tokio::test]
async fn mixing_that_only_some_values_set_off_is_found() {
    let expressions = [
        "x / 255 if x.max() > 100 else x",
        "np.where(np.isnan(x), np.nanmean(x, axis=0), x)",
        "np.where(x == 0, x.mean(axis=0), x)",
    ];
    for expression in expressions {
        let source = integers(&format!("\ndef predict(x): return {expression}")).replace("INT64", "FP32");
        assert_contains(Server::python(&source, "").await.verdict("m"), "runs each request whole and alone");
    }
}

#[tokio::test]
async fn an_output_may_count_something_other_than_rows_if_it_names_that_axis() {
    let code = "
        def predict(x):
            return np.repeat(x, 2, axis=0)";
    let server = Server::python(&integers(code), "").await;
    assert_contains(
        &server.y("m", 1).await.unwrap_err(),
        "500 model `m`: output `y` has 2 rows for an input of 1",
    );
    let named = integers(code) + "OUTPUTS = {'y': ('INT64', ['boxes', 1])}";
    assert_eq!(
        Server::python(&named, "").await.infer("m", "x INT64 [[1]]").await.output(),
        tensor("INT64 [[1], [1]]")
    );
}

#[tokio::test]
async fn workers_draw_their_own_numbers_unless_the_model_chose_a_seed() {
    let code = "
        import functools
        np.random.seed(1)
        own, seeded = np.random.default_rng(), np.random.default_rng(1)
        @functools.cache
        def drawn():
            return np.array([own.integers(1 << 60), seeded.integers(1 << 60), np.random.randint(1 << 60)])
        def predict(x):
            return drawn()[x % 3]";
    let server = Server::python(&integers(code), "--num-batch-threads 1 --intra-op-threads 1").await;
    let before = join_all([0, 1, 2].map(|x| server.y("m", x))).await;
    faults::signal_all("KILL", &server.children("jitney-runner")).await;
    let after = join_all([0, 1, 2].map(|x| server.y("m", x))).await;
    assert_ne!(before[0].as_ref().unwrap(), after[0].as_ref().unwrap());
    assert_eq!(before[1..], after[1..]);
}

#[tokio::test]
async fn a_pickle_finds_a_class_that_its_training_script_defined() {
    let code = "
        import pickle
        class Scaler:
            factor = 7
        scaler = pickle.loads(b'c__main__\\nScaler\\n)R.')
        def predict(x):
            return x * scaler.factor";
    assert_eq!(Server::python(&integers(code), "").await.y("m", 1).await, Ok(7));
}

#[tokio::test]
async fn sample_inputs_replace_the_made_up_rows() {
    let source = dedent(
        "
        import json
        INPUTS = {'x': ('BYTES', [-1])}
        OUTPUTS = {'y': ('INT64', [-1])}
        def predict(x):
            return [json.loads(it)['n'] for it in x]",
    );
    let server = Server::python(&source, "").await;
    assert_contains(server.verdict("m"), "it refused the probe's made-up inputs (JSONDecodeError");
    assert!(!server.log().contains("Traceback"), "{}", server.log());

    let folder = Folder::empty();
    folder.write("m.py", source);
    folder.write("samples.jsonl", r#"{"instances": ["{\"n\": 1}", "{\"n\": 2}", "{\"n\": 3}"]}"#);
    let server = folder.serve_python("m.py --sample-inputs samples.jsonl --max-batch-size 8").await;
    assert_contains(server.verdict("m"), "runs batches");
}

#[tokio::test]
async fn changing_the_inputs_in_place_harms_no_retry() {
    let code = "
        def predict(x):
            x *= 2
            if (x == 2 * 777).any():
                raise ValueError('no')
            return x";
    let server = Server::python(&integers(code), &format!("--max-batch-size 4 {WAIT_FOREVER}")).await;
    let answers = join_all([1, 2, 777, 4].map(|x| server.y("m", x))).await;
    assert_eq!(
        answers,
        [Ok(2), Ok(4), Err("400 model `m` failed on this input: ValueError: no".into()), Ok(8)]
    );
}

#[tokio::test]
async fn the_cores_are_split_among_the_workers() {
    let code = "
        def predict(x):
            return x * int(os.environ['OPENBLAS_NUM_THREADS']) * int(os.environ['OMP_NUM_THREADS'])";
    assert_eq!(Server::python(&integers(code), "").await.y("m", 1).await, Ok(1));
    let server = Server::python(&integers(code), "--num-batch-threads 1 --intra-op-threads 3").await;
    assert_eq!(server.y("m", 1).await, Ok(9));
}

#[tokio::test]
async fn a_model_whose_load_starts_a_thread_is_loaded_by_each_worker() {
    let code = "
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        order = list({'a', 'b', 'c', 'd', 'e', 'f', 'g', 'h'})
        def predict(x):
            return pool.submit(lambda: x + int(''.join(order), 36)).result()";
    let server = Server::python(&integers(code), "--num-batch-threads 3 --intra-op-threads 1").await;
    let runners = server.children("jitney-runner");
    assert_eq!(runners.len(), 3);
    let first = server.y("m", 0).await.unwrap();
    faults::signal_all("KILL", &runners).await;
    assert_eq!(server.y("m", 1).await, Ok(first + 1), "a new worker should order the set alike");

    let inspect = server.folder.jitney(&format!("inspect m.py --python {}", PYTHON.display())).output().await;
    let text = String::from_utf8(inspect.unwrap().stdout).unwrap();
    assert_contains(&text, "each loads its own copy, since loading it starts threads");
}
