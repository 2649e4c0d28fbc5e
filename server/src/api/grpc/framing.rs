//! A call's messages, read within the limits.
//!
//! tonic's codec ends a stream at the first message that is too large or will not inflate. Here such a message
//! is passed over, so that it fails alone, and the limit and its errors are the same as on REST.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use jitney_protocol::grpc_frames::{self, Event, Frames};
use prost::Message;

use crate::{
    api::{
        compression::Coding,
        paced_body::{Pacer, next_chunk},
    },
    base::{
        failure::{Cause, Failure},
        memory::Lease,
    },
    state::app::App,
};

pub struct Messages {
    body: Body,
    frames: Frames,
    coding: Option<Coding>,
    limit: usize,
    app: Arc<App>,
    /// Whether the caller may pause between messages for longer than `body_timeout`, as it may on a stream.
    pub may_idle: bool,
}

impl Messages {
    pub fn new(body: Body, coding: Option<Coding>, limit: usize, app: Arc<App>) -> Self {
        Self { body, frames: Frames::default(), coding, limit, app, may_idle: false }
    }

    /// The next message, decompressed. `None` at the end of the stream.
    pub async fn next(&mut self) -> Option<Result<(Bytes, Lease), Failure>> {
        let mut lease = self.app.common_account.lease();
        let mut pacer = Pacer::new(self.app.config.limits.body_timeout);
        loop {
            let admitted = match self.frames.next_event() {
                Some(Event::Starts { length, .. }) if length > self.limit => {
                    Err(Failure::too_large(self.limit))
                }
                // A message that has fully arrived allocates nothing more. Its model's account checks it later.
                Some(Event::Starts { length, has_arrived: true }) => Ok(()).map(|()| lease.set(length)),
                Some(Event::Starts { has_arrived: false, .. }) => self.count_what_has_come(&mut lease),
                Some(Event::Message { bytes, is_compressed: false }) => return Some(Ok((bytes, lease))),
                Some(Event::Message { bytes, .. }) => return Some(self.inflate(&bytes, lease).await),
                None => {
                    if let Err(failure) = self.read_more(&mut pacer, &lease).await {
                        (self.body, self.frames) = Default::default();
                        return failure.map(Err);
                    }
                    self.count_what_has_come(&mut lease)
                }
            };
            if let Err(failure) = admitted {
                self.frames.skip();
                return Some(Err(failure));
            }
        }
    }

    fn count_what_has_come(&self, lease: &mut Lease) -> Result<(), Failure> {
        self.frames.progress().map_or(Ok(()), |(arrived, length)| lease.grow_towards(arrived, length))
    }

    /// `Err(None)` is the normal end of the stream.
    async fn read_more(&mut self, pacer: &mut Pacer, lease: &Lease) -> Result<(), Option<Failure>> {
        let is_in_a_message = self.frames.is_in_a_message();
        let chunk = match self.may_idle && !is_in_a_message {
            true => next_chunk(&mut self.body).await,
            false => pacer.next(&mut self.body, lease).await?,
        };
        let cut_short = || Failure::new(Cause::Invalid, "the stream ended in the middle of a message");
        self.frames.feed(chunk.and_then(Result::ok).ok_or_else(|| is_in_a_message.then(cut_short))?);
        Ok(())
    }

    async fn inflate(&mut self, bytes: &[u8], mut lease: Lease) -> Result<(Bytes, Lease), Failure> {
        let no_coding =
            || Failure::new(Cause::Invalid, "a message is compressed, but there is no `grpc-encoding`");
        let coding = self.coding.ok_or_else(no_coding)?;
        // One chunk may hold thousands of messages that each inflate a thousandfold, so other tasks get a turn.
        tokio::task::yield_now().await;
        Ok((coding.decompress(bytes, self.limit, &mut lease)?, lease))
    }
}

pub fn frame(message: &impl Message, coding: Option<Coding>) -> Result<Vec<u8>, jitney_protocol::Error> {
    grpc_frames::frame(message, coding.map(|coding| move |plain: &[u8]| coding.compress(plain)))
}
