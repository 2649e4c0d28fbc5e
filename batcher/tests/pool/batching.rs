//! What goes into a batch and what comes back.

use std::{
    sync::{Arc, Barrier, mpsc},
    time::Duration,
};

use jitney_batcher::{BatchReport, Error, Observer, PaddingPolicy, Pool, Request, SetupError, Tensor};
use proptest::{collection, prelude::*, test_runner::RngSeed};
use tower::ServiceExt;

use crate::support::*;

fn dislikes_three(inputs: &[Tensor]) -> Outputs {
    if values(&inputs[0]).contains(&3) { Err("three".into()) } else { double(inputs) }
}

/// Adds the second input, which is captured, to the first.
fn add(inputs: &[Tensor]) -> Outputs {
    Ok(vec![column(values(&inputs[0]).iter().map(|x| x + values(&inputs[1])[0]))])
}

#[test]
fn requests_that_arrive_during_a_run_share_the_next_in_order() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("queue"), double);
    let busy = occupy_a_worker(&pool);
    let replies = [1, 2, 3, 4].map(|x| queue.submit(vec![column([x])]));
    assert_eq!(queue.backlog().rows, 4);
    drop(busy);
    assert_eq!(replies.map(answer), [[2], [4], [6], [8]]);
    assert_eq!(runs.values(), [[1, 2, 3, 4]]);
}

#[test]
fn a_stuck_worker_does_not_stop_another_queue() {
    let pool = Pool::new("pool", 2).unwrap();
    let _busy = occupy_a_worker(&pool);
    let queue = pool.add_queue("other").build(|_| Ok(double)).unwrap();
    assert_eq!(values(&wait(queue.oneshot(Request::new(vec![column([4])]))).unwrap().outputs[0]), [8]);
}

#[test]
fn workers_run_pieces_of_one_request_at_the_same_time() {
    let (pool, all_running) = (Pool::new("pool", 3).unwrap(), Arc::new(Barrier::new(3)));
    let meet = move |inputs: &[Tensor]| {
        all_running.wait();
        double(inputs)
    };
    let queue = pool.add_queue("queue").settings(settings(1, NEVER, |_| ()));
    let queue = queue.build(|_| Ok(meet.clone())).unwrap();
    assert_eq!(answer(queue.submit(vec![column([1, 2, 3])])), [2, 4, 6]);
}

#[test]
fn a_short_timeout_fires_while_a_worker_sleeps_on_a_long_one() {
    let pool = Pool::new("pool", 1).unwrap();
    let [patient, hasty] =
        [("patient", NEVER), ("hasty", Duration::from_millis(5))].map(|(name, timeout)| {
            pool.add_queue(name).settings(settings(8, timeout, |_| ())).build(|_| Ok(double)).unwrap()
        });
    let _waiting = patient.submit(vec![column([1])]);
    for _ in 0..3 {
        let reply = wait(hasty.submit(vec![column([1])])).unwrap();
        assert!(reply.queue_time >= Duration::from_millis(5));
    }
    assert_eq!(patient.backlog().rows, 1);
}

#[test]
fn dropping_a_queue_or_its_pool_runs_what_waits() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let [first, second] = ["first", "second"]
        .map(|name| runs.record(pool.add_queue(name).settings(settings(9, NEVER, |_| ())), double));

    let replies = [first.submit(vec![column([1, 2])]), first.submit(vec![column([3, 4, 5])])];
    drop(first);
    assert_eq!(replies.map(answer), [vec![2, 4], vec![6, 8, 10]]);

    let reply = second.submit(vec![column([6])]);
    drop(pool);
    assert_eq!(runs.values(), [vec![1, 2, 3, 4, 5], vec![6]]);
    assert_eq!(answer(reply), [12]);
    assert!(matches!(wait(second.submit(vec![column([7])])), Err(Error::Closed)));
}

