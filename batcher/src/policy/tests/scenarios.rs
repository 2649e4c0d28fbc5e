//! TensorFlow's batching config as tables. `docs/batching.md` lists where Jitney differs on purpose.
//!
//! Calls read `ROWS@MS` or `ROWSxLENGTH@MS`. They are led by a queue (`X`, `Y`) or a lane (`a`, `b`) where there are
//! several, or by `!` if the caller has gone, and may end in a priority (`p1`) and a deadline (`d50`, in ms).
//! In results, `[2,5]>8@50` is a batch of two tasks, padded to 8 rows, that left at 50 ms.

use std::time::Duration;

use super::simulator::{Call, ONE_ROW, World, simulate};
use crate::cost::CostCurve;
use crate::policy::QueuePolicy;
use crate::types::{DEFAULT_LEVEL, Error, PaddingPolicy, Settings};

/// `L` is the batch size, `E` the execution size, `T` the timeout, `Q` the queue's length in batches, `A` the
/// allowed sizes and `W` the workers. As in TensorFlow, splitting is off and the timeout is 0 unless named.
fn world(description: &str) -> World {
    let batch_timeout = Some(Duration::ZERO);
    let mut settings = Settings { enable_large_batch_splitting: false, batch_timeout, ..Settings::default() };
    let (mut workers, mut run_time, mut closes_at) = (vec![Duration::ZERO], Duration::ZERO, None);
    let mut is_measured = false;
    for word in description.split_whitespace() {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let numbers: Vec<usize> = value.split(',').filter_map(|number| number.parse().ok()).collect();
        let times: Vec<_> = numbers.iter().map(|&millis| Duration::from_millis(millis as u64)).collect();
        match name {
            "L" => settings.max_batch_size = Some(numbers[0]),
            "E" => settings.max_execution_batch_size = Some(numbers[0]),
            "T" => settings.batch_timeout = Some(times[0]),
            "auto" => settings.batch_timeout = None,
            "tokens" => settings.max_batch_tokens = Some(numbers[0]),
            "Q" => settings.max_enqueued_batches = Some(numbers[0]),
            "A" => settings.allowed_batch_sizes = numbers,
            "split" => settings.enable_large_batch_splitting = true,
            "down" => settings.batch_padding_policy = PaddingPolicy::BatchDown,
            "alone" => settings.merge_requests = false,
            "request_timeout" => settings.request_timeout = Some(times[0]),
            "target" => settings.latency_target = Some(times[0]),
            "W" => workers = vec![Duration::ZERO; numbers[0]],
            "busy_until" => workers = times,
            "run" => run_time = times[0],
            "measured" => is_measured = true,
            "close" => closes_at = Some(times[0]),
            _ => panic!("unknown word {word}"),
        }
    }
    let cost = CostCurve::new(run_time.as_secs_f64(), 0.0, 0.0);
    let config = QueuePolicy::new(settings, is_measured.then(|| cost.clone()));
    World { closes_at, ..World::new(vec![(config, cost); 2], workers) }
}

fn call(text: &str) -> Call {
    let number =
        |text: &str| text.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse::<usize>().unwrap();
    let after = |mark| text.split_once(mark).map(|(_, rest)| number(rest));
    let millis = |millis| Duration::from_millis(millis as u64);
    Call {
        at: millis(after('@').unwrap()),
        rows: number(text.trim_start_matches(['X', 'Y', 'a', 'b', '!'])),
        length: after('x').unwrap_or(0),
        queue: text.starts_with('Y').into(),
        lane: text.starts_with('b').into(),
        level: after('p').map_or(DEFAULT_LEVEL, |level| level as u8),
        deadline: after('d').map(millis),
        hangs_up: text.contains('!').then_some(Duration::ZERO),
        ..ONE_ROW
    }
}

