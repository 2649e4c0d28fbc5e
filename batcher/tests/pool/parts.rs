//! Requests that come in parts of different lengths.

use std::time::Duration;

use jitney_batcher::{Error, Pool, Queue, Request, Tensor};

use crate::support::*;

/// A row of this many ones, whose output is summed.
fn summed(length: usize) -> Request {
    Request::new(vec![Tensor::new(&[1, length], vec![1i64; length]).unwrap()])
        .map_outputs(|outputs| Ok(vec![column([values(&outputs[0]).iter().sum()])]))
}

fn padding_queue(pool: &Pool, runs: &Runs) -> Queue {
    let settings = settings(2, Duration::ZERO, |it| {
        (it.pad_variable_length_inputs, it.max_enqueued_batches) = (true, Some(3));
    });
    let queue = pool.add_queue("q").settings(settings);
    runs.record(
        queue.variable_length_input(0, &[1], Tensor::scalar(9i64)).variable_length_output(0, &[1]),
        double,
    )
}

#[test]
fn parts_are_grouped_by_length_and_come_back_in_order() {
    let (pool, runs) = (Pool::new("p", 1).unwrap(), Runs::default());
    let queue = padding_queue(&pool, &runs);
    assert_eq!(answer(queue.submit_parts([2, 30, 3, 29].map(summed).into())), [4, 60, 6, 58]);
    assert_eq!(runs.shapes(), [[2, 30], [2, 3]]);
}

#[test]
fn parts_in_different_lanes_give_way_after_each_batch() {
    let (pool, runs) = (Pool::new("p", 1).unwrap(), Runs::default());
    let (queue, busy) = (padding_queue(&pool, &runs), occupy_a_worker(&pool));
    let list = queue.submit_parts(vec![summed(1).alone(1), summed(3), summed(2).unpadded(), summed(3)]);
    let single = queue.submit(summed(40));
    drop(busy);
    assert_eq!([list, single].map(answer), [vec![2, 6, 4, 6], vec![80]]);
    assert_eq!(runs.shapes(), [[2, 3], [1, 40], [1, 2], [1, 1]]);
}

#[test]
fn parts_are_admitted_together_or_not_at_all() {
    let (pool, runs) = (Pool::new("p", 1).unwrap(), Runs::default());
    let (queue, busy) = (padding_queue(&pool, &runs), occupy_a_worker(&pool));
    let submit = |count| queue.submit_parts(vec![summed(1); count]);
    assert!(matches!(wait(submit(0)), Err(Error::NoRows)));
    assert!(matches!(wait(submit(7)), Err(Error::TooLarge { rows: 7, limit: 6, .. })));

    let first = submit(4);
    assert!(matches!(wait(submit(3)), Err(Error::QueueFull { .. })));
    assert_eq!(queue.backlog().rows, 4);
    drop(first);
    assert_eq!(queue.backlog().rows, 0);
    let second = submit(6);
    drop(busy);
    assert_eq!(answer(second), [2; 6]);
}

#[test]
fn a_mapping_that_panics_fails_only_its_own_request() {
    let pool = Pool::new("p", 1).unwrap();
    let (queue, busy) = (padding_queue(&pool, &Runs::default()), occupy_a_worker(&pool));
    let (bad, good) = (queue.submit(summed(1).map_outputs(|_| panic!("oops"))), queue.submit(summed(1)));
    drop(busy);
    assert!(matches!(wait(bad), Err(Error::Panicked { .. })));
    assert_eq!(answer(good), [2]);
}
