//! One HTTP/1.1 connection.
//!
//! A generator often shares its cores with the server that it measures, so a request here costs one write of
//! ready-made bytes and one read, with no header map, channel or second task.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use httparse::Status;
use jitney_protocol::headers::JSON_LENGTH;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::either::Either;

use super::{
    endpoint::Endpoint,
    failure::{Cause, Failure},
    tls::Stream,
    transport::{Reply, check_reply_size},
};

pub const JSON: &str = "application/json";
const MAX_HEADERS: usize = 100;
/// Bounds a head, a chunk's size line and the trailers.
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_ERROR_BYTES: usize = 4 << 10;
const READ_SIZE: usize = 4 << 10;

pub struct Body<'a> {
    pub bytes: &'a [u8],
    pub content_type: &'static str,
    /// Where binary tensors begin, if it has any.
    pub json_length: Option<usize>,
}

impl<'a> Body<'a> {
    pub fn json(bytes: &'a [u8]) -> Self {
        Self { bytes, content_type: JSON, json_length: None }
    }
}

/// A request with a body is a POST, and one without is a GET.
pub fn encode(endpoint: &Endpoint, route: &str, custom: &HeaderMap, body: Option<Body<'_>>) -> Bytes {
    let mut headers = HeaderMap::new();
    headers
        .insert(header::HOST, endpoint.authority.as_str().parse().expect("an authority is a valid header"));
    if let Some(body) = &body {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(body.content_type));
        headers.insert(header::CONTENT_LENGTH, body.bytes.len().into());
        if let Some(length) = body.json_length {
            headers.insert(JSON_LENGTH, length.into());
        }
    }
    headers.extend(custom.clone());

    let (method, body) = body.map_or((Method::GET, &[][..]), |body| (Method::POST, body.bytes));
    let mut head = format!("{method} {}{route} HTTP/1.1\r\n", endpoint.prefix).into_bytes();
    for (name, value) in &headers {
        head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    [&head, &b"\r\n"[..], body].concat().into()
}

pub struct Connection {
    stream: Stream,
    buffer: BytesMut,
}

pub struct Response {
    pub keeps_alive: bool,
    status: StatusCode,
    framing: Framing,
    reply: Reply,
}

/// How the end of a body is found.
enum Framing {
    Length(usize),
    Chunked,
    UntilClose,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// An idle connection has nothing to read until the server closes it. Tokio knows without a system call.
    pub fn is_open(&mut self) -> bool {
        let socket = match &self.stream {
            Either::Left(socket) => socket,
            Either::Right(tls) => tls.get_ref().0,
        };
        socket.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub async fn exchange(&mut self, request: &[u8]) -> Result<Response, Failure> {
        // A server may refuse a large request and hang up before it is all written. Its reply says why.
        let written = self.write(request).await;
        let mut response = self.parse(Response::parse_head).await?;
        while response.status.is_informational() {
            response = self.parse(Response::parse_head).await?;
        }
        response.reply.body = match response.framing {
            Framing::Length(length) => self.take(length).await?,
            Framing::Chunked => self.read_chunks().await?,
            Framing::UntilClose => self.read_until_close().await?,
        };
        response.keeps_alive &= written.is_ok() && self.buffer.is_empty();
        Ok(response)
    }

    async fn write(&mut self, request: &[u8]) -> io::Result<()> {
        self.stream.write_all(request).await?;
        // TLS keeps what the socket did not take at once.
        self.stream.flush().await
    }

    /// Reads until `parser` finds a whole item, and consumes it.
    async fn parse<T>(&mut self, parser: fn(&[u8]) -> Parsed<T>) -> Result<T, Failure> {
        loop {
            if self.buffer.is_empty() {
                self.read_more(READ_SIZE).await?;
            }
            match parser(&self.buffer).map_err(|problem| Cause::MalformedReply.because(problem))? {
                Status::Complete((length, item)) => {
                    self.buffer.advance(length);
                    return Ok(item);
                }
                Status::Partial if self.buffer.len() > MAX_HEAD_BYTES => {
                    return Err(Cause::MalformedReply.because("its headers do not end"));
                }
                Status::Partial => self.read_more(READ_SIZE).await?,
            }
        }
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, Failure> {
        check_reply_size(length)?;
        while self.buffer.len() < length {
            self.read_more(length - self.buffer.len()).await?;
        }
        Ok(self.buffer.split_to(length).freeze())
    }

    async fn read_chunks(&mut self) -> Result<Bytes, Failure> {
        let mut body = Vec::new();
        while let size @ 1.. = self.parse(parse_chunk_size).await? {
            check_reply_size(body.len().saturating_add(size))?;
            body.extend_from_slice(&self.take(size + b"\r\n".len()).await?[..size]);
        }
        self.parse(skip_trailers).await?;
        Ok(body.into())
    }

    async fn read_until_close(&mut self) -> Result<Bytes, Failure> {
        loop {
            match self.stream.read_buf(&mut self.buffer).await {
                Ok(1..) => check_reply_size(self.buffer.len())?,
                // Many servers close a socket without first closing its TLS.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error.into()),
                _ => return Ok(self.buffer.split().freeze()),
            }
        }
    }

    async fn read_more(&mut self, room: usize) -> Result<(), Failure> {
        self.buffer.reserve(room);
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(Cause::Connection.because("the server closed it before the reply was complete")),
            _ => Ok(()),
        }
    }
}

/// An item and the bytes that it took, or what is wrong with it.
type Parsed<T> = Result<Status<(usize, T)>, &'static str>;

fn parse_chunk_size(bytes: &[u8]) -> Parsed<usize> {
    Ok(match httparse::parse_chunk_size(bytes).map_err(|_| "a chunk has no size")? {
        Status::Complete((length, size)) => Status::Complete((length, size.try_into().unwrap_or(usize::MAX))),
        Status::Partial => Status::Partial,
    })
}

fn skip_trailers(bytes: &[u8]) -> Parsed<()> {
    let mut trailers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    Ok(match httparse::parse_headers(bytes, &mut trailers).map_err(|_| "its trailers are not headers")? {
        Status::Complete((length, _)) => Status::Complete((length, ())),
        Status::Partial => Status::Partial,
    })
}

impl Response {
    fn parse_head(bytes: &[u8]) -> Parsed<Self> {
        const NOT_HTTP: &str =
            "it is not HTTP/1.1; for a gRPC port, use --protocol grpc, and for TLS, https://";
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(length) = head.parse(bytes).map_err(|_| NOT_HTTP)? else {
            return Ok(Status::Partial);
        };
        let status = head.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(NOT_HTTP)?;
        let (mut keeps_alive, mut framing) = (head.version == Some(1), Framing::UntilClose);
        let mut reply = Reply::default();
        for &httparse::Header { name, value } in head.headers.iter() {
            if name.eq_ignore_ascii_case("content-length") && !matches!(framing, Framing::Chunked) {
                let length = str::from_utf8(value).ok().and_then(|length| length.parse().ok());
                framing = Framing::Length(length.ok_or("its Content-Length is not a number")?);
            } else if name.eq_ignore_ascii_case("transfer-encoding") {
                framing = Framing::Chunked;
            } else if name.eq_ignore_ascii_case("connection") {
                keeps_alive &= !value.eq_ignore_ascii_case(b"close");
            } else {
                reply.read_header(name, value);
            }
        }
        if matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            framing = Framing::Length(0);
        }
        keeps_alive &= !matches!(framing, Framing::UntilClose);
        Ok(Status::Complete((length, Self { keeps_alive, status, framing, reply })))
    }