/// The refusals, by the call's position from 1, and then the batches.
fn outcome(description: &str, calls_text: &str) -> String {
    let history = simulate(&world(description), calls_text.split_whitespace().map(call));
    let refusals = history.requests.iter().zip(1..).filter_map(|(request, position)| {
        let cause = match request.refusal.as_ref()? {
            Error::QueueFull { .. } => "full",
            Error::TooLarge { .. } => "too_large",
            Error::WouldBeLate { .. } => "late",
            Error::Closed => "closed",
            other => panic!("{other}"),
        };
        Some(format!("#{position}:{cause}"))
    });
    let batches = history.batches.iter().map(|batch| {
        let queue = if calls_text.contains('Y') { ["X", "Y"][batch.queue] } else { "" };
        let tasks: Vec<_> = batch
            .tasks
            .iter()
            .map(|task| match history.requests[task.request].call.length {
                0 => task.range.len().to_string(),
                length => format!("{}x{length}", task.range.len()),
            })
            .collect();
        let padded =
            if batch.padding > 0 { format!(">{}", batch.rows + batch.padding) } else { String::new() };
        format!("{queue}[{}]{padded}@{}", tasks.join(","), batch.at.as_millis())
    });
    refusals.chain(batches).collect::<Vec<_>>().join(" ")
}

fn check(cases: &[(&str, &str, &str, &str)]) {
    for (name, description, calls, expected) in cases {
        assert_eq!(outcome(description, calls), *expected, "{name}");
    }
}

const EIGHT_ONES: &str = "1@0 1@0 1@0 1@0 1@0 1@0 1@0 1@0";

