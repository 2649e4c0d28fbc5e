//! From what a user types to a `Config`, or to a message.

use std::{fs, time::Duration};

use clap::Parser;
use jitney_batcher::PaddingPolicy;
use jitney_config::{Config, Device, HubModel, QueueConfig, SETTINGS, ServeArgs, Setup, Source};

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: ServeArgs,
}

/// Leading `JITNEY_X=y` words are variables. Paths in the result start from `DIR`, the file's folder.
fn load(line: &str, toml: &str) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("jitney.toml");
    fs::write(&path, toml).unwrap();
    let (variables, mut words): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.starts_with("JITNEY_"));
    words.splice(..0, ["serve", "--config", path.to_str().unwrap()]);
    let variable = |name: &str| {
        variables.iter().find_map(|word| Some(word.strip_prefix(name)?.strip_prefix('=')?.into()))
    };

    let mut config =
        Setup::read(&Command::try_parse_from(words).map_err(|error| error.to_string())?.args, variable, || 2)
            .and_then(|setup| setup.resolve())
            .map_err(|error| error.to_string().replace(path.to_str().unwrap(), "FILE"))?;
    for queue in config.pools.iter_mut().flat_map(|pool| &mut pool.queues) {
        if let Source::File(path) = &mut queue.source
            && let Ok(relative) = path.strip_prefix(folder.path())
        {
            *path = std::path::Path::new("DIR").join(relative);
        }
    }
    Ok(config)
}

fn first_queue(line: &str, toml: &str) -> QueueConfig {
    load(line, toml).unwrap().pools.remove(0).queues.remove(0)
}

const LAYERED: &str = "
[server]
port = 9000

[batching.default]  # wherever nothing more specific is said
max_batch_size = 2
max_enqueued_batches = 7
num_batch_threads = 5

[batching.fast]
max_batch_size = 4
batch_padding_policy = 'batch_down'

[models.a]
path = 'models/a.onnx'
shared_name = 'fast'
";

#[test]
fn the_most_specific_setting_wins() {
    let with_model = format!("{LAYERED}max_batch_size = 8");
    let cases = [
        ("a.onnx", "", None),
        ("--shared-name other", LAYERED, Some(2)),
        ("", LAYERED, Some(4)),
        ("", &with_model, Some(8)),
        ("JITNEY_MAX_BATCH_SIZE=16", &with_model, Some(16)),
        ("JITNEY_MAX_BATCH_SIZE=16 --max-batch-size 32", &with_model, Some(32)),
        ("--max-batch-size 32 --max_batch_size=64", &with_model, Some(64)),
    ];
    for (line, toml, expected) in cases {
        assert_eq!(first_queue(line, toml).settings.max_batch_size, expected, "{line}");
    }
    let pool = load("", LAYERED).unwrap().pools.remove(0);
    assert_eq!((pool.shared_name.as_str(), pool.num_batch_threads), ("fast", Some(5)));
    assert_eq!(pool.queues[0].settings.max_enqueued_batches, Some(7));
    assert_eq!(pool.queues[0].source, Source::File("DIR/models/a.onnx".into()));
}

#[test]
fn flags_variables_and_files_take_the_same_values() {
    let flags = "a.onnx --batch-timeout-micros 1500 --enable-large-batch-splitting=false --allowed-batch-sizes 4,8 \
                 --batch-padding-policy BATCH_DOWN --captured-inputs k=[[1,-inf]] --captured-inputs s='x'";
    let variables = "a.onnx JITNEY_BATCH_TIMEOUT_MICROS=1500 JITNEY_ENABLE_LARGE_BATCH_SPLITTING=False \
                     JITNEY_ALLOWED_BATCH_SIZES=[4,8] JITNEY_BATCH_PADDING_POLICY=batch-down \
                     JITNEY_CAPTURED_INPUTS={k=[[1,-inf]],s='x'}";
    let file = "[models.a]\npath = 'a.onnx'\nbatch_timeout_micros = 1_500\nenable_large_batch_splitting = false\n\
                allowed_batch_sizes = [4, 8]\nbatch_padding_policy = 'batch_down'\n\
                [models.a.captured_inputs]\nk = [[1, -inf]]\ns = 'x'";
    for queue in [first_queue(flags, ""), first_queue(variables, ""), first_queue("", file)] {
        assert_eq!(queue.settings.batch_timeout, Some(Duration::from_micros(1500)));
        assert!(!queue.settings.enable_large_batch_splitting);
        assert_eq!(queue.settings.allowed_batch_sizes, [4, 8]);
        assert_eq!(queue.settings.batch_padding_policy, PaddingPolicy::BatchDown);
        let constants: Vec<_> = queue.captured_inputs.unwrap().values.into_iter().collect();
        assert_eq!(constants, [("k".into(), "[[1,-Infinity]]".into()), ("s".into(), "\"x\"".into())]);
    }
}

