//! A call's messages, read within the limits.
//!
//! tonic's codec ends a stream at the first message that is too large or will not inflate. Here such a message
//! is passed over, so that it fails alone, and the limit and its errors are the same as on REST.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use jitney_protocol::grpc_frames::{self, Event, Frames};
use prost::Message;
use tokio::time::timeout;

use crate::{
    api::compression::Coding,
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
        let (limit, mut lease) = (self.limit, None);
        loop {
            match self.frames.next_event() {
                Some(Event::Starts { length, has_arrived }) => {
                    let lease = lease.insert(self.app.common_account.lease());
                    // A message that has fully arrived allocates nothing more. Its model's account checks it later.
                    let admitted = match (length > limit, has_arrived) {
                        (true, _) => Err(Failure::too_large(limit)),
                        (false, true) => Ok(()).map(|()| lease.set(length)),
                        (false, false) => lease.grow(length),
                    };
                    if let Err(failure) = admitted {
                        self.frames.skip();
                        return Some(Err(failure));
                    }
                }
                Some(Event::Message { bytes, is_compressed }) => {
                    let lease = lease.expect("a message starts before it ends");
                    return Some(if is_compressed {
                        self.inflate(&bytes, lease).await
                    } else {
                        Ok((bytes, lease))
                    });
                }
                None => {
                    if let Err(failure) = self.read_more().await {
                        (self.body, self.frames) = Default::default();
                        return failure.map(Err);
                    }
                }
            }
        }
    }

    /// `Err(None)` is the normal end of the stream.
    async fn read_more(&mut self) -> Result<(), Option<Failure>> {
        let (is_in_a_message, pause) = (self.frames.is_in_a_message(), self.app.config.limits.body_timeout);
        let frame = match self.may_idle && !is_in_a_message {
            true => self.body.frame().await,
            false => timeout(pause, self.body.frame()).await.map_err(|_| Failure::stalled(pause))?,
        };
        let cut_short = || Failure::new(Cause::Invalid, "the stream ended in the middle of a message");
        let frame = frame.and_then(Result::ok).ok_or_else(|| is_in_a_message.then(cut_short))?;
        self.frames.feed(frame.into_data().unwrap_or_default());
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
