//! One connection: TLS, then HTTP/1 or HTTP/2 as the client chooses, until it closes.

use std::{
    future::{pending, poll_fn},
    io::{self, IoSlice},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
    service::TowerToHyperService,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use tokio_util::{either::Either, sync::CancellationToken};

use crate::{
    api::routes::Role,
    net::gate::{Gate, Stage, with_middleware},
};

/// Once every request is answered, how long a connection may make no progress before shutdown gives up on it.
const LINGER: Duration = Duration::from_secs(5);
/// A peer that has vanished would otherwise count against `max_connections` for ever.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// This also bounds a request's headers. It is small, since each connection has one outside the memory budget.
const READ_BUFFER: usize = 128 << 10;
/// One gRPC channel may carry every caller, and the default of 200 would cap what can wait for a batch.
const STREAMS_PER_CONNECTION: u32 = 4096;
/// HTTP/2's own 64 KiB would cost an image several round trips.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
const FRAME_SIZE: u32 = 1 << 20;

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;
type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub async fn serve_connection(
    stream: TcpStream,
    gate: Arc<Gate>,
    closing: CancellationToken,
    answered: CancellationToken,
) -> Result<(), BoxError> {
    let Some(stream) = closing.run_until_cancelled(prepare(stream, &gate)).await.transpose()? else {
        return Ok(());
    };
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(READ_BUFFER);
    (builder.http2())
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION as usize)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE);
    let service = TowerToHyperService::new(with_middleware(gate.clone()));
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(ObservedStream { stream, gate: gate.clone() }), service));

    let has_aged = async {
        match gate.lifetime {
            Some(lifetime) => sleep(lifetime).await,
            None => pending().await,
        }
        // Over HTTP/1 the gate closes an aged connection, with a header in its next reply.
        if gate.stage.load() != Stage::Http2 {
            pending().await
        }
    };
    tokio::select! {
        biased;
        result = with_header_timeout(connection.as_mut(), &gate) => return result,
        () = closing.cancelled() => {}
        () = has_aged => {}
    }
    connection.as_mut().graceful_shutdown();
    match answered.run_until_cancelled(connection.as_mut()).await {
        Some(result) => result,
        None => while_it_makes_progress(connection).await.unwrap_or(Ok(())),
    }
}

async fn prepare(stream: TcpStream, gate: &Gate) -> Result<Stream, BoxError> {
    let limits = &gate.app.config.limits;
    // Without this, a reply of more than one segment waits 40 ms for a delayed acknowledgement.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    // A client that stops reading would hold its reply's share of the memory budget.
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(limits.body_timeout));

    let tls = gate.app.access.read().tls.clone().filter(|_| gate.role == Role::Everything);
    Ok(match tls {
        Some(tls) => {
            Either::Right(Box::new(timeout(limits.header_timeout, Box::pin(tls.accept(stream))).await??))
        }
        None => Either::Left(stream),
    })
}

/// Headers nearly always come in one read, so nearly every request goes without a timer.
async fn with_header_timeout(
    mut connection: Pin<&mut impl Future<Output = Result<(), BoxError>>>,
    gate: &Gate,
) -> Result<(), BoxError> {
    let mut timer = None;
    poll_fn(|cx| {
        let polled = connection.as_mut().poll(cx);
        if polled.is_ready() || !matches!(gate.stage.load(), Stage::New | Stage::Headers) {
            timer = None;
            return polled;
        }
        ready!(
            timer
                .get_or_insert_with(|| Box::pin(sleep(gate.app.config.limits.header_timeout)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err("its headers took longer than `header_timeout`".into()))
    })
    .await
}

/// A connection is woken only when its socket moves, so a slow reader is waited for and a silent peer is not.
async fn while_it_makes_progress<F: Future>(mut connection: Pin<&mut F>) -> Option<F::Output> {
    let mut silence = pin!(sleep(LINGER));
    poll_fn(|cx| match connection.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if silence.is_elapsed() => Poll::Ready(None),
        Poll::Pending => {
            silence.as_mut().reset(Instant::now() + LINGER);
            silence.as_mut().poll(cx).map(|()| None)
        }
    })
    .await
}

/// Tells the gate when a request's first bytes have come.
struct ObservedStream {
    stream: Stream,
    gate: Arc<Gate>,
}

impl AsyncRead for ObservedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        match self.gate.stage.load() {
            Stage::New if buffer.filled().starts_with(b"PRI * HTTP/2") => self.gate.stage.store(Stage::Http2),
            Stage::New | Stage::Idle => self.gate.stage.store(Stage::Headers),
            _ => {}
        }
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
