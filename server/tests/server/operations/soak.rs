//! Everything at once, for `SOAK_SECONDS`: verified load on every protocol, bad requests, hang-ups, slow senders,
//! overload, reloads, crashes, runaway runs and stuck loads.
//! `tools/run soak` runs it for 20 minutes on a release build.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::future::{join_all, join3, join4};
use tokio::{io::AsyncWriteExt, time::sleep};

use crate::support::{faults::*, *};

const ROUND: Duration = Duration::from_secs(2);
const PREDICT: &str = "/v1/models/m:predict";
/// Enough work for a queue to form, with every version giving the same answers.
const MODEL: &str = "
    input x FP32[N,W]
    const times INT64 [1,200]
    wide = Tile(x, times)
    bent = Sin(wide)
    most = ReduceMax(bent) axes=[1]
    y = Add(x, most)
    output y FP32[N,W]";

#[derive(Debug, Clone, Copy)]
struct Usage {
    resident_kib: usize,
    threads: usize,
    descriptors: usize,
    /// The fork server and the models' processes.
    parents: usize,
    runners: usize,
}

impl Usage {
    /// Runners come and go with the load, so only their number counts, and their sockets and buffers do not.
    fn of(server: &Server) -> Self {
        let parents = [server.children("jitney-forks"), server.children("jitney-model")].concat();
        let runners = server.children("jitney-runner").len();
        let lasting = || parents.iter().copied().chain([server.process_id()]);
        let descriptors =
            lasting().filter_map(|id| Some(std::fs::read_dir(format!("/proc/{id}/fd")).ok()?.count()));
        Self {
            resident_kib: lasting().map(resident_kib).sum(),
            threads: server.process_status("Threads"),
            descriptors: descriptors.sum::<usize>().saturating_sub(2 * runners),
            parents: parents.len(),
            runners,
        }
    }
}

fn resident_kib(process: u32) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test]
async fn nothing_is_wrong_lost_or_leaked() {
    let (seconds, mut random) = (setting("SOAK_SECONDS", 10), Rng::with_seed(setting("SOAK_SEED", 1)));
    let folder = Folder::with_models(&[
        ("repo/m/1/model", MODEL),
        ("repo/divide/1/model", DIVIDE),
        ("repo/long/1/model", LONG_OPERATOR),
        ("repo/fill/1/model", FILL),
    ]);
    let flags = "--max-batch-size 16 --max-enqueued-batches 8 --header-timeout 1s --body-timeout 1s --poll-interval 50ms";
    let server = folder.start(&format!("serve repo {flags} --model-memory 256MiB --load-timeout 3s")).await;

    let (started, version, mut usages, mut totals) = (Instant::now(), Cell::new(1), Vec::new(), [0; 2]);
    while usages.len() < 4 || started.elapsed().as_secs() < seconds {
        let loads = ["json", "binary", "grpc", "tfs"]
            .map(|protocol| verified_load(&server, protocol, random.fork(), &version));
        let (counts, ..) = join3(
            join_all(loads),
            join3(
                crashes(&server, random.fork()),
                runaways(&server, random.fork()),
                stuck_load(&server, usages.len()),
            ),
            join4(
                bad_requests(&server, random.fork()),
                hang_ups(&server, random.fork()),
                slow_senders(&server),
                reload(&server, &version, random.fork()),
            ),
        )
        .await;
        counts.iter().for_each(|[ok, refused]| totals = [totals[0] + ok, totals[1] + refused]);
        for gauge in ["requests_in_flight", "queued_rows", "request_memory_bytes"] {
            server.wait_for(gauge, 0.0).await;
        }
        usages.push(Usage::of(&server));
    }

    // The first quarter warms up. The least of a stretch shows a leak, where its peaks show only the load.
    let least = |stretch: &[Usage]| {
        let of = |count: fn(&Usage) -> usize| stretch.iter().map(count).min().unwrap();
        Usage {
            resident_kib: of(|it| it.resident_kib),
            threads: of(|it| it.threads),
            descriptors: of(|it| it.descriptors),
            parents: of(|it| it.parents),
            runners: of(|it| it.runners),
        }
    };
    let quarter = usages.len() / 4;
    let (early, late) = (least(&usages[quarter..2 * quarter]), least(&usages[3 * quarter..]));
    println!(
        "{} verified answers, {} refusals and {} versions in {:.0?}\nearly: {early:?}\nlate:  {late:?}",
        totals[0],
        totals[1],
        version.get(),
        started.elapsed()
    );
    assert!(totals[0] > 0 && totals[1] > 0, "there should be both answers and overload");
    // A short soak has too few rounds to find one with no load under way.
    let loads_under_way = if quarter < 8 { 3 } else { 0 };
    assert!(late.parents <= early.parents + loads_under_way);
    assert!(late.threads <= early.threads + 2 + 4 * loads_under_way);
    assert!(late.descriptors <= early.descriptors + 4 + 10 * loads_under_way);
    assert!(late.resident_kib <= early.resident_kib + ((16 + 8 * loads_under_way) << 10));
    assert_eq!(server.metric("requests_total model=m outcome=failed").await, 0.0);
    let crashes = server.metric("model_crashes_total model=divide").await;
    let stuck = server.metric("model_loads_total model=stuck outcome=failed").await;
    println!("{crashes} crashes, and {stuck} loads that were stuck");
    assert!(crashes > 0.0 && stuck > 0.0);

    // Once all is quiet, each of the four models has its process, and no more than a runner for each session.
    server.folder.remove("repo/stuck");
    let is_tidy = async || Some(Usage::of(&server)).is_some_and(|now| now.parents == 5 && now.runners <= 8);
    eventually(true, is_tidy).await;
}