#[test]
fn times_have_units_and_the_default_timeout_allows_for_a_wait_that_was_asked_for() {
    let file = "[batching.default]\nbatch_timeout_micros = 5_000_000\nlatency_target = '1 Min'";
    let cases = [
        ("a.onnx", "", [None, Some(30_000), None]),
        ("a.onnx", file, [Some(5000), Some(35_000), Some(60_000)]),
        ("a.onnx --batch-timeout-micros AUTO --latency-target 250MS", file, [None, Some(30_000), Some(250)]),
        ("a.onnx JITNEY_REQUEST_TIMEOUT=1.5s", "", [None, Some(1500), None]),
    ];
    for (line, toml, expected) in cases {
        let settings = first_queue(line, toml).settings;
        let times = [settings.batch_timeout, settings.request_timeout, settings.latency_target];
        assert_eq!(times.map(|time| time.map(|time| time.as_millis())), expected, "{line}");
    }
}

#[test]
fn variables_that_kubernetes_injects_are_ignored() {
    let injected =
        "a.onnx JITNEY_PORT=tcp://10.0.0.1:80 JITNEY_GRPC_PORT=tcp://10.0.0.1:81 JITNEY_SERVICE_HOST=x";
    assert_eq!(load(injected, ""), load("a.onnx", ""));
    let server =
        load("a.onnx JITNEY_LISTEN_PORT=1 JITNEY_GRPC_PORT=2 --max-request-size 1KiB", "").unwrap().server;
    assert_eq!((server.port, server.grpc_port, server.limits.max_request_size), (1, Some(2), 1024));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let variants = [
        LAYERED.replace('\n', "\r\n"),
        format!("\u{feff}{LAYERED}"),
        LAYERED.replace('\n', "  \n\n\t"),
        LAYERED.replace("max_batch_size", "Max-Batch-Size").replace("batch_down", "BATCH_DOWN"),
        LAYERED
            .replace("[server]", "[SERVER]")
            .replace("batching.default", "Batching.Default")
            .replace("path", "Path"),
        LAYERED.replace("9000", "\"9000\""),
    ];
    for variant in variants {
        assert_eq!(load("", &variant), Ok(load("", LAYERED).unwrap()), "{variant}");
    }
}

#[test]
fn models_are_named_by_their_file_folder_or_repository() {
    let cases = [
        ("models/resnet.onnx", "resnet"),
        ("models/resnet/model.onnx", "resnet"),
        ("model.onnx", "config"),
        ("runs/lr=0.1/model.onnx", "lr=0.1"),
        ("mine=models/resnet.onnx", "mine"),
        ("hf:Xenova/all-MiniLM-L6-v2@main:onnx/model_fp16.onnx", "all-MiniLM-L6-v2"),
        ("mine=hf:a/b", "mine"),
        ("--demo", "demo"),
    ];
    for (line, name) in cases {
        assert_eq!(first_queue(line, "").model_names, [name], "{line}");
    }
    let (revision, file) = (Some("refs/pr/1".into()), Some("onnx/m.onnx".into()));
    let expected = Source::Hub(HubModel { owner: "a".into(), repo: "b".into(), revision, file });
    assert_eq!(first_queue("hf:a/b@refs/pr/1:onnx/m.onnx", "").source, expected);
}

const TWINS: &str =
    "[models.a]\npath = 'm.onnx'\nbatching_queue = 'q'\n[models.b]\npath = 'm.onnx'\nbatching_queue = 'q'\n";

#[test]
fn entries_share_a_queue_only_if_pool_and_queue_both_match() {
    let layout = |line, toml: &str| -> Vec<Vec<String>> {
        let pools = load(line, toml).unwrap().pools;
        pools
            .iter()
            .map(|pool| pool.queues.iter().map(|queue| queue.model_names.join("+")).collect())
            .collect()
    };
    assert_eq!(layout("", TWINS), [["a+b"]]);
    assert_eq!(layout("", &format!("{TWINS}shared_name = 'own'")), [["a"], ["b"]]);
    assert_eq!(layout("a=m.onnx b=m.onnx", ""), [["a", "b"]]);
}

