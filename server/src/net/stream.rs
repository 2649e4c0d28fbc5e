//! A connection's bytes: which protocol they are in, and how far the client has got with its headers.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::{
    base::activity::Activity,
    net::http2_frames::{FrameTracker, PREFACE},
};

/// Room for the whole of most first requests, so that sniffing costs no extra read.
const FIRST_READ: usize = 4096;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct ObservedStream {
    stream: Stream,
    activity: Arc<Activity>,
    /// What was read to tell the protocol, and is yet to be passed on.
    sniffed: Vec<u8>,
    /// `None` over HTTP/1.
    frames: Option<FrameTracker>,
}

impl ObservedStream {
    /// Reads until the bytes are HTTP/2's preface or cannot become it. hyper takes a part of one for bad HTTP/1.
    pub async fn sniff(mut stream: Stream, activity: Arc<Activity>) -> io::Result<Self> {
        let mut sniffed = Vec::with_capacity(FIRST_READ);
        while sniffed.len() < PREFACE.len() && PREFACE.starts_with(&sniffed) {
            if stream.read_buf(&mut sniffed).await? == 0 {
                break;
            }
        }
        let is_http2 = sniffed.starts_with(PREFACE);
        let mut observed =
            Self { stream, activity, sniffed: Vec::new(), frames: is_http2.then(FrameTracker::default) };
        observed.observe(sniffed.strip_prefix(PREFACE).unwrap_or(&sniffed));
        Ok(Self { sniffed, ..observed })
    }

    pub fn is_http2(&self) -> bool {
        self.frames.is_some()
    }

    fn observe(&mut self, bytes: &[u8]) {
        match &mut self.frames {
            Some(frames) => {
                frames.feed(bytes);
                self.activity.set_unfinished(frames.unfinished());
            }
            None => self.activity.http1_bytes_came(bytes),
        }
    }
}

impl AsyncRead for ObservedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.sniffed.is_empty() {
            let count = self.sniffed.len().min(buffer.remaining());
            buffer.put_slice(&self.sniffed[..count]);
            self.sniffed = self.sniffed[count..].to_vec();
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.observe(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ObservedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