#[test]
fn batches_are_split_and_padded_with_their_first_row() {
    type Rows = &'static [&'static [i64]];
    let cases: [(usize, &[usize], Rows, Rows); 2] = [
        (
            9,
            &[1, 3],
            &[&[1, 2, 3, 4, 5, 6, 7], &[8], &[9, 10, 11, 12]],
            &[&[1, 2, 3], &[8, 9, 10], &[11, 12, 4], &[5, 6, 7]],
        ),
        (5, &[5], &[&[1, 2], &[3]], &[&[1, 2, 3, 1, 1]]),
    ];
    for (size, allowed, requests, expected_runs) in cases {
        let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
        let busy = occupy_a_worker(&pool);
        let settings = settings(size, NEVER, |settings| settings.allowed_batch_sizes = allowed.to_vec());
        let queue = runs.record(pool.add_queue("queue").settings(settings), double);
        let replies: Vec<_> = requests.iter().map(|rows| queue.submit(vec![column(rows.to_vec())])).collect();
        pool.close();
        drop(busy);
        for (reply, rows) in replies.into_iter().zip(requests) {
            assert_eq!(answer(reply), rows.iter().map(|x| 2 * x).collect::<Vec<_>>());
        }
        assert_eq!(runs.values(), expected_runs);
    }
}

#[test]
fn no_rows_are_answered_at_once_without_a_run() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let _busy = occupy_a_worker(&pool);
    let empty = Tensor::new::<i64>(&[0, 3], vec![]).unwrap();
    let declared = runs.record(pool.add_queue("declared").empty_outputs(<[Tensor]>::to_vec), double);
    assert_eq!(wait(declared.submit(vec![empty.clone()])).unwrap().outputs[0].shape(), [0, 3]);
    let undeclared = runs.record(pool.add_queue("undeclared"), double);
    assert!(matches!(wait(undeclared.submit(vec![empty])), Err(Error::NoRows)));
    assert!(runs.values().is_empty());
}

#[test]
fn different_scalars_never_share_a_batch_and_ragged_requests_fail_alone() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("queue").settings(settings(8, NEVER, |_| ())), add);
    let replies =
        [(1, 10i64), (2, 20), (3, 10)].map(|(x, c)| queue.submit(vec![column([x]), Tensor::scalar(c)]));
    let ragged = wait(queue.submit(vec![column([1, 2]), column([1, 2, 3])]));
    assert!(matches!(ragged, Err(Error::RowsDisagree { inputs: [0, 1], rows: [2, 3] })));
    pool.close();
    assert_eq!(replies.map(answer), [[11], [22], [13]]);
    assert_eq!(runs.values(), [vec![1, 3], vec![2]]);
}

/// Every run is padded to 4 rows.
#[test]
fn a_bad_run_fails_only_its_culprit_and_the_worker_lives() {
    fn scripted(inputs: &[Tensor]) -> Outputs {
        match values(&inputs[0])[0] {
            -1 => Ok(vec![inputs[0].clone(), column([1, 2, 3])]),
            -2 => Ok(vec![Tensor::scalar(1i64)]),
            -3 => Err("no such index".into()),
            -4 => panic!("scripted panic"),
            _ => double(inputs),
        }
    }
    let pool = Pool::new("pool", 1).unwrap();
    let settings = settings(4, Duration::ZERO, |settings| settings.allowed_batch_sizes = vec![4]);
    let queue = pool.add_queue("queue").settings(settings).build(|_| Ok(scripted)).unwrap();
    let cases = [
        (-1, "output 1 has shape [3], so it cannot be cut into the batch's 4 rows"),
        (-2, "output 0 has shape [], so it cannot be cut into the batch's 4 rows"),
        (-3, "no such index"),
        (-4, "the batch function panicked: scripted panic"),
    ];
    for (trigger, expected) in cases {
        let busy = occupy_a_worker(&pool);
        let replies = [queue.submit(vec![column([trigger])]), queue.submit(vec![column([1, 2])])];
        drop(busy);
        let [culprit, bystander] = replies;
        assert_eq!(wait(culprit).unwrap_err().to_string(), expected);
        assert_eq!(answer(bystander), [2, 4]);
    }
}

#[test]
fn a_failed_batch_is_halved_until_the_culprits_stand_alone() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("queue").settings(settings(8, NEVER, |_| ())), dislikes_three);
    let replies = [1, 2, 3, 4, 5, 6, 7, 8].map(|x| queue.submit(vec![column([x])]));
    let sizes =
        replies.map(|reply| wait(reply).ok().map(|reply| (values(&reply.outputs[0])[0], reply.batch_size)));
    assert_eq!(sizes[..5], [Some((2, 2)), Some((4, 2)), None, Some((8, 1)), Some((10, 4))]);
    let expected: [&[i64]; 7] =
        [&[1, 2, 3, 4, 5, 6, 7, 8], &[1, 2, 3, 4], &[5, 6, 7, 8], &[1, 2], &[3, 4], &[3], &[4]];
    assert_eq!(runs.values(), expected);
}

