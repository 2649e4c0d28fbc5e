//! One connection: TLS, then HTTP/1 or HTTP/2 as the client chooses, until it closes.
//!
//! The connection table times each of these steps, and ends the task of one that takes too long.

use std::{
    future::{pending, poll_fn},
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep},
};
use tokio_util::{either::Either, sync::CancellationToken};

use crate::{
    api::routes::Role,
    net::{gate::Gate, repoll::repolling, stream::ObservedStream},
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
/// The kernel would otherwise take megabytes of a reply at a time, and a slow reader would seem to have stopped.
#[cfg(target_os = "linux")]
const MOST_UNSENT_IN_KERNEL: u32 = 256 << 10;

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
    let is_http2 = stream.is_http2();
    let builder = if is_http2 { builder.http2_only() } else { builder.http1_only() };
    let service = service_fn(|request| gate.clone().serve(request));
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    let has_aged = async {
        // Over HTTP/1 the gate closes an aged connection, with a header in its next reply.
        match gate.lifetime.filter(|_| is_http2) {
            Some(lifetime) => sleep(lifetime).await,
            None => pending().await,
        }
    };
    tokio::select! {
        biased;
        result = repolling(connection.as_mut()) => return result,
        () = closing.cancelled() => {}
        () = has_aged => {}
    }
    connection.as_mut().graceful_shutdown();
    match answered.run_until_cancelled(connection.as_mut()).await {
        Some(result) => result,
        None => while_it_makes_progress(connection).await.unwrap_or(Ok(())),
    }
}

async fn prepare(stream: TcpStream, gate: &Gate) -> Result<ObservedStream, BoxError> {
    // Without this, a reply of more than one segment waits 40 ms for a delayed acknowledgement.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
    #[cfg(target_os = "linux")]
    {
        // This also ends a connection whose reply has reached the kernel, and is never read.
        let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(gate.app.config.limits.body_timeout));
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MOST_UNSENT_IN_KERNEL);
    }

    let tls = gate.app.access.read().tls.clone().filter(|_| gate.role == Role::Everything);
    let stream = match tls {
        Some(tls) => Either::Right(Box::new(Box::pin(tls.accept(stream)).await?)),
        None => Either::Left(stream),
    };
    Ok(ObservedStream::sniff(stream, gate.activity.clone()).await?)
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