#[test]
fn a_section_that_no_model_uses_is_a_warning() {
    let warnings = load("", &LAYERED.replace("[batching.fast]", "[batching.fats]")).unwrap().warnings;
    assert!(
        matches!(&warnings[..], [only] if only.contains("line 10: no model has `shared_name = \"fats\"`"))
    );
}

#[test]
#[rustfmt::skip]
fn a_mistake_is_reported_with_its_place_and_a_remedy() {
    let other_file = TWINS.replacen("m.onnx", "n.onnx", 1);
    // In TensorFlow, the second limit would be silently ignored.
    let other_limit = format!("{TWINS}max_batch_size = 32").replacen("path", "max_batch_size = 4\npath", 1);
    let cases = [
        ("", "", "the command line: there is no model to serve"),
        ("a.onnx x/a.onnx", "", "a.onnx and x/a.onnx are both named `a`; rename one with NAME=x/a.onnx"),
        ("=a.onnx", "", "\"\" cannot name a model"),
        ("hf:bert", "", "`hf:bert` is not a hub model; write hf:owner/repo"),
        ("hf:a/b:../../x", "", "is not a hub model"),
        ("a.onnx --max-batch-size 0", "", "--max-batch-size: for model `a`, `max_batch_size` must be from 1"),
        ("a.onnx --max-batch-size -1", "", "--max-batch-size: `max_batch_size` must be a whole number"),
        ("a.onnx --batch-timeout-micros 2ms", "", "must be auto, or a whole number that is not negative, but got `2ms`"),
        ("a.onnx --grpc-port 8000", "", "--grpc-port: Jitney already listens on port 8000"),
        ("a.onnx", "[batching.default]\n[batching.Default]", "line 2: [batching.default] is already at FILE, line 1"),
        ("a.onnx --port 70000", "", "--port: `port` must be a whole number from 0 to 65535"),
        ("a.onnx --latency-goal 1s", "", "unexpected argument '--latency-goal'"),
        ("a.onnx --latency-target 100", "", "`latency_target` must be a time with its unit"),
        ("a.onnx --request-timeout -1s", "", "`request_timeout` must be a time with its unit"),
        ("a.onnx --request-timeout 0s", "", "--request-timeout: for model `a`, `request_timeout` must be above 0"),
        ("a.onnx --latency-target 9999years", "", "`latency_target` must be above 0 and at most two days"),
        ("a.onnx --latency-target 1ms --batch-timeout-micros 1000", "", "no batch could wait out `batch_timeout_micros`"),
        ("a.onnx JITNEY_NUM_BATCH_THREADS=0", "", "JITNEY_NUM_BATCH_THREADS: `num_batch_threads` must be"),
        ("a.onnx --port 1", "[server]\nport = 'x'", "FILE, line 2: `port` must be"),
        ("", "[server]\n\nport = ", "FILE, line 3: not valid TOML"),
        ("", "[server]\nport = 1\nPORT = 2", "FILE, line 3: `port` is already set at FILE, line 2"),
        ("", "[batching.x]\nmax_bacth_size = 1", "line 2: unknown setting `max_bacth_size`; did you mean `max_batch_size`?"),
        ("", "[batching.x]\nengine = 'fast'", "line 2: unknown setting `engine`; remove it"),
        ("", "[batching]\nmax_batch_size = 1", "line 2: `max_batch_size` belongs under [batching.default]"),
        ("", "port = 1", "line 1: `port` belongs under [server]"),
        ("", "[model.a]\npath = 'a'", "line 1: `model` is unknown here; the sections are"),
        ("", "[models.a]\nshared_name = 'x'", "line 1: [models.a] needs one `path`"),
        ("", "[models.a]\npath = 'a'\nnum_batch_threads = 2", "line 3: `num_batch_threads` belongs under [batching."),
        ("a.onnx --max-batch-size 8", "[batching.default]\nallowed_batch_sizes = [2, 16]", "line 2: for model `a`, `allowed_batch_sizes` has 16"),
        ("", &other_file, "line 6: models `a` and `b` share the `batching_queue` `q` but are different files"),
        ("", &other_limit, "line 8: models `a` and `b` share the `batching_queue` `q` but differ in `max_batch_size`"),
    ];
    for (line, toml, expected) in cases {
        let error = load(line, toml).unwrap_err();
        assert!(error.contains(expected), "{error}\n  should contain: {expected}");
    }
}

