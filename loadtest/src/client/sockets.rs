//! The client that uses real sockets, and its idle connections.

use std::{io, net::SocketAddr, time::Duration};

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio_util::either::Either;

use super::{
    endpoint::Endpoint,
    failure::{Cause, Failure},
    grpc,
    http1::{self, Body},
    tls::{self, Stream, Tls},
    transport::{Message, Reply, Transport},
};
use crate::base::{error::Error, text::printable};

/// A host that drops packets should not hold up its error message for a whole `--timeout`.
const MAX_FIRST_CONNECT: Duration = Duration::from_secs(5);

pub struct Client {
    endpoint: Endpoint,
    address: SocketAddr,
    tls: Option<Tls>,
    headers: HeaderMap,
    timeout: Duration,
    // These are stacks, so that a steady load reuses the same few connections. Each holds at most the peak
    // number of requests in flight.
    idle_http1: Mutex<Vec<http1::Connection>>,
    idle_grpc: Mutex<Vec<grpc::Connection>>,
}

impl Client {
    /// Finds the first of the host's addresses that accepts a connection, and uses only that one.
    pub async fn connect(
        endpoint: &Endpoint,
        tls: Option<Tls>,
        headers: HeaderMap,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (url, patience) = (endpoint.to_string(), timeout.min(MAX_FIRST_CONNECT));
        let first = async {
            let addresses: Vec<_> = lookup_host(endpoint.host_and_port()).await?.collect();
            let stream = TcpStream::connect(&*addresses).await?;
            Ok((stream.peer_addr()?, stream))
        };
        let (address, stream) = (within(patience, first).await)
            .map_err(|cause| Error::Unreachable { url: url.clone(), cause: cause.to_string() })?;
        if let Some(tls) = &tls {
            let handshake = within(patience, tls.connect(stream)).await;
            handshake.map_err(|error| Error::Tls { url, cause: printable(tls::explain(&error)) })?;
        }
        let (idle_http1, idle_grpc) = Default::default();
        Ok(Self { endpoint: endpoint.clone(), address, tls, headers, timeout, idle_http1, idle_grpc })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub fn get(&self, route: &str) -> Message {
        Message::Http1(http1::encode(&self.endpoint, route, &self.headers, None))
    }

    pub fn post(&self, route: &str, body: Body<'_>) -> Message {
        Message::Http1(http1::encode(&self.endpoint, route, &self.headers, Some(body)))
    }

    /// `method` is one of the Open Inference Protocol's.
    pub fn grpc(&self, method: &str, message: &impl prost::Message) -> Message {
        Message::Grpc(grpc::head(&self.endpoint, method, &self.headers).into(), grpc::frame(message))
    }

    /// Sends one request outside any load.
    pub async fn call(&self, message: &Message) -> Result<Reply, Failure> {
        let late = |_| Err(Cause::Timeout.because(format!("no reply within {:?}", self.timeout)));
        tokio::time::timeout(self.timeout, self.send(message)).await.unwrap_or_else(late)
    }

    async fn open(&self) -> Result<Stream, Failure> {
        let failed = |error: io::Error| Cause::Connect.because(error.to_string());
        let stream = TcpStream::connect(self.address).await.map_err(failed)?;
        stream.set_nodelay(true)?;
        match &self.tls {
            // Boxed, or every request's future would be as large as a handshake's.
            Some(tls) => Box::pin(tls.connect(stream)).await.map_err(failed),
            None => Ok(Either::Left(stream)),
        }
    }
}

async fn within<T>(time: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(time, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

impl Transport for Client {
    fn close_idle_connections(&self) {
        self.idle_http1.lock().clear();
        self.idle_grpc.lock().clear();
    }

    /// If this is cancelled or the connection fails, the connection is dropped and never reused.
    async fn send(&self, message: &Message) -> Result<Reply, Failure> {
        match message {
            Message::Http1(request) => {
                let mut connection = match take(&self.idle_http1, http1::Connection::is_open) {
                    Some(connection) => connection,
                    None => http1::Connection::new(self.open().await?),
                };
                let response = connection.exchange(request).await?;
                if response.keeps_alive {
                    self.idle_http1.lock().push(connection);
                }
                response.into_reply()
            }
            Message::Grpc(head, body) => {
                let mut connection = match take(&self.idle_grpc, grpc::Connection::is_open) {
                    Some(connection) => connection,
                    None => Box::pin(grpc::Connection::new(self.open().await?)).await?,
                };
                let response = connection.exchange(head, body).await?;
                self.idle_grpc.lock().push(connection);
                response.into_reply()
            }
        }
    }
}

/// The newest idle connection that the server has not closed.
fn take<C>(idle: &Mutex<Vec<C>>, is_open: fn(&mut C) -> bool) -> Option<C> {
    std::iter::from_fn(|| idle.lock().pop()).find_map(|mut idle| is_open(&mut idle).then_some(idle))
}
