//! gzip and deflate, for REST bodies and gRPC messages alike.

use std::io::Read;

use bytes::Bytes;
use flate2::{
    Compression,
    bufread::{GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder},
};
use http::HeaderValue;

use crate::base::{
    failure::{Cause, Failure},
    memory::Lease,
    offload::offload,
};

/// The ratio that is assumed when deciding whether to inflate off the async threads.
const LIKELY_RATIO: usize = 64;
/// The most that deflate can achieve.
const LARGEST_RATIO: usize = 1032;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    /// With zlib's framing, as HTTP and gRPC both mean it.
    Deflate,
}

impl Coding {
    pub fn header_value(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        })
    }

    fn named(name: &str) -> Option<Self> {
        [Self::Gzip, Self::Deflate]
            .into_iter()
            .find(|coding| coding.header_value() == name.trim().to_lowercase())
    }

    /// Reads `Content-Encoding` or `grpc-encoding`.
    pub fn of_request(header: Option<&HeaderValue>) -> Result<Option<Self>, Failure> {
        let Some(name) = header.map(|header| String::from_utf8_lossy(header.as_bytes())) else {
            return Ok(None);
        };
        match Self::named(&name) {
            None if !name.is_empty() && !name.eq_ignore_ascii_case("identity") => Err(Failure::new(
                Cause::Invalid,
                format!("the encoding `{name}` is not supported; use gzip or deflate"),
            )),
            coding => Ok(coding),
        }
    }

    /// Reads `Accept-Encoding`. HTTP libraries send a plain list unasked, and floats barely compress, so only a
    /// client that names one coding, or ranks them, gets one.
    pub fn for_reply(header: Option<&HeaderValue>) -> Option<Self> {
        let header = header?.to_str().ok().filter(|header| !header.contains(',') || header.contains(';'))?;
        let ranked = header.split(',').filter_map(|item| {
            let (name, weight) = item.split_once(';').unwrap_or((item, "q=1"));
            let weight: f32 = weight.trim().to_lowercase().strip_prefix("q=")?.parse().ok()?;
            let coding = Self::named(name);
            (weight > 0.0 && (coding.is_some() || name.trim().eq_ignore_ascii_case("identity")))
                .then_some((coding, weight))
        });
        ranked.min_by(|(_, a), (_, b)| b.total_cmp(a))?.0
    }

    /// Stops as soon as the result passes `limit`. Afterwards `lease` counts the result.
    pub fn decompress(self, compressed: &[u8], limit: usize, lease: &mut Lease) -> Result<Bytes, Failure> {
        let plain = lease
            .reserve_during(limit.min(compressed.len().saturating_mul(LARGEST_RATIO)), || {
                self.inflate(compressed, limit)
            })?;
        lease.set(plain.len());
        Ok(plain)
    }

    fn inflate(self, compressed: &[u8], limit: usize) -> Result<Bytes, Failure> {
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Deflate => Box::new(ZlibDecoder::new(compressed)),
        };
        let mut plain = Vec::new();
        let work = compressed.len().saturating_mul(LIKELY_RATIO);
        match offload(work, || decoder.take(limit as u64 + 1).read_to_end(&mut plain)) {
            Ok(length) if length > limit => Err(jitney_protocol::Error::TooLarge { limit }.into()),
            Ok(_) => Ok(plain.into()),
            Err(error) => Err(Failure::new(
                Cause::Invalid,
                format!("the request is not valid {:?}: {error}", self.header_value()),
            )),
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        let mut encoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(GzEncoder::new(plain, Compression::fast())),
            Self::Deflate => Box::new(ZlibEncoder::new(plain, Compression::fast())),
        };
        let mut compressed = Vec::new();
        encoder.read_to_end(&mut compressed).expect("compressing from memory to memory cannot fail");
        compressed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_compressed_only_for_a_client_that_chose_to() {
        let cases = [
            ("gzip", Some(Coding::Gzip)),
            ("Deflate", Some(Coding::Deflate)),
            ("gzip, deflate", None),
            ("br", None),
            ("gzip;q=0.5, deflate; q=0.8, br", Some(Coding::Deflate)),
            ("deflate;q=1, gzip", Some(Coding::Deflate)),
            ("gzip;q=0.5, identity", None),
            ("gzip;q=0", None),
        ];
        for (header, expected) in cases {
            assert_eq!(Coding::for_reply(Some(&HeaderValue::from_static(header))), expected, "{header}");
        }
    }
}