#[test]
fn the_manual_lists_exactly_the_settings_that_there_are() {
    let manual = include_str!("../../docs/settings.md");
    for setting in SETTINGS {
        assert!(manual.contains(&format!("| `{}` |", setting.name)), "{}", setting.name);
    }
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    for (name, _) in rows.filter(|(name, _)| name.chars().all(|c| c.is_ascii_lowercase() || c == '_')) {
        assert!(SETTINGS.iter().any(|setting| setting.name == name), "there is no setting {name}");
    }
}

#[test]
fn instance_groups_choose_devices_as_in_triton() {
    // The machine has two GPUs.
    let cases = [
        ("", "{ gpus: [0, 1] count: 2 }", "cuda:0,cuda:1", 4),
        ("", "{ gpus: [1, 2] count: 2 }", "cpu", 2),
        ("", "{ kind: KIND_GPU }, { kind: KIND_CPU count: 3 }", "cuda:0", 1),
        ("JITNEY_DEVICE=cuda:0", "{ count: 2 }", "cuda:0", 2),
        ("JITNEY_DEVICE=cuda:0", "{ kind: KIND_CPU }", "cpu", 1),
        ("JITNEY_DEVICE=cuda:0", "{ kind: KIND_GPU gpus: 1 }", "cuda:1", 1),
        ("JITNEY_DEVICE=cpu", "{ kind: KIND_GPU }", "cpu", 1),
        ("--device cuda:0", "{ kind: KIND_CPU }", "cuda:0", 1),
    ];
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("1")).unwrap();
    for (line, groups, devices, workers) in cases {
        fs::write(folder.path().join("config.pbtxt"), format!("instance_group [{groups}]")).unwrap();
        let pool = load(&format!("m={} {line}", folder.path().display()), "").unwrap().pools.remove(0);
        let found = (Device::list(&pool.devices), pool.num_batch_threads);
        assert_eq!(found, (devices.into(), Some(workers)), "{line} {groups}");
    }
}

#[test]
fn a_file_with_every_key_of_the_first_release_keeps_its_meaning() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let files = [("v1.toml", include_str!("v1.toml")), ("api.keys", "caller"), ("admin.keys", "admin")];
    files.iter().for_each(|(name, text)| fs::write(path(name), text).unwrap());
    (1..=3).for_each(|version| fs::create_dir_all(path(&format!("versions/{version}"))).unwrap());
    let command = Command::parse_from(["serve", "--config", path("v1.toml").to_str().unwrap()]);
    let config = Setup::read(&command.args, |_| None, || 2).unwrap().resolve().unwrap();

    let Config { server, pools, labels, broken, warnings, .. } = &config;
    assert!(broken.is_empty() && warnings.is_empty(), "{broken:?} {warnings:?}");
    let (limits, access, pool, model) = (&server.limits, &server.access, &pools[0], &pools[0].queues[0]);
    let (queue, text, versions) = (&model.settings, &model.text, &pools[1].queues);
    // Each row is some values, and how they print.
    let cases: [(&dyn std::fmt::Debug, &str); 15] = [
        (
            &(&server.host, server.port, server.grpc_port, server.metrics_port),
            r#"("0.0.0.0", 9000, Some(9001), Some(9002))"#,
        ),
        (
            &[server.offline, server.logs_json, server.strict_readiness, server.model_control],
            "[true, true, false, true]",
        ),
        (
            &(server.stall_timeout, server.shutdown_delay, server.shutdown_grace, server.poll_interval),
            "(120s, 5s, 6s, Some(250ms))",
        ),
        (
            &(limits.max_request_size, limits.max_texts, limits.memory_budget, limits.max_connections),
            "(16777216, 100, Some(2147483648), 500)",
        ),
        (&(limits.max_connection_age, limits.header_timeout, limits.body_timeout), "(Some(600s), 3s, 4s)"),
        (&[&access.api_keys[0].0, &access.admin_keys[0].0], r#"["caller", "admin"]"#),
        (
            &(&pool.shared_name, &pool.devices, pool.num_batch_threads, pool.intra_op_threads),
            r#"("gpus", [Cuda(0), Cuda(1)], Some(4), Some(3))"#,
        ),
        (
            &(&model.batching_queue, model.source.to_string()),
            r#"("texts", "hf:owner/repo@v1:onnx/model.onnx")"#,
        ),
        (
            &[model.merge_requests, model.pad_variable_length_inputs, model.few_shapes],
            "[Some(true), Some(true), Some(false)]",
        ),
        (
            &[&model.pad_values, &model.captured_inputs].map(|it| &it.as_ref().unwrap().values),
            r#"[{"input_ids": "1"}, {"bias": "[1,2]", "scale": "2.0"}]"#,
        ),
        (
            &[queue.max_batch_size, queue.max_enqueued_batches, queue.max_batch_tokens],
            "[Some(32), Some(7), Some(4096)]",
        ),
        (
            &[queue.batch_timeout, queue.request_timeout, queue.latency_target],
            "[Some(2ms), Some(9s), Some(50ms)]",
        ),
        (
            &(queue.enable_large_batch_splitting, &queue.allowed_batch_sizes, queue.batch_padding_policy),
            "(false, [8, 32], BatchDown)",
        ),
        (
            &(text.text_api, &text.text_output, text.pooling, text.max_length, text.truncate),
            r#"(false, Some("pooled"), Some(LastToken), Some(128), false)"#,
        ),
        (
            &(
                versions
                    .iter()
                    .map(|it| (it.version, it.settings.max_execution_batch_size))
                    .collect::<Vec<_>>(),
                &labels["versions"],
            ),
            r#"([(3, Some(16)), (2, Some(16))], {"canary": 3, "stable": 2})"#,
        ),
    ];
    for (found, expected) in cases {
        assert_eq!(format!("{found:?}"), expected);
    }
    let tls = access.tls.as_ref().unwrap();
    let paths = [&tls.certificate, &tls.key, &model.sample_inputs.as_ref().unwrap().path];
    assert_eq!(paths.map(Clone::clone), ["server.pem", "server.key", "samples.jsonl"].map(path));
}

