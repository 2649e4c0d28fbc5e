//! Follows the boundaries of the frames that an HTTP/2 client sends, since hyper does not say when headers are half sent.

pub const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Three bytes of length, the type, the flags and four bytes of stream id (RFC 9113, section 4.1).
const FRAME_HEADER: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const CONTINUATION: u8 = 9;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// It is fed what follows the preface. hyper rejects what is malformed.
#[derive(Default)]
pub struct FrameTracker {
    header: [u8; FRAME_HEADER],
    header_length: usize,
    payload_left: usize,
    is_in_header_block: bool,
    /// Whether the client has acknowledged the server's settings or made a request, as every real client soon does.
    has_shaken_hands: bool,
    /// The frames since the handshake. A block of headers counts as one.
    finished: u64,
}

impl FrameTracker {
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.header_length < FRAME_HEADER {
                let count = bytes.len().min(FRAME_HEADER - self.header_length);
                self.header[self.header_length..][..count].copy_from_slice(&bytes[..count]);
                self.header_length += count;
                bytes = &bytes[count..];
                if self.header_length < FRAME_HEADER {
                    return;
                }
                let [high, middle, low, ..] = self.header;
                self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
            }
            let count = bytes.len().min(self.payload_left);
            self.payload_left -= count;
            bytes = &bytes[count..];
            if self.payload_left == 0 {
                self.end_frame();
            }
        }
    }

    fn end_frame(&mut self) {
        let [_, _, _, kind, flags, ..] = self.header;
        let has_headers = matches!(kind, HEADERS | CONTINUATION);
        self.header_length = 0;
        self.is_in_header_block = has_headers && flags & END_HEADERS == 0;
        if !self.is_in_header_block {
            self.has_shaken_hands |= has_headers || (kind == SETTINGS && flags & ACK != 0);
            self.finished += u64::from(self.has_shaken_hands);
        }
    }

    /// A number above zero for the handshake, headers or control frame that has begun and not ended. Data is left out,
    /// since a request's body has its own limit.
    pub fn unfinished(&self) -> Option<u64> {
        let is_in_data = self.header_length == FRAME_HEADER && self.header[3] == DATA;
        let is_in_a_frame = self.header_length > 0 && !is_in_data;
        (!self.has_shaken_hands || self.is_in_header_block || is_in_a_frame).then_some(self.finished + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_unfinished_is_the_same_wherever_the_reads_break() {
        let frame = |kind, flags, length| {
            [vec![0, 0, length, kind, flags, 0, 0, 0, 1], vec![7; length.into()]].concat()
        };
        let (settings, ack) = (frame(SETTINGS, 0, 6), frame(SETTINGS, ACK, 0));
        let (whole, first, last) = (frame(HEADERS, 4, 20), frame(HEADERS, 0, 20), frame(CONTINUATION, 4, 3));
        let data = frame(DATA, 0, 200);
        let cases: [(&[&[u8]], _); 8] = [
            (&[&settings, &settings], Some(1)),
            (&[&settings, &ack], None),
            (&[&settings, &whole, &data], None),
            (&[&settings, &whole, &data[..50]], None),
            (&[&settings, &whole, &data[..5]], Some(2)),
            (&[&settings, &whole, &whole[..15]], Some(2)),
            (&[&settings, &ack, &first, &frame(CONTINUATION, 0, 0)], Some(2)),
            (&[&settings, &ack, &first, &last], None),
        ];
        for (frames, expected) in cases {
            let bytes = frames.concat();
            for size in 1..=bytes.len() {
                let mut tracker = FrameTracker::default();
                bytes.chunks(size).for_each(|chunk| tracker.feed(chunk));
                assert_eq!(tracker.unfinished(), expected, "{frames:?} in reads of {size}");
            }
        }
    }
}