    pub fn into_reply(self) -> Result<Reply, Failure> {
        if self.status.is_success() {
            return Ok(self.reply);
        }
        let body = &self.reply.body[..self.reply.body.len().min(MAX_ERROR_BYTES)];
        let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let message = json["error"].as_str().or(json["error"]["message"].as_str());
        let message = message.map_or_else(|| String::from_utf8_lossy(body).into_owned(), Into::into);
        Err(Cause::Http(self.status).because(message))
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// The body and whether the connection may be reused, when `wire` arrives in pieces of this size.
    async fn receive(wire: String, piece: usize) -> Result<(Bytes, bool), String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        server.set_nodelay(true).unwrap();
        tokio::spawn(async move {
            for piece in wire.as_bytes().chunks(piece) {
                server.write_all(piece).await?;
                tokio::task::yield_now().await;
            }
            io::Result::Ok(())
        });
        let response = Connection::new(Either::Left(stream))
            .exchange(b"")
            .await
            .map_err(|failure| failure.to_string())?;
        let keeps_alive = response.keeps_alive;
        Ok((response.into_reply().map_err(|failure| failure.to_string())?.body, keeps_alive))
    }

    #[tokio::test]
    async fn every_framing_gives_the_body_however_it_is_cut() {
        let cases = [
            ("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello", true),
            ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello", true),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3;x\r\nllo\r\n0\r\n\r\n", true),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\na: b\r\n\r\n", true),
            ("HTTP/1.1 200 OK\r\nConnection: Close\r\nContent-Length: 5\r\n\r\nhello", false),
            ("HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello", false),
            ("HTTP/1.1 200 OK\r\n\r\nhello", false),
            ("HTTP/1.1 201 Created\r\nContent-Length: 5\r\n\r\nhello", true),
        ];
        for (wire, keeps_alive) in cases {
            for piece in [1, 7, 1000] {
                assert_eq!(receive(wire.into(), piece).await, Ok(("hello".into(), keeps_alive)), "{wire:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_bad_reply_is_named() {
        let endless = format!("HTTP/1.1 200 OK\r\na: {}", "b".repeat(2 * MAX_HEAD_BYTES));
        let cases = [
            ("HTTP/1.1 503 Busy\r\nContent-Length: 16\r\n\r\n{\"error\":\"full\"}", "HTTP 503: full"),
            ("HTTP/1.1 502 Bad Gateway\r\n\r\n<h1>no</h1>", "HTTP 502: <h1>no</h1>"),
            ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhello", "connection lost"),
            ("HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", "not a number"),
            ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n", "over 256 MiB"),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n", "over 256 MiB"),
            ("\0\0\x12\x04\0\0\0\0\0", "--protocol grpc"),
            (&endless, "headers do not end"),
        ];
        for (wire, expected) in cases {
            let error = receive(wire.into(), 1000).await.unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