#[test]
#[rustfmt::skip]
fn batches_leave_when_full_or_due() {
    check(&[
        ("full batches leave at once",       "L=8 T=50",               "2@0 5@0 2@0 4@0 2@0", "[2,5]@0 [2,4,2]@0"),
        ("a split fills the batch",          "L=8 T=50 split",         "2@0 5@0 2@0 4@0 2@0", "[2,5,1]@0 [1,4,2]@50"),
        ("the oldest task sets the timer",   "L=8 T=50",               "1@0 1@40",            "[1,1]@50"),
        ("overflow starts a new wait",       "L=6 T=50",               "4@0 3@20",            "[4]@20 [3]@70"),
        ("so does a remainder",              "L=6 T=50 split",         "4@0 3@20",            "[4,2]@20 [1]@70"),
        ("a busy worker batches arrivals",   "L=8 T=0 run=30",         "1@0 1@10 2@20",       "[1]@0 [1,2]@30"),
        ("a due batch stays open",           "L=8 T=10 busy_until=99", "1@0 1@60",            "[1,1]@99"),
        ("closing ends the wait",            "L=9 T=3600000 close=10", "2@0 3@0 1@10",        "#3:closed [2,3]@10"),
        ("a small task does not jump ahead", "L=8 T=50",               "5@0 5@0 1@0",         "[5]@0 [5,1]@50"),
        ("a caller that left is not run",    "L=4 T=5",                "1@0 !2@0 3@0 !1@9",   "[1,3]@0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn queues_take_turns_and_do_not_block_each_other() {
    check(&[
        ("turns alternate", "L=6 T=5 run=100", "X6@0 X6@10 X6@10 Y1@20", "X[6]@0 Y[1]@100 X[6]@200 X[6]@300"),
        ("a full queue is not its neighbour's problem", "L=2 Q=1 T=0 busy_until=999,0 run=10",
            "X2@0 X2@1 X1@2 Y1@3 Y1@40", "#3:full X[2]@0 Y[1]@10 X[2]@20 Y[1]@40"),
    ]);
}

#[test]
#[rustfmt::skip]
fn capacity_counts_rows() {
    let seven_ones = &EIGHT_ONES[4..];
    check(&[
        ("a seventh row is refused", "L=3 Q=2 busy_until=9",       seven_ones,        "#7:full [1,1,1]@9 [1,1,1]@9"),
        ("also with splitting",      "L=3 Q=2 busy_until=9 split", seven_ones,        "#7:full [1,1,1]@9 [1,1,1]@9"),
        ("unused room is not lost",  "L=8 Q=2 busy_until=9",       "5@0 5@0 5@0 3@0", "#4:full [5]@9 [5]@9 [5]@9"),
        ("splitting adds no room",   "L=8 Q=2 busy_until=9 split", "5@0 5@0 5@0 3@0", "#4:full [5,3]@9 [2,5]@9"),
        ("larger than a batch",      "L=8",                        "9@0",             "#1:too_large"),
        ("unless it can be split",   "L=8 split",                  "9@0",             "[8]@0 [1]@0"),
        ("larger than the queue",    "L=64 A=4,8 Q=3 split",       "25@0 24@0",       "#1:too_large [8]@0 [8]@0 [8]@0"),
        ("no batches means one",     "L=7 Q=0 busy_until=9",       "6@0 1@0 1@0",     "#3:full [6,1]@9"),
        ("lanes share it",           "L=2 Q=1 busy_until=9",       "a1@0 b1@0 b1@0",  "#3:full [1]@9 [1]@9"),
        ("by default",               "L=4096 split busy_until=9",  "40961@0",         "#1:too_large"),
    ]);
    assert_eq!(QueuePolicy::new(Settings::default(), None).limits.capacity, 8192);
}

#[test]
#[rustfmt::skip]
fn a_task_is_split_into_the_room_that_is_left() {
    check(&[
        ("17 rows, room for 2",   "L=6 T=9 split",      "4@0 17@0", "[4,2]@0 [6]@0 [6]@0 [3]@9"),
        ("14 rows, room for 2",   "L=6 T=9 split",      "4@0 14@0", "[4,2]@0 [6]@0 [6]@0"),
        ("13 rows, no room",      "L=5 T=9 split",      "5@0 13@0", "[5]@0 [5]@0 [5]@0 [3]@9"),
        ("4 rows, room for 5",    "L=7 T=9 split",      "2@0 4@0",  "[2,4]@9"),
        ("at the execution size", "L=64 E=4 T=9 split", "9@0",      "[4]@0 [4]@0 [1]@9"),
    ]);
}

#[test]
#[rustfmt::skip]
fn batches_are_padded_to_an_allowed_size() {
    let five_ones = &EIGHT_ONES[12..];
    check(&[
        ("no sizes",                 "L=12 T=9",                     EIGHT_ONES,    "[1,1,1,1,1,1,1,1]@9"),
        ("pad up",                   "L=12 T=9 A=3,6,12",            EIGHT_ONES,    "[1,1,1,1,1,1,1,1]>12@9"),
        ("the last size limits",     "L=12 T=9 A=3,6 split",         EIGHT_ONES,    "[1,1,1,1,1,1]@0 [1,1]>3@9"),
        ("down runs a smaller size", "L=8 T=100 A=2,4,8 split down", five_ones,     "[1,1,1,1]@100 [1]>2@100"),
        ("down never splits",        "L=8 T=100 A=2,4,8 split down", "3@0 2@0",     "[3,2]>8@100"),
        ("leftovers keep their age", "L=8 T=100 A=2,4,8 split down", "4@0 1@30",    "[4]@100 [1]>2@130"),
        ("overflow always pads up",  "L=8 T=100 A=4,8 down",         "4@0 1@0 8@0", "[4,1]>8@0 [8]@0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn lanes_never_mix_and_the_oldest_goes_first() {
    check(&[
        ("each lane has its timer",  "L=8 T=50",              "a1@0 b2@10 a1@20", "[1,1]@50 [2]@60"),
        ("a full lane overtakes",    "L=4 T=50",              "a1@0 b4@10",       "[4]@10 [1]@50"),
        ("but not one that is due",  "L=4 T=5 busy_until=20", "a1@0 b4@10",       "[1]@20 [4]@20"),
        ("unmerged: whole, at once", "T=50 A=4,8 alone",      "1@0 1@0 99@0",     "[1]@0 [1]@0 [99]@0"),
        ("unmerged: above capacity", "Q=1 alone",             "99@0 1@0",         "#2:full [99]@0"),
        ("unmerged: a set limit",    "L=8 split alone",       "9@0 8@0",          "#1:too_large [8]@0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn lengths_are_grouped_around_the_oldest_task() {
    check(&[
        ("a little padding pays",      "L=8",                 "1x18@0 1x3@0",                "[1x18,1x3]@0"),
        ("a lot does not",             "L=8",                 "1x9@0 1x99@0 1x10@0 1x97@0",  "[1x9,1x10]@0 [1x99,1x97]@0"),
        ("nearest first, then oldest", "L=3",                 "1x20@0 1x25@0 1x19@0 1x20@0", "[1x20,1x20,1x19]@0 [1x25]@0"),
        ("an odd one keeps its place", "L=2 run=10",          "1x5@0 1x99@1 1x5@2 1x5@3",    "[1x5]@0 [1x99]@10 [1x5,1x5]@20"),
        ("a longer row runs alone",    "L=8 T=9 tokens=1000", "1x1500@0 1x10@1",             "[1x1500]@0 [1x10]@10"),
        ("tokens fill a batch",        "L=8 T=9 tokens=99",   "1x40@0 1x40@1 1x40@2",        "[1x40,1x40]@1 [1x40]@11"),
        ("padding counts as tokens",   "L=8 tokens=60",       "1x20@0 1x20@0 1x21@0",        "[1x20,1x20]@0 [1x21]@0"),
        ("they split a task",          "L=8 tokens=99 split", "5x40@0",                      "[2x40]@0 [2x40]@0 [1x40]@0"),
        ("or it runs whole",           "L=8 tokens=99",       "5x40@0",                      "[5x40]@0"),
        ("a filler keeps its place",   "L=2 split",           "1x9@0 1x99@0 2x8@0",          "[1x9,1x8]@0 [1x99]@0 [1x8]@0"),
        ("the oldest has gone",        "L=8",                 "!1x99@0 1x9@0 1x8@0",         "[1x9,1x8]@0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_urgent_go_first_and_a_large_request_gives_way() {
    check(&[
        ("by priority, then arrival",   "L=4 run=10",       "4@0p9 3@0 4@0p1 2@0",            "[4]@0 [3]@10 [2]@20 [4]@30"),
        ("across lanes",                "L=4 run=10",       "a1@0 b2@0p1",                    "[2]@0 [1]@10"),
        ("others fill spare room",      "L=4 split",        "3@0p9 2@0p1",                    "[2,2]@0 [1]@0"),
        ("but only spare room",         "L=2",              "1x20@0p9 1x20@0p1 1x21@0p1",     "[1x20,1x21]@0 [1x20]@0"),
        ("the oldest sets the timer",   "L=4 T=50",         "1@0p9 2@40p1",                   "[2,1]@50"),
        ("promoted after seven skips",  "L=2 split",        "1@0p9 16@0p1",                   "[2]@0 [2]@0 [2]@0 [2]@0 [2]@0 [2]@0 [2]@0 [1,1]@0 [1]@0"),
        ("a hang-up lends no priority", "L=4 run=10",       "a!1@0p1 a1@0p9 b2@0",            "[2]@0 [1]@10"),
        ("a remainder goes behind",     "L=4 run=10 split", "9@0 2@0",                        "[4]@0 [2,2]@10 [3]@20"),
        ("only after a whole batch",    "L=4 run=10 split", "1@0 5@0 1@0",                    "[1,3]@0 [2,1]@10"),
        ("not behind the less urgent",  "L=4 run=10 split", "9@0 2@0p9",                      "[4]@0 [4]@10 [1,2]@20"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_would_be_late_is_refused_and_what_has_expired_never_runs() {
    check(&[
        ("just in time",                "L=4 busy_until=49",                       "1@0d50",            "[1]@49"),
        ("just too late",               "L=4 busy_until=50",                       "1@0d50 2@0",        "[2]@50"),
        ("expiry frees room",           "L=2 Q=1 busy_until=50",                   "2@0d10 1@9 1@11",   "#2:full [1]@50"),
        ("so does hanging up",          "L=2 Q=1 busy_until=50",                   "!2@0 1@1",          "[1]@50"),
        ("a deadline that is too near", "L=4 run=100 measured",                   "1@0 1@10d180 2@10d200", "#2:late [1]@0 [2]@100"),
        ("a free worker always tries",  "L=4 run=100 measured",                    "1@0d1",             "[1]@0"),
        ("the urgent see less ahead",   "L=1 run=100 measured",                    "1@0 1@1 1@2d250 1@2p1d250", "#3:late [1]@0 [1]@100 [1]@200"),
        ("a piece is progress",         "L=1 run=10 split request_timeout=15",     "3@0",               "[1]@0 [1]@10 [1]@20"),
        ("but not for a deadline",      "L=1 run=10 split",                        "3@0d15",            "[1]@0 [1]@10"),
    ]);
}

#[test]
fn absurd_sizes_overflow_nothing() {
    let most = usize::MAX;
    let calls = format!("{most}x{most}@0 1x{most}@0 1@20 {most}@21d5");
    let expected = format!("#2:full #4:late [{most}x{most}]@0 [1]@20");
    assert_eq!(outcome("alone run=10 measured", &calls), expected);

    let calls = format!("4x1@0 4x{}@0 4x{}@0 4x{most}@0", most / 64, most / 32);
    assert_eq!(outcome(&format!("L=16 tokens={most}"), &calls).matches('x').count(), 4);
}

#[test]
fn each_batch_says_why_it_left() {
    let calls = ["4@0", "1@0", "1@60"].map(call);
    let reasons = |description| -> Vec<_> {
        let history = simulate(&world(description), calls);
        history.batches.iter().map(|batch| batch.reason.name()).collect()
    };
    assert_eq!(reasons("L=4 T=50 close=70"), ["full", "timeout", "shutdown"]);
    assert_eq!(reasons("L=4 T=50 alone"), ["alone"; 3]);
    assert_eq!(reasons("L=4 auto"), ["full", "no_gain_from_waiting", "no_gain_from_waiting"]);
}

#[test]
fn contradictory_settings_name_the_one_to_change() {
    let cases = [
        ("no room in the queue", "L=7 Q=0 split", Some("max_enqueued_batches")),
        ("not increasing", "L=8 A=4,4,8", Some("allowed_batch_sizes")),
        ("ends below the batch size", "L=8 A=2,6", Some("allowed_batch_sizes")),
        ("which splitting permits", "L=8 A=2,6 split", None),
        ("ends above the batch size", "L=8 A=2,16 split", Some("allowed_batch_sizes")),
        ("sizes alone imply the batch size", "A=8,64", None),
        ("no rows", "L=0", Some("max_batch_size")),
        ("an allowed size of none", "L=8 A=0,8", Some("allowed_batch_sizes")),
        ("execution above the batch size", "L=8 E=9 split", Some("max_execution_batch_size")),
        ("execution size without splitting", "L=8 E=4", Some("max_execution_batch_size")),
        ("padding past the execution size", "L=8 E=6 A=4,8 split", Some("max_execution_batch_size")),
        ("a timeout of years", "T=99999999999", Some("batch_timeout_micros")),
        ("no time at all", "request_timeout=0", Some("request_timeout")),
        ("a target that the timeout uses up", "T=50 target=50", Some("latency_target")),
    ];
    for (name, description, expected) in cases {
        assert_eq!(
            world(description).queues[0].0.settings.validate().err().map(|error| error.setting),
            expected,
            "{name}"
        );
    }
}
