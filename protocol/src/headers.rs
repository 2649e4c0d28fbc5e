//! The HTTP headers and gRPC metadata that go with an inference call, and the paths that name a model.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The rows, without padding, in the largest batch that the request was part of.
pub const BATCH_SIZE: &str = "jitney-batch-size";
/// The version that answered, where the reply has no field for it.
pub const MODEL_VERSION: &str = "jitney-model-version";
pub const SERVER_TIMING: &str = "server-timing";
/// The length of the JSON at the start of a body that goes on with binary tensors.
pub const JSON_LENGTH: &str = "inference-header-content-length";
pub const GRPC_TIMEOUT: &str = "grpc-timeout";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Reads digits and a unit, as in `150m`.
pub fn grpc_timeout(header: &[u8]) -> Option<Duration> {
    let (unit, digits) = header.split_last()?;
    let count = str::from_utf8(digits).ok()?.parse::<u64>().ok()?;
    Some(match unit {
        b'H' => Duration::from_secs(count.saturating_mul(3600)),
        b'M' => Duration::from_secs(count.saturating_mul(60)),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

/// A model's name as one segment of a URL's path. The result needs no quoting in a shell.
pub fn path_segment(name: &str) -> String {
    utf8_percent_encode(name, RESERVED).to_string()
}

/// What `server-timing` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    pub queue: Duration,
    pub compute: Duration,
}

impl Timing {
    /// As in `queue;dur=0.120, compute;dur=3.500`: milliseconds, to the microsecond.
    pub fn to_header(self) -> String {
        let mut header = String::with_capacity(48);
        push_millis(&mut header, "queue;dur=", self.queue);
        push_millis(&mut header, ", compute;dur=", self.compute);
        header
    }

    /// Adds a pipeline's step, as in `, step1;desc=bert;dur=3.700;queue=0.120;compute=3.500;batch=8`.
    pub fn push_as_step(self, header: &mut String, number: usize, model: &str, took: Duration, batch: usize) {
        const LONGEST_NAME: usize = 48;
        header.reserve(64 + LONGEST_NAME);
        header.extend([", step", itoa::Buffer::new().format(number), ";desc="]);
        let end = header.len() + LONGEST_NAME;
        header.extend(utf8_percent_encode(model, RESERVED));
        header.truncate(end);
        push_millis(header, ";dur=", took);
        push_millis(header, ";queue=", self.queue);
        push_millis(header, ";compute=", self.compute);
        header.extend([";batch=", itoa::Buffer::new().format(batch)]);
    }

    pub fn from_header(header: &str) -> Option<Self> {
        let duration = |prefix: &str| {
            let millis = header.split(',').find_map(|metric| metric.trim().strip_prefix(prefix))?;
            Duration::try_from_secs_f64(millis.parse::<f64>().ok()? / 1e3).ok()
        };
        Some(Self { queue: duration("queue;dur=")?, compute: duration("compute;dur=")? })
    }
}

fn push_millis(header: &mut String, prefix: &str, duration: Duration) {
    let micros = duration.as_micros() as u64;
    header.push_str(prefix);
    header.push_str(itoa::Buffer::new().format(micros / 1000));
    header.push('.');
    header.push_str(&itoa::Buffer::new().format(1000 + micros % 1000)[1..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grpc_timeout_is_digits_and_a_unit() {
        let micros = |header: &str| grpc_timeout(header.as_bytes()).map(|timeout| timeout.as_micros());
        let expected = [7_200_000_000, 120_000_000, 2_000_000, 2000, 2, 2, 0].map(Some);
        assert_eq!(["2H", "2M", "2S", "2m", "2u", "2000n", "0n"].map(micros), expected);
        assert_eq!(["", "S", "2", "-2S", "2s", "1.5S", "2 S"].map(micros), [None; 7]);
    }

    #[test]
    fn timing_is_in_milliseconds() {
        let timing = Timing { queue: Duration::from_micros(7), compute: Duration::from_micros(1_203_500) };
        assert_eq!(timing.to_header(), "queue;dur=0.007, compute;dur=1203.500");
        let mut header = timing.to_header();
        timing.push_as_step(&mut header, 2, "é, queue;dur=1", Duration::from_secs(2), 8);
        let step =
            ", step2;desc=%C3%A9%2C%20queue%3Bdur%3D1;dur=2000.000;queue=0.007;compute=1203.500;batch=8";
        assert_eq!(header, timing.to_header() + step);
        assert_eq!(Timing::from_header(&header), Some(timing));
    }
}
