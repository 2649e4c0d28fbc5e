//! Takes what a model's processes print into the log. The worker's own records come through the same pipe, behind a
//! marker that is random, so that a model which prints a caller's text cannot forge one.

use std::{
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Deserialize;

use crate::{
    command::random,
    metrics::{Change, Description, Metrics},
};

/// A longer line is logged in pieces.
const LONGEST_LINE: u64 = 64 << 10;
const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 2000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The thread that reads the pipe ends when this, and every process that writes to it, has gone.
pub(crate) struct Output {
    pub marker: String,
    pub pipe: PipeWriter,
    flushed: Mutex<Receiver<()>>,
}

#[derive(Deserialize)]
enum Record {
    Debug(String),
    Info(String),
    Warning(String),
    Error(String),
    Metric { series: Description, change: Option<Change> },
    Flush,
}

struct Log {
    model: String,
    metrics: Metrics,
    flushed: SyncSender<()>,
    window_start: Instant,
    lines_in_window: usize,
}

impl Output {
    pub fn start(model: &str) -> io::Result<Self> {
        let ((reader, pipe), (flushed, receiver)) = (io::pipe()?, mpsc::sync_channel(1));
        let marker = format!("jitney-{:016x}", random());
        let (model, metrics, window_start) = (model.to_owned(), Metrics::default(), Instant::now());
        let (log, own_marker) =
            (Log { model, metrics, flushed, window_start, lines_in_window: 0 }, marker.clone());
        thread::Builder::new().name("python-log".into()).spawn(move || log.read(reader, &own_marker))?;
        Ok(Self { marker, pipe, flushed: Mutex::new(receiver) })
    }

    /// Waits until what has been written so far is in the log.
    pub fn flush(&self) {
        let flushed = self.flushed.lock();
        flushed.try_iter().for_each(drop);
        if (&self.pipe).write_all(format!("{}\"Flush\"\n", self.marker).as_bytes()).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

impl Log {
    fn read(mut self, pipe: PipeReader, marker: &str) {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while let Ok(1..) = pipe.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
            let text = String::from_utf8_lossy(&line);
            // What was printed before a record may lack its line's end.
            let (printed, record) = text.split_once(marker).unwrap_or((&text, ""));
            self.act_on(Record::Info(printed.into()));
            self.act_on(serde_json::from_str(record).unwrap_or_else(|_| Record::Info(record.into())));
            line.clear();
        }
    }

    fn act_on(&mut self, record: Record) {
        // The text is a field, which is quoted, since it may be a caller's.
        macro_rules! log {
            ($level:ident, $text:expr) => {
                for text in $text.lines().filter(|line| !line.trim().is_empty()) {
                    if tracing::enabled!(tracing::Level::$level) && self.has_room() {
                        let model = self.model.as_str();
                        tracing::event!(tracing::Level::$level, model, text, "python");
                    }
                }
            };
        }
        match record {
            Record::Debug(text) => log!(DEBUG, text),
            Record::Info(text) => log!(INFO, text),
            Record::Warning(text) => log!(WARN, text),
            Record::Error(text) => log!(ERROR, text),
            Record::Metric { series, change } => {
                if let Err(problem) = self.metrics.record(series, change) {
                    log!(WARN, problem);
                }
            }
            Record::Flush => drop(self.flushed.try_send(())),
        }
    }

    fn has_room(&mut self) -> bool {
        if self.window_start.elapsed() >= WINDOW {
            (self.window_start, self.lines_in_window) = (Instant::now(), 0);
        }
        self.lines_in_window += 1;
        if self.lines_in_window == LINES_PER_WINDOW + 1 {
            let model = self.model.as_str();
            tracing::warn!(
                model,
                "a model wrote over {LINES_PER_WINDOW} lines in {WINDOW:?}; the rest are left out"
            );
        }
        self.lines_in_window <= LINES_PER_WINDOW
    }
}