/// The budget itself is tested on a virtual clock. A sleep is never short, so this cannot fail by chance.
#[test]
fn once_retries_have_had_their_share_a_failed_batch_is_refused() {
    fn slow_to_fail_alone(inputs: &[Tensor]) -> Outputs {
        if values(&inputs[0]) == [3] {
            std::thread::sleep(Duration::from_secs(3));
        }
        dislikes_three(inputs)
    }
    let pool = Pool::new("pool", 1).unwrap();
    let queue = pool
        .add_queue("queue")
        .settings(settings(2, NEVER, |_| ()))
        .build(|_| Ok(slow_to_fail_alone))
        .unwrap();
    let replies = [3, 1, 3, 2, 4, 5].map(|x| queue.submit(vec![column([x])])).map(wait);
    assert!(matches!(replies[..2], [Err(Error::Function(_)), Ok(_)]), "one batch is exempt from the budget");
    assert!(matches!(replies[2..], [Err(Error::TooManyRetries), Err(Error::TooManyRetries), Ok(_), Ok(_)]));
}

#[test]
fn lengths_are_padded_and_trimmed_and_a_whole_output_goes_to_all() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let settings = settings(3, NEVER, |settings| settings.pad_variable_length_inputs = true);
    let queue =
        pool.add_queue("queue").settings(settings).variable_length_input(0, &[1], Tensor::scalar(-1i64));
    let with_constant = |inputs: &[Tensor]| Ok([double(inputs)?, vec![column([7, 7])]].concat());
    let queue = runs.record(queue.variable_length_output(0, &[1]).whole_output(1), with_constant);

    let rows = |rows: usize, values: &[i64]| {
        vec![Tensor::new(&[rows, values.len() / rows], values.to_vec()).unwrap()]
    };
    let inputs = [rows(1, &[1, 2, 3]), rows(1, &[9]), rows(3, &[4, 5, 6, 7, 8, 9])];
    let requests = [
        Request::new(inputs[0].clone()),
        Request::new(inputs[1].clone()).unpadded(),
        inputs[2].clone().into(),
    ];
    let replies = requests.map(|request| queue.submit(request));
    pool.close();
    for (reply, inputs) in replies.into_iter().zip(inputs) {
        assert_eq!(wait(reply).unwrap().outputs, with_constant(&inputs).unwrap());
    }
    assert_eq!(runs.values(), [vec![1, 2, 3, 4, 5, -1, 6, 7, -1], vec![9], vec![8, 9]]);
}

#[test]
fn one_failed_piece_fails_its_request_and_the_rest_is_not_run() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("queue").settings(settings(2, NEVER, |_| ())), dislikes_three);
    let failure = wait(queue.submit(vec![column(1..=6)])).unwrap_err();
    assert!(matches!(&failure, Error::Function(error) if error.to_string() == "three"));
    drop(pool);
    assert_eq!(runs.values(), [[1, 2], [3, 4]]);
}

#[test]
fn pieces_with_unlike_outputs_are_an_error() {
    let widening = |inputs: &[Tensor]| -> Outputs {
        let width = values(&inputs[0])[0] as usize;
        Ok(vec![Tensor::new(&[1, width], vec![0u8; width])?])
    };
    let pool = Pool::new("pool", 1).unwrap();
    let queue = pool.add_queue("queue").settings(settings(1, NEVER, |_| ())).build(|_| Ok(widening)).unwrap();
    assert!(matches!(wait(queue.submit(vec![column([1, 2])])), Err(Error::PiecesDiffer { .. })));
}

#[test]
fn captured_inputs_are_passed_whole_and_a_request_may_bring_its_own() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = pool.add_queue("queue").settings(settings(8, NEVER, |_| ()));
    let queue = runs.record(queue.captured_inputs(vec![column([10, 0, 0])]), add);
    let own = Request::new(vec![column([6])]).with_captured(vec![column([100])]);
    let replies = [queue.submit(vec![column([5])]), queue.submit(own), queue.submit(vec![column([7])])];
    pool.close();
    assert_eq!(replies.map(answer), [[15], [106], [17]]);
    assert_eq!(runs.values(), [vec![5, 7], vec![6]]);
}

