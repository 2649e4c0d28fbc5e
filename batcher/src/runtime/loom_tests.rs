//! Runs the real ticket and the real pool under loom, which tries the orders in which their threads can interleave.
//! A lost wake-up shows as a deadlock.

use std::{sync::Arc, time::Duration};

use super::handle::{Queue, ReplyFuture};
use super::pool::Pool;
use crate::types::sync::{Parker, now, spawn};
use crate::types::{Error, Layout, Request, Settings, TaskOutput, Tensor, Ticket};
use loom::future::block_on;

const NEVER: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_millis(1);

/// Explores every schedule in which threads are preempted at most this often.
fn model(preemptions: usize, test: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    // Loom's first thread has too small a stack.
    builder.check(move || spawn("test".into(), test).unwrap().join().unwrap());
}

fn column(values: &[i64]) -> Vec<Tensor> {
    vec![Tensor::new(&[values.len()], values.to_vec()).unwrap()]
}

fn echo(pool: &Pool, size: usize, wait: Duration, run: impl Fn(&[Tensor]) + Clone + Send + 'static) -> Queue {
    let settings = Settings { max_batch_size: Some(size), batch_timeout: Some(wait), ..Settings::default() };
    let echo = move |inputs: &[Tensor]| {
        run(inputs);
        Ok(inputs.to_vec())
    };
    pool.add_queue("echo").settings(settings).build(|_| Ok(echo.clone())).unwrap()
}

fn answer(reply: ReplyFuture) -> Vec<Tensor> {
    block_on(reply).unwrap().outputs
}

#[test]
fn two_pieces_and_an_expiry_give_one_answer() {
    model(2, || {
        let ticket = Arc::new(Ticket::new(now(), 2, Some(now()), None));
        let workers = [0, 1].map(|row| {
            let (ticket, outputs) = (ticket.clone(), column(&[row as i64]));
            let output = TaskOutput { outputs, batch_size: 1, duration: Duration::ZERO, finished: now() };
            spawn("worker".into(), move || ticket.deliver(row, 1, output, &Layout::default())).unwrap()
        });
        let expiring = ticket.clone();
        let timekeeper = spawn("timekeeper".into(), move || expiring.expire_if_due(now())).unwrap();

        match block_on(std::future::poll_fn(|cx| ticket.poll(cx.waker()))) {
            Ok(reply) => assert_eq!(reply.outputs, column(&[0, 1])),
            Err(error) => assert!(matches!(error, Error::Expired { .. })),
        }
        workers.into_iter().chain([timekeeper]).for_each(|thread| thread.join().unwrap());
        assert!(ticket.is_closed(), "the ticket took a second answer");
    });
}

#[test]
fn a_worker_wakes_for_a_full_batch_a_timeout_or_a_close() {
    for (size, timeout, closes) in [(1, NEVER, false), (2, SOON, false), (2, NEVER, true)] {
        model(2, move || {
            let pool = Pool::new("pool", 1).unwrap();
            let queue = echo(&pool, size, timeout, |_| ());
            let reply = queue.submit(column(&[1]));
            let _open_queue = Some(queue).filter(|_| !closes);
            assert_eq!(answer(reply), column(&[1]));
        });
    }
}

#[test]
fn a_worker_wakes_another_for_the_work_that_it_leaves() {
    // A pool's first batch also wakes the timekeeper, which can wake the second worker. A later batch does not.
    for (preemptions, earlier_batches) in [(1, 0), (0, 1)] {
        model(preemptions, move || {
            let (pool, started) = (Pool::new("pool", 2).unwrap(), Parker::default());
            // Row 1 cannot finish until row 2 is running.
            let queue = echo(&pool, 1, NEVER, move |inputs| match inputs[0].values::<i64>().unwrap()[0] {
                1 => started.park(),
                2 => started.unpark(),
                _ => (),
            });
            (0..earlier_batches).for_each(|_| drop(answer(queue.submit(column(&[0])))));
            assert_eq!(answer(queue.submit(column(&[1, 2]))), column(&[1, 2]));
        });
    }
}

#[test]
fn a_spare_wakes_for_a_queue_that_a_long_run_keeps_waiting() {
    model(1, || {
        let (pool, released) = (Pool::with_spare_workers("pool", 1, 1).unwrap(), Parker::default());
        let releasing = released.clone();
        // The long run cannot finish until the other queue's has started.
        let long = echo(&pool, 1, NEVER, move |_| released.park());
        let release = move |inputs: &[Tensor]| {
            releasing.unpark();
            Ok(inputs.to_vec())
        };
        let other = pool.add_queue("other").build(|_| Ok(release.clone())).unwrap();
        let replies = [long.submit(column(&[1])), other.submit(column(&[2]))];
        assert_eq!(replies.map(answer), [column(&[1]), column(&[2])]);
    });
}

#[test]
fn the_timekeeper_wakes_for_a_deadline() {
    model(2, || {
        let pool = Pool::new("pool", 1).unwrap();
        let queue = echo(&pool, 2, NEVER, |_| ());
        let reply = queue.submit(Request::new(column(&[1])).with_deadline(now() + SOON));
        assert!(matches!(block_on(reply), Err(Error::Expired { .. })));
    });
}
