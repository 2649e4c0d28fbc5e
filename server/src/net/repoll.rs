//! Polls a connection again at once if it wakes itself.
//!
//! hyper hands a request's body to its handler through a channel within the connection's own task, so every request
//! wakes that task while it runs. tokio would queue it again, and wake another thread to look for it.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

struct Relay {
    task: Waker,
    /// Set during a first poll. The wake-up that clears it goes no further.
    is_catching: AtomicBool,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_catching.swap(false, SeqCst) {
            self.task.wake_by_ref();
        }
    }
}

/// It polls at most twice in a turn, so a future that yields to other tasks still does. It must stay in one task.
pub async fn repolling<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let relay = Arc::new(Relay { task, is_catching: AtomicBool::new(false) });
    let waker = Waker::from(relay.clone());
    poll_fn(|_| {
        let mut cx = Context::from_waker(&waker);
        relay.is_catching.store(true, SeqCst);
        let polled = future.as_mut().poll(&mut cx);
        let was_woken = !relay.is_catching.swap(false, SeqCst);
        if was_woken && polled.is_pending() { future.as_mut().poll(&mut cx) } else { polled }
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, sync::atomic::AtomicUsize};

    use super::*;

    struct Counter(AtomicUsize);

    impl Wake for Counter {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn only_the_first_wake_up_within_a_turn_is_kept_from_the_task() {
        // The wake-ups in each poll and after the turn, then the polls made and the wake-ups that reach the task.
        let cases = [
            ([0, 0], 0, (1, 0)),
            ([0, 0], 1, (1, 1)),
            ([1, 0], 0, (2, 0)),
            ([1, 0], 1, (2, 1)),
            ([2, 0], 0, (2, 1)),
            ([1, 1], 0, (2, 1)),
        ];
        for (within, after, expected) in cases {
            let (task, mut wakers) = (Arc::new(Counter(0.into())), Vec::new());
            let future = poll_fn(|cx| {
                (0..within[wakers.len()]).for_each(|_| cx.waker().wake_by_ref());
                wakers.push(cx.waker().clone());
                Poll::<()>::Pending
            });
            let _ = pin!(repolling(pin!(future))).poll(&mut Context::from_waker(&task.clone().into()));
            (0..after).for_each(|_| wakers[0].wake_by_ref());
            assert_eq!((wakers.len(), task.0.load(SeqCst)), expected, "{within:?}, then {after}");
        }
    }
}
