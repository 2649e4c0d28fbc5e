//! Sets up the log, and makes text safe to print.

use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;

/// The OTLP library warns of each export that fails, and `traces` logs an outage once.
const DEFAULT_FILTER: &str = "warn,jitney=info,opentelemetry-otlp=error";

pub fn start(as_json: bool) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| DEFAULT_FILTER.into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(io::stderr);
    if as_json {
        logs.json().flatten_event(true).init()
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init()
    }
}

/// Names from a model's file must not steer the terminal.
pub fn printable(text: &str) -> String {
    let changes_direction = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| (c.is_control() && c != '\n') || changes_direction(c), "\u{fffd}")
}