/// Gives the numbers of answers and of refusals, since nothing else may happen to a request.
async fn verified_load(server: &Server, protocol: &str, mut random: Rng, version: &Cell<i64>) -> [u64; 2] {
    let (callers, rows, seed) =
        (random.choice([1, 8, 64]).unwrap(), random.choice([1, 4, 40]).unwrap(), random.u32(..));
    let shape = format!("--rows 1..{rows} --length 1..{} --seed {seed}", random.choice([4, 64]).unwrap());
    let load = format!(
        "--concurrency {callers} --duration {}ms --warmup 0 --verify --json {protocol}.json",
        ROUND.as_millis()
    );
    let mut loadtest = server
        .folder
        .jitney(&format!("loadtest {} --model m --protocol {protocol} {shape} {load}", server.url));
    let output = loadtest.output().await.unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "at version {}: {report}", version.get());
    let results = std::fs::read(server.folder.path(&format!("{protocol}.json"))).unwrap();
    let requests = &serde_json::from_slice::<serde_json::Value>(&results).unwrap()["runs"][0]["requests"];
    let [sent, ok, refused] = ["sent", "ok", "refused"].map(|key| requests[key].as_u64().unwrap());
    assert_eq!(sent, ok + refused, "{report}");
    [ok, refused]
}

async fn bad_requests(server: &Server, mut random: Rng) {
    for _ in 0..50 {
        let mut body = br#"{"instances": [[1, 2], [3, 4]]}"#.to_vec();
        let at = random.usize(..body.len());
        body[at] = random.u8(..);
        let reply = server.post(PREDICT, body).await;
        assert!([200, 400, 503].contains(&reply.status.as_u16()), "{reply:?}");
        sleep(ROUND / 100).await;
    }
}

async fn hang_ups(server: &Server, mut random: Rng) {
    let body = format!(r#"{{"instances": {:?}}}"#, vec![vec![1; 200]; 30]);
    let whole = head(PREDICT, body.len()) + &body;
    for _ in 0..50 {
        let length = if random.bool() { whole.len() } else { random.usize(..whole.len()) };
        let _socket = server.begin(&whole[..length]).await;
        sleep(Duration::from_millis(random.u64(..20))).await;
    }
}

/// One request in four crashes the model, and now and then one of the server's children is killed.
async fn crashes(server: &Server, mut random: Rng) {
    for _ in 0..4 {
        let pairs =
            [(random.i64(-999..999), 7), (i64::MIN, -1), (random.i64(0..99), -1), (12, random.i64(1..9))];
        let ask = |(a, b)| server.infer("divide", &format!("a INT64 [[{a}]]; b INT64 [[{b}]]"));
        for (reply, (a, b)) in join_all(pairs.map(ask)).await.iter().zip(pairs) {
            match a.checked_div(b) {
                _ if reply.status == 503 => {}
                Some(quotient) => assert_eq!(reply.output(), tensor(&format!("INT64 [[{quotient}]]"))),
                None => assert_eq!(reply.status, 500),
            }
        }
        sleep(ROUND / 20).await;
    }
    if let Some(runner) = random.choice(server.children("jitney-runner")) {
        signal_all("KILL", &[runner]).await;
    }
}

/// A run that would take hours loses its caller, and another asks for too much memory.
async fn runaways(server: &Server, mut random: Rng) {
    let patience = Duration::from_millis(random.u64(10..300));
    if let Ok(reply) = tokio::time::timeout(patience, server.infer("long", "side INT64 [2000]")).await {
        assert_eq!(reply.status, 503, "{reply:?}");
    }
    let count = random.choice([100_000_000u64, 4_000_000_000]).unwrap();
    let reply = server.infer("fill", &format!("n INT64 [{count}]")).await;
    assert!([413, 503].contains(&reply.status.as_u16()), "{reply:?}");
}

/// Every so often, a new version's probe never ends.
async fn stuck_load(server: &Server, round: usize) {
    if round.is_multiple_of(8) {
        server.folder.write(&format!("repo/stuck/{}/model.onnx", round + 1), onnx::compile(ENDLESS));
    } else if round % 8 == 6 {
        server.folder.remove(&format!("repo/stuck/{}", round - 5));
    }
}

async fn slow_senders(server: &Server) {
    let body = r#"{"instances": [[0]]}"#;
    let mut stalled = [server.begin("POST /v").await, server.begin(head(PREDICT, 99)).await];
    let mut trickling = server.begin(head(PREDICT, body.len())).await;
    for byte in body.bytes() {
        sleep(Duration::from_millis(20)).await;
        // An overloaded server may have refused it already.
        let _ = trickling.write_all(&[byte]).await;
    }
    let reply = read_some(&mut trickling).await;
    assert!(
        ["200", "408", "503"].iter().any(|status| reply.starts_with(&format!("HTTP/1.1 {status}"))),
        "{reply}"
    );
    join_all(stalled.iter_mut().map(read_some)).await;
}

async fn reload(server: &Server, version: &Cell<i64>, mut random: Rng) {
    sleep(ROUND.mul_f64(random.f64() / 2.0)).await;
    let (old, whole) = (version.replace(version.get() + 1), onnx::compile(MODEL));
    let path = format!("repo/m/{}/model.onnx", old + 1);
    server.folder.write(&path, &whole[..random.usize(..whole.len() / 2)]);
    sleep(Duration::from_millis(random.u64(..300))).await;
    server.folder.write(&path, whole);
    if random.u8(..10) == 0 {
        server.signal("HUP").await;
    }
    let versions = async || {
        Vec::from_iter(server.index().await.split(", ").filter(|it| it.starts_with("m/")).map(String::from))
    };
    eventually(vec![format!("m/{} READY", old + 1)], versions).await;
    server.folder.remove(&format!("repo/m/{old}"));
}
