//! The server's hold on one runner, and what that runner takes of the memory.

use std::{
    fs,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use jitney_tensor::Tensor;

use super::handle::{Process, Stop, TICK, cannot_start, crashed_while_opening, within};
use crate::{
    Device, Fault, Inputs, NamedTensors, PeerCall, Peers,
    process::wire::{
        Buffer, CallOrder, Ending, Hello, Order, Placed, RunOrder, RunReply, RunnerSettings, memory_file,
    },
};

const FINALIZE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Runner {
    process: Process,
    buffer: Buffer,
    pub usage: Arc<Usage>,
    measured_at: Instant,
    /// How long it took to start.
    pub start_time: Duration,
}

/// What a runner is given to do.
pub(super) struct Run<'a> {
    pub inputs: &'a Inputs,
    pub is_trial: bool,
    pub peers: Option<&'a dyn Peers>,
}

/// The memory that a runner has gained since it was ready.
pub(super) struct Usage {
    process: i32,
    /// What it shared with its parent, or else loaded for itself. `None` on a GPU, where nothing is counted.
    at_start: Option<u64>,
    in_buffer: AtomicU64,
    bytes: AtomicU64,
}

impl Runner {
    /// [`Stop::Lost`] means that `parent` has gone.
    pub fn start(
        parent: &Arc<Process>,
        settings: RunnerSettings,
        timeout: Duration,
    ) -> Result<(Self, Hello), Stop<()>> {
        let buffer = Buffer::from(memory_file().map_err(cannot_start)?);
        let process = parent.fork(&Order::StartRunner(settings), &[buffer.as_fd()], timeout)?;

        let started = Instant::now();
        let hello: Hello = process.call(None::<&()>, &[], within(timeout)).map_err(|stop| match stop {
            Stop::Lost => Stop::Failed(crashed_while_opening(process.end())),
            other => other,
        })?;
        let holder = if hello.traits.loads_apart.is_some() { process.id } else { parent.id };
        let at_start = (settings.device == Device::Cpu).then(|| private_bytes(holder));
        let usage = Arc::new(Usage { process: process.id, at_start, in_buffer: 0.into(), bytes: 0.into() });
        usage.measure();
        Ok((Self { process, buffer, usage, measured_at: started, start_time: started.elapsed() }, hello))
    }

    /// At each [`TICK`], the usage is measured and `watch` may give a reason to stop.
    pub fn run<Reason>(
        &mut self,
        Run { inputs, is_trial, peers }: Run<'_>,
        mut watch: impl FnMut() -> Option<Reason>,
    ) -> Result<Vec<Tensor>, Stop<Reason>> {
        let Self { process, buffer, usage, .. } = self;
        let mut watch = || {
            usage.measure();
            watch()
        };
        let mut cursor = 0;
        let write =
            |input: &Option<Tensor>| input.as_ref().map(|it| buffer.write(it, &mut cursor)).transpose();
        let inputs = inputs.iter().map(write).collect::<Result<_, _>>().map_err(Stop::Failed)?;
        let mut reply = process.call(Some(&RunOrder { inputs, is_trial }), &[], &mut watch)?;
        loop {
            let orders = match reply {
                RunReply::Outputs(outputs) => {
                    return outputs.iter().map(|output| buffer.read(output).map_err(Stop::Failed)).collect();
                }
                RunReply::Calls(orders) => orders,
            };
            // A runner that is left waiting for answers is of no more use, so a failure here counts as its loss.
            let calls = orders.into_iter().map(|order| read_call(order, buffer)).collect::<Result<_, _>>();
            let (calls, peers) = calls.ok().zip(peers).ok_or(Stop::Lost)?;
            let answers = wait_for(peers.call(calls), &mut watch).map_err(Stop::Abandoned)?;
            let mut cursor = 0;
            let results: Vec<_> =
                answers.into_iter().map(|it| write_named(it?, buffer, &mut cursor)).collect();
            reply = process.call(Some(&results), &[], &mut watch)?;
        }
    }

    /// Tells it that it is about to be ended, and gives it a while to clean up.
    pub fn finalize(self) {
        let _ = self.process.call::<(), ()>(Some(&()), &[], within(FINALIZE_TIMEOUT));
    }

    /// Measures the usage unless that was done just now, which keeps the cost off a stream of short runs.
    pub fn measure_if_due(&mut self) -> bool {
        let is_due = self.measured_at.elapsed() >= TICK;
        if is_due {
            self.usage.in_buffer.store(self.buffer.size() as u64, Relaxed);
            self.usage.measure();
            self.measured_at = Instant::now();
        }
        is_due
    }

    pub fn end(self) -> Ending {
        self.process.end()
    }
}

impl Usage {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The bytes that the loaded model holds.
    pub fn of_weights(&self) -> u64 {
        self.at_start.unwrap_or(0)
    }

    fn measure(&self) {
        if let Some(at_start) = self.at_start {
            let gained = private_bytes(self.process).saturating_sub(at_start);
            self.bytes.store(gained + self.in_buffer.load(Relaxed), Relaxed);
        }
    }
}

fn read_call(order: CallOrder, buffer: &mut Buffer) -> Result<PeerCall, Fault> {
    let CallOrder { model, version, inputs, outputs, timeout_micros, parameters } = order;
    let inputs = inputs.into_iter().map(|(name, placed)| Ok((name, buffer.read(&placed)?)));
    let timeout = (timeout_micros > 0).then(|| Duration::from_micros(timeout_micros));
    Ok(PeerCall {
        model,
        version,
        inputs: inputs.collect::<Result<_, Fault>>()?,
        outputs,
        timeout,
        parameters,
    })
}

fn write_named(
    tensors: NamedTensors,
    buffer: &mut Buffer,
    cursor: &mut usize,
) -> Result<Vec<(String, Placed)>, Fault> {
    tensors.into_iter().map(|(name, tensor)| Ok((name, buffer.write(&tensor, cursor)?))).collect()
}

/// Polls on this thread until the future is ready, or `watch` gives a reason to stop.
fn wait_for<T, Reason>(
    future: impl Future<Output = T>,
    mut watch: impl FnMut() -> Option<Reason>,
) -> Result<T, Reason> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (std::pin::pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        // A model that calls in an endless loop is never waited for a whole tick, so this comes first.
        watch().map_or(Ok(()), Err)?;
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(value);
        }
        thread::park_timeout(TICK);
    }
}

/// A process's resident memory, less the pages of files. It is 0 on a system that has no `/proc`.
fn private_bytes(process: i32) -> u64 {
    let statm = fs::read_to_string(format!("/proc/{process}/statm")).unwrap_or_default();
    let pages = |at| statm.split(' ').nth(at).and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0);
    pages(1).saturating_sub(pages(2)) * rustix::param::page_size() as u64
}
