//! gRPC's length-prefixed messages, from chunks that may break anywhere.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::{
    buffer,
    error::{self, invalid},
};

/// A byte that says whether the message is compressed, and four for its length.
pub const PREFIX: usize = 5;

/// Writes one message, uncompressed.
pub fn plain_frame(message: &impl Message) -> error::Result<Vec<u8>> {
    frame(message, None::<fn(&[u8]) -> _>)
}

/// Writes one message. `compress` is given if the receiver accepts compressed messages.
pub fn frame(
    message: &impl Message,
    compress: Option<impl FnOnce(&[u8]) -> Vec<u8>>,
) -> error::Result<Vec<u8>> {
    let compressed = compress.map(|compress| compress(&message.encode_to_vec()));
    let length = compressed.as_ref().map_or_else(|| message.encoded_len(), Vec::len);
    let too_long = |_| invalid("the message would be over gRPC's 4 GiB; send fewer rows");
    let prefixed_length = u32::try_from(length).map_err(too_long)?;

    let mut framed = Vec::with_capacity(PREFIX + length);
    framed.put_u8(compressed.is_some().into());
    framed.put_u32(prefixed_length);
    match compressed {
        Some(compressed) => framed.extend(compressed),
        None => message.encode(&mut framed).expect("a vector has room for any message"),
    }
    Ok(framed)
}

#[derive(Debug, Default)]
pub struct Frames {
    /// The bytes that were fed and are not yet used.
    chunk: Bytes,
    /// The part of a prefix or a message that came in earlier chunks.
    gathered: Vec<u8>,
    state: State,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Prefix,
    Message {
        length: usize,
        is_compressed: bool,
    },
    Skip {
        length: usize,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// Nothing has been allocated for the message yet, so this is the time to [`skip`](Frames::skip) it.
    Starts {
        length: usize,
        has_arrived: bool,
    },
    Message {
        bytes: Bytes,
        is_compressed: bool,
    },
}

impl Frames {
    /// Call it only once [`next_event`](Self::next_event) has given `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.chunk = chunk;
    }

    /// `None` until more is fed.
    pub fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.state {
                State::Skip { length } => {
                    let skipped = length.min(self.chunk.len());
                    self.chunk.advance(skipped);
                    if skipped < length {
                        self.state = State::Skip { length: length - skipped };
                        return None;
                    }
                    self.state = State::Prefix;
                }
                State::Prefix => {
                    let mut prefix = self.take(PREFIX)?;
                    let (is_compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
                    self.state = State::Message { length, is_compressed };
                    return Some(Event::Starts { length, has_arrived: self.chunk.len() >= length });
                }
                State::Message { length, is_compressed } => {
                    let bytes = self.take(length)?;
                    self.state = State::Prefix;
                    return Some(Event::Message { bytes, is_compressed });
                }
            }
        }
    }

    /// Passes over the rest of the message that has started.
    pub fn skip(&mut self) {
        if let State::Message { length, .. } = self.state {
            self.state = State::Skip { length: length - std::mem::take(&mut self.gathered).len() };
        }
    }

    /// How many bytes of the message that has started have been fed, and its length.
    pub fn progress(&self) -> Option<(usize, usize)> {
        let State::Message { length, .. } = self.state else { return None };
        Some((length.min(self.gathered.len() + self.chunk.len()), length))
    }

    /// Whether a message that is not being skipped has begun and not ended.
    pub fn is_in_a_message(&self) -> bool {
        matches!(self.state, State::Message { .. }) || !self.gathered.is_empty()
    }

    /// Copies only if the bytes span chunks.
    fn take(&mut self, length: usize) -> Option<Bytes> {
        if self.gathered.is_empty() && self.chunk.len() >= length {
            return Some(self.chunk.split_to(length));
        } else if self.chunk.is_empty() {
            return None;
        }
        let missing = length - self.gathered.len();
        buffer::append(&mut self.gathered, &self.chunk.split_to(missing.min(self.chunk.len())), length);
        (self.gathered.len() == length).then(|| std::mem::take(&mut self.gathered).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_read_the_same_wherever_the_chunks_break() {
        let stream =
            b"\0\0\0\0\x02ab\0\0\0\0\x09too large\0\0\0\0\0\x01\0\0\0\x01?\0\0\0\0\x03xyz\0\0\0\0\x04cut";
        for size in 1..=stream.len() {
            let (mut frames, mut read) = (Frames::default(), Vec::new());
            for chunk in stream.chunks(size) {
                frames.feed(chunk.into());
                while let Some(event) = frames.next_event() {
                    match event {
                        Event::Starts { length: 9.., .. } => frames.skip(),
                        Event::Starts { .. } => {}
                        Event::Message { bytes, is_compressed } => read.push((bytes, is_compressed)),
                    }
                }
            }
            let expected = [("ab", false), ("", false), ("?", true), ("xyz", false)];
            assert_eq!(read, expected.map(|(text, is_compressed)| (text.into(), is_compressed)));
            assert!(frames.is_in_a_message());
        }
    }
}
