//! What a device with little memory, and a cost for each new shape, needs of a queue.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use jitney_batcher::{Error, OutOfMemory, Pool, Settings, Tensor};

use crate::support::*;

/// Has room for 5 rows, and for none that holds 99.
fn cramped(inputs: &[Tensor]) -> Outputs {
    let rows = values(&inputs[0]);
    if rows.len() > 5 || rows.contains(&99) {
        Err(OutOfMemory("no room".into()).into())
    } else {
        double(inputs)
    }
}

fn sizes(runs: &Runs) -> Vec<usize> {
    std::mem::take(&mut *runs.0.lock().unwrap()).iter().map(Tensor::len).collect()
}

#[test]
fn running_out_of_memory_halves_the_batch_and_those_after_it() {
    let (pool, runs) = (Pool::new("p", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("q").settings(settings(16, Duration::ZERO, |_| ())), cramped);
    let doubled: Vec<_> = (0..16).map(|x| 2 * x).collect();
    assert_eq!(answer(queue.submit(vec![column(0..16)])), doubled);
    assert_eq!(sizes(&runs), [16, 8, 8, 4, 4, 4, 4]);
    assert_eq!(answer(queue.submit(vec![column(0..16)])), doubled);
    assert_eq!(sizes(&runs), [4, 4, 4, 4]);
}

#[test]
fn a_row_that_fits_in_no_batch_fails_alone_and_shrinks_nothing() {
    let (pool, runs) = (Pool::new("p", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("q").settings(settings(4, NEVER, |_| ())), cramped);
    let (bad, good) = (queue.submit(vec![column([99])]), queue.submit(vec![column(1..4)]));
    assert!(matches!(wait(bad), Err(Error::Function(error)) if error.is::<OutOfMemory>()));
    assert_eq!(answer(good), [2, 4, 6]);
    sizes(&runs);
    assert_eq!(answer(queue.submit(vec![column(0..4)])), [0, 2, 4, 6]);
    assert_eq!(sizes(&runs), [4]);
}

#[test]
fn with_few_shapes_no_request_brings_a_worker_a_new_one() {
    let (pool, seen) = (Pool::new("p", 2).unwrap(), Arc::new(Mutex::new(BTreeSet::new())));
    let recording = |worker| {
        let seen = seen.clone();
        Ok(move |inputs: &[Tensor]| {
            if inputs[0].shape()[1] > 100 {
                return Err("too long".into());
            }
            seen.lock().unwrap().insert((worker, inputs[0].shape().to_vec()));
            double(inputs)
        })
    };
    let row = |length: usize| vec![Tensor::new(&[1, length], vec![1i64; length]).unwrap()];
    let (mut settings, mut progress) = (Settings::default(), Vec::new());
    settings.pad_variable_length_inputs = true;
    let queue = (pool.add_queue("q").settings(settings).measure_with(row(8)).large_batches())
        .variable_length_input(0, &[1], Tensor::scalar(0i64))
        .variable_length_output(0, &[1])
        .few_shapes(|done, all| progress.push((done, all)))
        .build(recording)
        .unwrap();
    assert_eq!(queue.length_buckets().last(), Some(&96));
    assert!(progress.last().is_some_and(|&(done, all)| done == all && done + 1 == progress.len()));

    let warm = seen.lock().unwrap().clone();
    let replies: Vec<_> = (0..600).map(|n| (1 + n % 96, queue.submit(row(1 + n % 96)))).collect();
    replies.into_iter().for_each(|(length, reply)| assert_eq!(answer(reply), vec![2; length]));
    assert_eq!(*seen.lock().unwrap(), warm);
    assert_eq!(answer(queue.submit(row(100))), [2; 100], "past the last bucket, a row keeps its length");
}
