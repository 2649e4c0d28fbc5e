//! Deadlines, priorities, admission and measuring, through the driver's threads.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use jitney_batcher::{BatchFunction, Error, Interrupter, Pool, Request, Tensor, TimeLimit};

use crate::support::*;

const SOON: Duration = Duration::from_millis(20);

fn row(value: i64) -> Request {
    Request::new(vec![column([value])])
}

#[test]
fn a_caller_is_answered_when_its_time_is_up_while_every_worker_is_busy() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let impatient = settings(8, Duration::ZERO, |settings| settings.request_timeout = Some(SOON));
    let impatient = runs.record(pool.add_queue("impatient").settings(impatient), double);
    let patient = runs.record(pool.add_queue("patient"), double);
    let busy = occupy_a_worker(&pool);

    // The later deadline comes first, so the timekeeper has to bring its alarm forward.
    let in_time = patient.submit(row(1).with_deadline(Instant::now() + NEVER));
    let late = wait(patient.submit(row(2).with_deadline(Instant::now() + SOON)));
    assert!(matches!(late, Err(Error::Expired { limit: TimeLimit::Deadline, .. })), "{late:?}");
    let stalled = wait(impatient.submit(row(3)));
    assert!(
        matches!(stalled, Err(Error::Expired { limit: TimeLimit::RequestTimeout, waited }) if waited >= SOON)
    );

    drop(busy);
    assert_eq!(answer(in_time), [2]);
    drop(pool);
    assert_eq!(runs.values(), [[1]]);
}

#[test]
fn a_deadline_holds_while_its_own_batch_runs() {
    let pool = Pool::new("pool", 1).unwrap();
    let (queue, release) = blocked_queue(&pool, || ());
    let late = wait(queue.submit(row(1).with_deadline(Instant::now() + SOON)));
    drop(release);
    assert!(matches!(late, Err(Error::Expired { .. })), "{late:?}");
    assert_eq!(answer(queue.submit(row(2))), [4]);
}

#[test]
fn a_run_is_interrupted_only_once_its_last_caller_has_gone() {
    struct Endless(mpsc::Sender<()>, mpsc::Receiver<()>);
    impl BatchFunction for Endless {
        fn run(&mut self, _: &[Tensor]) -> Outputs {
            self.1.recv_timeout(Duration::from_secs(60))?;
            Err("interrupted".into())
        }

        fn interrupter(&self) -> Option<Interrupter> {
            let sender = self.0.clone();
            Some(Box::new(move || sender.send(()).unwrap()))
        }
    }
    let pool = Pool::new("pool", 1).unwrap();
    let endless = |_| Ok(mpsc::channel()).map(|(sender, receiver)| Endless(sender, receiver));
    let queue = pool.add_queue("endless").settings(settings(2, NEVER, |_| ())).build(endless).unwrap();
    let other = pool.add_queue("other").build(|_| Ok(double)).unwrap();
    let stays = queue.submit(row(1));
    let expires = wait(queue.submit(row(2).with_deadline(Instant::now() + 10 * SOON)));
    assert!(matches!(expires, Err(Error::Expired { .. })));
    let behind = wait(other.submit(row(3).with_deadline(Instant::now() + 10 * SOON)));
    assert!(behind.is_err() && pool.stuck_for().is_none(), "one caller still waits for the run");

    drop(stays);
    let started = Instant::now();
    assert_eq!(answer(other.submit(row(4))), [8]);
    assert!(started.elapsed() < Duration::from_secs(30), "the run ended by itself");
}

#[test]
fn urgent_requests_go_first_and_others_fill_the_room_that_is_left() {
    let (pool, runs) = (Pool::new("pool", 1).unwrap(), Runs::default());
    let queue = runs.record(pool.add_queue("queue").settings(settings(3, NEVER, |_| ())), double);
    let busy = occupy_a_worker(&pool);
    let priorities = [(1, u64::MAX), (2, 0), (3, 9), (4, 1), (5, 6), (6, 1)];
    let replies = priorities.map(|(value, priority)| queue.submit(row(value).with_priority(priority)));
    drop(busy);
    assert_eq!(replies.map(answer), [[2], [4], [6], [8], [10], [12]]);
    assert_eq!(runs.values(), [[4, 6, 2], [5, 1, 3]]);
}

/// A sleep is never short, so the curve cannot promise less.
#[test]
fn what_the_measured_curve_says_would_be_late_is_refused_at_once() {
    let slow = |inputs: &[Tensor]| {
        std::thread::sleep(Duration::from_millis(10) * inputs[0].shape()[0] as u32);
        double(inputs)
    };
    let pool = Pool::new("pool", 1).unwrap();
    let settings =
        settings(1, Duration::ZERO, |settings| settings.latency_target = Some(Duration::from_secs(2)));
    let queue = pool.add_queue("queue").settings(settings).measure_with(row(0)).build(|_| Ok(slow)).unwrap();
    let busy = occupy_a_worker(&pool);
    assert!(queue.check_room().is_ok());

    let mut replies: Vec<_> = (0..400).map(|value| queue.submit(row(value))).collect();
    let refused = wait(replies.pop().unwrap());
    assert!(matches!(refused, Err(Error::WouldBeLate { limit: TimeLimit::LatencyTarget, .. })));
    assert!(matches!(queue.check_room(), Err(Error::WouldBeLate { .. })));
    let backlog = queue.backlog();
    assert!(
        backlog.rows > 0 && backlog.work >= Duration::from_millis(5) * backlog.rows as u32,
        "{backlog:?}"
    );

    drop(replies);
    assert_eq!(queue.backlog().rows, 0);
    assert!(queue.check_room().is_ok());
    drop(busy);
}

#[test]
fn a_spare_worker_serves_another_queue_and_never_the_one_that_holds_the_workers() {
    let (pool, (started, has_started)) = (Pool::with_spare_workers("pool", 1, 1).unwrap(), mpsc::channel());
    let (blocked, release) = blocked_queue(&pool, move || started.send(()).unwrap());
    let other = pool.add_queue("other").build(|_| Ok(double)).unwrap();
    let first = blocked.submit(row(1));
    has_started.recv().unwrap();
    let second = blocked.submit(row(2));
    for value in 0..100 {
        assert_eq!(answer(other.submit(row(value))), [2 * value]);
    }
    assert!(has_started.try_recv().is_err());
    drop(release);
    assert_eq!([first, second].map(answer), [[2], [4]]);
}

#[test]
fn only_a_caller_that_finds_the_pool_idle_gets_its_idle_cores() {
    struct SaysWhere;
    impl BatchFunction for SaysWhere {
        fn run(&mut self, _: &[Tensor]) -> Outputs {
            Ok(vec![column([1])])
        }

        fn run_on_idle_cores(&mut self, _: &[Tensor]) -> Outputs {
            Ok(vec![column([2])])
        }
    }
    let pool = Pool::new("pool", 2).unwrap();
    let queue = pool.add_queue("queue").use_idle_cores(2).build(|_| Ok(SaysWhere)).unwrap();
    for _ in 0..100 {
        assert_eq!(answer(queue.submit(row(0))), [2]);
    }
    let _busy = occupy_a_worker(&pool);
    assert_eq!(answer(queue.submit(row(0))), [1]);
}