#[test]
fn traffic_is_percentages_of_versions_that_serve() {
    let repository = tempfile::tempdir().unwrap();
    (1..=3).for_each(|version| fs::create_dir(repository.path().join(version.to_string())).unwrap());
    let cases = [
        ("{ stable = 95, canary = 5 }", "{2: 0.95, 3: 0.05}"),
        ("'stable=99.5, 3=0.5'", "{2: 0.995, 3: 0.005}"),
        ("{ stable = '75%', canary = '25 %' }", "{2: 0.75, 3: 0.25}"),
        ("{ stable = 100, canary = 0 }", "{2: 1.0}"),
        ("{ stable = 33.3, 2 = 33.3, 3 = 33.3 }", "{2: 0.66"),
        ("{ canary = 5 }", ", line 5: `traffic` has shares that add up to 5; make that 100"),
        ("{ stable = 0.95, canary = 0.05 }", "add up to 1;"),
        ("{}", "add up to 0;"),
        ("{ stable = 105, canary = -5 }", "must give `canary` a percentage from 0 to 100, but got -5"),
        ("{ stable = nan }", "but got NaN"),
        ("{ stabel = 100 }", r#"names `stabel`, which is no version; `version_labels` has ["canary", "#),
        ("{ 1 = 50, 2 = 50 }", "has a share for version 1, which does not serve"),
        ("{ stable = 99, next = 1 }", "has a share for version 4, which does not serve"),
        ("{ stable = 100, next = 0 }", "{2: 1.0}"),
    ];
    for (traffic, expected) in cases {
        let toml = format!(
            "[models.m]\npath = {:?}\nversion_policy = 'latest 2'\n\
             version_labels = {{ stable = 2, canary = 3, next = 4 }}\ntraffic = {traffic}",
            repository.path()
        );
        let Config { traffic, broken, warnings, .. } = load("", &toml).unwrap();
        assert!(
            warnings.concat().contains("the label `next` of model `m` stands for version 4"),
            "{warnings:?}"
        );
        let found = traffic.get("m").map_or_else(|| broken[0].error.to_string(), |it| format!("{it:?}"));
        assert!(found.contains(expected), "{found}");
    }
    let error = load("a.onnx --traffic 2=100", "").unwrap_err();
    assert!(error.contains("version 2, which does not serve"), "{error}");
}
