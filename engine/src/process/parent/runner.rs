//! The server's hold on one runner, and what that runner takes of the memory.

use std::{
    fs,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jitney_tensor::Tensor;

use super::handle::{Process, Stop, TICK, cannot_start, crashed_while_opening, within};
use crate::{
    Device, Inputs,
    process::wire::{Buffer, Ending, Hello, Order, Placed, RunnerSettings, memory_file},
};

pub(super) struct Runner {
    process: Process,
    buffer: Buffer,
    pub usage: Arc<Usage>,
    measured_at: Instant,
    /// How long it took to start.
    pub start_time: Duration,
}

/// The memory that a runner has gained since it was forked.
pub(super) struct Usage {
    process: i32,
    /// What it shared with its parent. `None` on a GPU, where nothing is counted.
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
        let process = parent.fork(&Order::StartRunner(settings), buffer.as_fd(), timeout)?;

        let started = Instant::now();
        let hello = process.call(None::<&()>, &[], within(timeout)).map_err(|stop| match stop {
            Stop::Lost => Stop::Failed(crashed_while_opening(process.end())),
            other => other,
        })?;
        let at_start = (settings.device == Device::Cpu).then(|| private_bytes(parent.id));
        let usage = Arc::new(Usage { process: process.id, at_start, in_buffer: 0.into(), bytes: 0.into() });
        usage.measure();
        Ok((Self { process, buffer, usage, measured_at: started, start_time: started.elapsed() }, hello))
    }

    /// At each [`TICK`], the usage is measured and `watch` may give a reason to stop.
    pub fn run<Reason>(
        &mut self,
        inputs: &Inputs,
        mut watch: impl FnMut() -> Option<Reason>,
    ) -> Result<Vec<Tensor>, Stop<Reason>> {
        let mut cursor = 0;
        let write =
            |input: &Option<Tensor>| input.as_ref().map(|it| self.buffer.write(it, &mut cursor)).transpose();
        let placed: Vec<_> = inputs.iter().map(write).collect::<Result<_, _>>().map_err(Stop::Failed)?;
        let outputs: Vec<Placed> = self.process.call(Some(&placed), &[], || {
            self.usage.measure();
            watch()
        })?;
        outputs.iter().map(|output| self.buffer.read(output).map_err(Stop::Failed)).collect()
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

    fn measure(&self) {
        if let Some(at_start) = self.at_start {
            let gained = private_bytes(self.process).saturating_sub(at_start);
            self.bytes.store(gained + self.in_buffer.load(Relaxed), Relaxed);
        }
    }
}

/// A process's resident memory, less the pages of files. It is 0 on a system that has no `/proc`.
fn private_bytes(process: i32) -> u64 {
    let statm = fs::read_to_string(format!("/proc/{process}/statm")).unwrap_or_default();
    let pages = |at| statm.split(' ').nth(at).and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0);
    pages(1).saturating_sub(pages(2)) * rustix::param::page_size() as u64
}