#[test]
fn a_queue_is_shared_by_name_and_cannot_be_redefined() {
    let pool = Pool::new("pool", 1).unwrap();
    let define = |size| pool.add_queue("queue").settings(settings(size, NEVER, |_| ())).build(|_| Ok(double));
    let first = define(2).unwrap();
    assert!(matches!(define(32), Err(SetupError::QueueExists { .. })));

    let replies = [first, pool.queue("queue").unwrap()].map(|queue| queue.submit(vec![column([1])]));
    assert_eq!(replies.map(|reply| wait(reply).unwrap().batch_size), [2, 2]);
    assert!(define(32).is_ok(), "the name is free once its handles are gone");
}

#[test]
fn a_full_queue_refuses_at_once_and_a_caller_that_left_is_not_run() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let settings = settings(2, Duration::ZERO, |settings| settings.max_enqueued_batches = Some(1));
    let queue = runs.record(pool.add_queue("queue").settings(settings), double);
    let busy = occupy_a_worker(&pool);
    let [leaves, stays, refused] = [1, 2, 3].map(|x| queue.submit(vec![column([x])]));
    assert!(matches!(wait(refused), Err(Error::QueueFull { capacity: 2 })));
    drop((leaves, busy));
    assert_eq!(answer(stays), [4]);
    assert_eq!(runs.values(), [[2]]);
}

#[test]
fn the_observer_gets_each_report_before_callers_get_their_answers() {
    struct Reports(mpsc::Sender<(usize, usize, usize, &'static str)>);
    impl Observer for Reports {
        fn batch_finished(&self, report: &BatchReport) {
            self.0
                .send((report.rows, report.padding_rows, report.split_requests, report.reason.name()))
                .unwrap();
        }
    }
    let (pool, (sender, reports)) = (Pool::new("pool", 1).unwrap(), mpsc::channel());
    let settings = settings(4, Duration::ZERO, |settings| settings.allowed_batch_sizes = vec![2, 4]);
    let queue = pool.add_queue("queue").settings(settings).observer(Reports(sender));
    let reply = wait(queue.build(|_| Ok(double)).unwrap().submit(vec![column(0..9)])).unwrap();
    assert_eq!(reply.batch_size, 4);
    assert_eq!(
        reports.try_iter().collect::<Vec<_>>(),
        [(4, 0, 1, "full"), (4, 0, 0, "full"), (1, 1, 0, "timeout")]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    /// Each inner list is one thread's requests, as (rows, width).
    #[test]
    fn every_caller_gets_its_own_rows_in_order(
        (workers, size, timeout_micros) in (1..4usize, 1..10usize, prop_oneof![Just(0), 0..500u64]),
        (splitting, padded, down) in any::<(bool, bool, bool)>(),
        callers in collection::vec(collection::vec((1..25usize, 1..4usize), 1..10), 1..5),
    ) {
        let (pool, runs) = (Pool::new("pool", workers).unwrap(), Runs::default());
        let settings = settings(size, Duration::from_micros(timeout_micros), |settings| {
            settings.enable_large_batch_splitting = splitting;
            settings.allowed_batch_sizes = (1..=size).filter(|n| padded && (n % 3 == 0 || *n == size)).collect();
            settings.batch_padding_policy = if down { PaddingPolicy::BatchDown } else { PaddingPolicy::PadUp };
        });
        let queue = runs.record(pool.add_queue("queue").settings(settings), double);

        let call = |id: usize, rows: usize, width: usize| {
            let input = Tensor::new(&[rows, width], (0..rows * width).map(|at| (id * 100 + at) as i64).collect());
            let inputs = vec![input.unwrap()];
            (double(&inputs).unwrap(), queue.submit(inputs))
        };
        std::thread::scope(|scope| {
            for (caller, requests) in callers.iter().enumerate() {
                scope.spawn(move || {
                    let calls = (10 * caller..).zip(requests).map(|(id, &(rows, width))| call(id, rows, width));
                    for (expected, reply) in calls.collect::<Vec<_>>() {
                        let admitted = splitting || expected[0].shape()[0] <= size;
                        assert_eq!(wait(reply).ok().map(|reply| reply.outputs), admitted.then_some(expected));
                    }
                });
            }
        });
        prop_assert!(runs.0.lock().unwrap().iter().all(|run| run.shape()[0] <= size));
    }
}
