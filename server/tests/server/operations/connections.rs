//! Clients that stall in each state of a connection, and honest ones that are only slow.

use std::time::Duration;

use futures_util::{
    StreamExt,
    future::{join, join_all, join5},
    stream,
};
use jitney_protocol::{
    grpc_frames::plain_frame, oip::grpc::encode_request, pb::inference::ModelStreamInferResponse,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::support::*;

const PREDICT: &str = "/v1/models/m:predict";
const BODY: &str = r#"{"instances": [[1]]}"#;
const MODEL_INFER: &str = "/inference.GRPCInferenceService/ModelInfer";
/// Its reply is as large as its input says.
const WIDE: &str = "input n INT64[1]\n y = ConstantOfShape(n)\n output y FP32[W]";

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const GOAWAY: &str = "\0\0\x08\x07";

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

/// The preface, the client's settings and its acknowledgement of the server's.
fn handshake(settings: &[u8]) -> Vec<u8> {
    [PREFACE, &frame(SETTINGS, 0, 0, settings), &frame(SETTINGS, 1, 0, &[])].concat()
}

fn post(stream: u8, path: &str) -> Vec<u8> {
    let field = |(name, value): (&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let fields = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", path)];
    frame(HEADERS, END_HEADERS, stream, &fields.map(field).concat())
}

fn whole_http1() -> Vec<u8> {
    (head(PREDICT, BODY.len()) + BODY).into()
}

fn whole_http2(stream: u8) -> Vec<u8> {
    [post(stream, PREDICT), frame(DATA, END_STREAM, stream, BODY.as_bytes())].concat()
}

/// Writes each piece apart, with a pause after it.
async fn send_apart(server: &Server, pieces: &[Vec<u8>]) -> TcpStream {
    let mut socket = server.begin("").await;
    for piece in pieces {
        socket.write_all(piece).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
    socket
}

async fn read_until(socket: &mut TcpStream, expected: &str) {
    let mut all = String::new();
    while !all.contains(expected) {
        let more = read_some(socket).await;
        assert!(!more.is_empty(), "{all:?} should contain {expected:?}");
        all += &more;
    }
}

async fn is_closed_soon(socket: &mut TcpStream) -> bool {
    timeout(Duration::from_secs(20), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

#[tokio::test]
async fn a_client_that_stops_within_a_handshake_or_headers_is_dropped() {
    let folder = Folder::with_models(&[("m", DOUBLE)]);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    folder.write("cert.pem", made.cert.pem());
    folder.write("key.pem", made.signing_key.serialize_pem());
    let with_tls =
        folder.start("serve m.onnx --header-timeout 1s --tls-certificate cert.pem --tls-key key.pem");
    let (tls, plain) = join(with_tls, Server::start(&[("m", DOUBLE)], "--header-timeout 1s")).await;

    let half_headers = post(3, PREDICT)[..20].to_vec();
    let cases = [
        ("silence", &plain, vec![]),
        ("half a TLS hello", &tls, vec![vec![22, 3, 1, 2, 0, 1]]),
        ("half a preface", &plain, vec![PREFACE[..10].into()]),
        ("a preface", &plain, vec![PREFACE.into()]),
        ("a preface and settings", &plain, vec![PREFACE.into(), frame(SETTINGS, 0, 0, &[])]),
        ("half a HEADERS frame", &plain, vec![handshake(&[]), half_headers.clone()]),
        ("no CONTINUATION", &plain, vec![handshake(&[]), frame(HEADERS, 0, 1, &[0x83])]),
        ("half a second HEADERS frame", &plain, vec![handshake(&[]), whole_http2(1), half_headers]),
        ("half of the headers", &plain, vec![b"POST /v2".into()]),
        ("half of the second headers", &plain, vec![whole_http1(), b"POST /v2".into()]),
        ("the same in one write", &plain, vec![[whole_http1(), b"POST /v2".into()].concat()]),
    ];
    join_all(cases.map(async |(name, server, pieces)| {
        assert!(is_closed_soon(&mut send_apart(server, &pieces).await).await, "{name}");
    }))
    .await;
}

#[tokio::test]
async fn honest_clients_outlast_the_timeouts() {
    let flags = "--header-timeout 1s --body-timeout 1s --batch-timeout-micros 1500000";
    let server = Server::start(&[("m", DOUBLE)], flags).await;
    let pause = || sleep(Duration::from_millis(1500));
    let kept_alive = async {
        let mut socket = server.begin(whole_http1()).await;
        read_until(&mut socket, "predictions").await;
        pause().await;
        socket.write_all(&whole_http1()).await.unwrap();
        read_until(&mut socket, "predictions").await;
    };
    let split_prefaces = join_all([1, 14, 16, 18, 23].map(async |at| {
        let mut socket =
            send_apart(&server, &[handshake(&[])[..at].into(), handshake(&[])[at..].into()]).await;
        pause().await;
        socket.write_all(&whole_http2(1)).await.unwrap();
        read_until(&mut socket, "predictions").await;
    }));
    let steady_body = async {
        let mut pieces = vec![(head(PREDICT, BODY.len() + 20_000) + BODY).into_bytes()];
        pieces.extend(vec![vec![b' '; 1000]; 20]);
        read_until(&mut send_apart(&server, &pieces).await, "predictions").await;
    };
    let steady_message = async {
        let message = encode_request("m", &request(&format!("x FP32 [{:?}]", vec![1; 5000])));
        let mut pieces = vec![handshake(&[]), post(1, MODEL_INFER)];
        pieces.extend(plain_frame(&message).unwrap().chunks(1000).map(|chunk| frame(DATA, 0, 1, chunk)));
        pieces.push(frame(DATA, END_STREAM, 1, &[]));
        read_until(&mut send_apart(&server, &pieces).await, "FP32").await;
    };
    let quiet_stream = async {
        let message = encode_request("m", &request("x FP32 [[1]]"));
        let late = stream::once(pause()).map(move |()| message.clone());
        let mut replies = server.stream::<_, ModelStreamInferResponse>("ModelStreamInfer", late).await;
        assert_eq!(replies.message().await.unwrap().unwrap().error_message, "");
    };
    join5(kept_alive, split_prefaces, steady_body, steady_message, quiet_stream).await;
}

#[tokio::test]
async fn a_trickle_holds_no_memory_and_is_cut_off() {
    let server = Server::start(&[("m", DOUBLE)], "--body-timeout 2s").await;
    let rest = (head(PREDICT, 64 << 20).into_bytes(), vec![b' ']);
    let prefix = frame(DATA, 0, 1, &[0, 4, 0, 0, 0]);
    let grpc = ([handshake(&[]), post(1, MODEL_INFER), prefix].concat(), frame(DATA, 0, 1, &[0]));
    // A gRPC error's text is compressed, so this looks for the header of the frame that holds it.
    let cases = [(&rest, "408 Request Timeout"), (&grpc, "\x01\x05\0\0\0\x01")].repeat(12);
    let trickles = join_all(cases.into_iter().map(async |((start, byte), expected)| {
        let mut socket = server.begin(start).await;
        for _ in 0..100 {
            if timeout(Duration::from_millis(200), read_until(&mut socket, expected)).await.is_ok() {
                return;
            }
            let _ = socket.write_all(byte).await;
        }
        panic!("a trickle never got {expected:?}");
    }));
    let others = async {
        sleep(Duration::from_millis(500)).await;
        assert!(server.metric("request_memory_bytes").await < 10_000.0);
        assert_eq!(server.post(PREDICT, BODY.to_owned() + &" ".repeat(1 << 20)).await.status, 200);
    };
    join(trickles, others).await;
}

#[tokio::test]
async fn uploads_that_stall_near_their_end_give_way_when_the_budget_is_full() {
    let server = Server::start(&[("m", DOUBLE)], "--memory-budget 16MiB --body-timeout 1h").await;
    let nearly_all = head(PREDICT, 6 << 20) + &" ".repeat((6 << 20) - 1);
    let mut stalled = join_all((0..2).map(|_| server.begin(&nearly_all))).await;
    server.wait_for("request_memory_bytes", f64::from((12 << 20) - 2)).await;
    server.post(PREDICT, BODY).await.assert_error(503, "`memory_budget`");
    read_until(&mut stalled[0], "coming slowly while others needed").await;
    assert_eq!(server.post(PREDICT, BODY).await.status, 200);
}

#[tokio::test]
async fn a_reply_that_is_not_taken_gives_its_memory_back() {
    let server = Server::start(&[("m", WIDE)], "--body-timeout 1s --merge-requests false").await;
    let body = r#"{"inputs": [{"name": "n", "datatype": "INT64", "shape": [1], "data": [4000000]}],
                   "parameters": {"binary_data_output": true}}"#;
    let (path, no_window) = ("/v2/models/m/infer", [0, 4, 0, 0, 0, 0]);
    let http1 = head(path, body.len()) + body;
    let http2 = [post(1, path), frame(DATA, END_STREAM, 1, body.as_bytes())].concat();
    let _never_reads = server.begin(&http1).await;
    let shut_windows = join_all([&no_window[..], &[]].map(async |settings| {
        assert!(is_closed_soon(&mut server.begin([handshake(settings), http2.clone()].concat()).await).await);
    }));
    let steady_reader = async {
        let (mut socket, mut megabyte) = (server.begin(&http1).await, vec![0; 1_000_000]);
        for _ in 0..16 {
            socket.read_exact(&mut megabyte).await.unwrap();
            sleep(Duration::from_millis(150)).await;
        }
    };
    join(shut_windows, steady_reader).await;
    server.wait_for("request_memory_bytes", 0.0).await;
}

#[tokio::test]
async fn idle_connections_expire_and_give_way_at_the_limit() {
    let expire = async {
        let server = Server::start(&[("m", DOUBLE)], "--idle-timeout 500ms --header-timeout 1s").await;
        let (mut http1, mut http2) = (server.begin(whole_http1()).await, server.begin(handshake(&[])).await);
        read_until(&mut http2, GOAWAY).await;
        assert!(is_closed_soon(&mut http1).await && is_closed_soon(&mut http2).await);
    };
    let streams = async {
        let flags = "--idle-timeout 500ms --header-timeout 1s --batch-timeout-micros 2500000";
        let server = Server::start(&[("m", DOUBLE)], flags).await;
        let silent = [handshake(&[]), post(1, "/inference.GRPCInferenceService/ModelStreamInfer")].concat();
        let watch =
            [handshake(&[]), post(1, "/grpc.health.v1.Health/Watch"), frame(DATA, END_STREAM, 1, &[0; 5])];
        let message = plain_frame(&encode_request("m", &request("x FP32 [[1]]"))).unwrap();
        let mut waiting = server.begin([silent.clone(), frame(DATA, 0, 1, &message)].concat()).await;
        let mut idle = [server.begin(silent).await, server.begin(watch.concat()).await];
        assert_eq!(join_all(idle.iter_mut().map(is_closed_soon)).await, [true; 2]);
        read_until(&mut waiting, "FP32").await;
    };
    let give_way = async {
        let server = Server::start(&[("m", DOUBLE)], "--max-connections 3").await;
        let mut busy = server.begin(head(PREDICT, BODY.len())).await;
        let mut oldest = server.begin(whole_http1()).await;
        read_until(&mut oldest, "predictions").await;
        sleep(Duration::from_secs(1)).await;
        let mut newer = server.begin(whole_http1()).await;
        read_until(&mut newer, "predictions").await;

        eventually(200, async || server.post(PREDICT, BODY).await.status.as_u16()).await;
        assert!(is_closed_soon(&mut oldest).await);
        for (socket, rest) in [(&mut busy, BODY.into()), (&mut newer, whole_http1())] {
            socket.write_all(&rest).await.unwrap();
            read_until(socket, "predictions").await;
        }
    };
    tokio::join!(expire, streams, give_way);
}

#[tokio::test]
async fn idle_connections_give_way_when_models_take_the_open_files() {
    let names: Vec<_> = (0..40).map(|at| format!("repo/m{at}/1/model")).collect();
    let sine = "input x FP32[N,1]\n y = Sin(x)\n output y FP32[N,1]";
    let folder = Folder::with_models(&Vec::from_iter(names.iter().map(|name| (&name[..], sine))));
    let arguments = format!("--nofile=128 {} serve repo", env!("CARGO_BIN_EXE_jitney"));
    let command = folder.command(std::path::Path::new("prlimit"), &arguments);
    let server = folder.start_command(command).await;
    let _idle = join_all((0..40).map(|_| server.begin("GET /v2 HTTP/1.1\r\nhost: a\r\n\r\n"))).await;
    let live = tokio::time::timeout(Duration::from_secs(40), server.get("/v2/health/live")).await;
    assert_eq!(live.expect("a connection should give way").status, 200);
    server.wait_for_log("cannot accept a connection").await;
}
