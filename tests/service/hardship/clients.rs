//! Clients that never finish a request, never read the answer, or hold every connection.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::clock::Clock;
use crate::support::*;

const START: &str = "POST /api/v1/executions HTTP/1.1\r\nHost: localhost\r\n";

fn connect(server: &Server, opening: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    stream.write_all(opening.as_bytes()).unwrap();
    stream
}

/// Returns whether a response, or the end of the stream, is ready to be read.
fn has_news(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let is_quiet = stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    stream.set_nonblocking(false).unwrap();
    !is_quiet
}

fn status_line(mut stream: &TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

#[test]
fn a_request_that_stalls_or_trickles_is_cut_off_and_changes_nothing() {
    let mut site = Site::new();
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let server = site.start();
    server.run("Go.");
    let upload = "PUT /api/v1/threads/main/files/workspace/a HTTP/1.1\r\nHost: localhost\r\n";
    // A quick beginning earns no time for later.
    let body = format!("Content-Length: 9000000\r\n\r\n{{\"input\": \"Go.\"}}{}", " ".repeat(8 << 20));
    for (opening, trickle) in [START, upload].into_iter().flat_map(|opening| [(opening, ""), (opening, " ")]) {
        let mut stream = connect(&server, &format!("{opening}{body}"));
        let mut seconds = 0;
        until("the refusal", || {
            let _ = stream.write_all(trickle.as_bytes());
            clock.hasten(2);
            seconds += 2;
            has_news(&stream)
        });
        assert!(seconds < 4000, "it was waited for for {seconds} s");
        assert_eq!(status_line(&stream), "HTTP/1.1 408");
    }
    for trickle in ["", "a"] {
        let mut stream = connect(&server, &format!("{START}X-Endless: "));
        until("the end", || {
            let _ = stream.write_all(trickle.as_bytes());
            clock.hasten(5);
            has_news(&stream)
        });
    }
    until("the server to answer", || RUNTIME.block_on(server.bare(Method::GET, "/readyz").send()).is_ok());
    assert_eq!(server.items("/executions").len(), 1);
    server.file("a").assert_problem(404, "not_found");
}

#[test]
fn a_subscriber_that_never_reads_holds_nothing_up_and_is_dropped() {
    let mut site = Site::new();
    let model = Model::new();
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    let deaf = connect(&server, &format!("GET /api/v1{}/events HTTP/1.1\r\nHost: localhost\r\n\r\n", at(&execution)));
    assert_eq!(status_line(&deaf), "HTTP/1.1 200");

    // Its events are more than the sockets' buffers hold.
    request.say(&"a".repeat(6 << 20));
    assert_eq!(server.settle(&execution)["status"], "completed");
    until("the reset", || {
        clock.hasten(10);
        deaf.take_error().unwrap().is_some()
    });
}

#[test]
fn a_crowd_of_connections_leaves_descriptors_for_running_threads() {
    let mut site = Site::new();
    let model = Model::new();
    let server =
        site.launcher(&["sh", "-c", r#"ulimit -n 256 && exec "$0" "$@""#]).auto_approve().model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    let crowd: Vec<_> =
        (0..256).map(|_| connect(&server, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")).collect();
    server.await_log("192 connections are open");

    request.call("write_file", json!({"file_path": "a", "content": "written"}));
    model.request().say("Done.");
    for stream in crowd {
        assert_eq!(status_line(&stream), "HTTP/1.1 200");
    }
    assert_eq!(server.settle(&execution)["status"], "completed");
    assert_eq!(server.file("a").text(), "written");
}

#[test]
fn large_bodies_share_a_bounded_room() {
    let site = Site::new();
    let server = site.start();
    let length = 32 << 20;
    let large = || json!({"input": "Go.", "metadata": {"a": "a".repeat(2 << 20)}});
    let almost = vec![b' '; length - 1];
    let half_sent = |_| {
        let mut stream = connect(&server, &format!("{START}Content-Length: {length}\r\n\r\n"));
        stream.write_all(&almost).unwrap();
        stream
    };
    let crowd: Vec<_> = (0..16).map(half_sent).collect();
    until("a refusal", || server.post("/executions", large()).status == 503 || crowd.iter().any(has_news));
    assert_eq!(server.run("A small one.")["status"], "completed");
    drop(crowd);
    until("room", || server.post("/executions", large()).status == 422);
}

/// Returns the `grpc-status` and the `grpc-message` with which a start is refused.
async fn refusal_of(address: String, body: reqwest::Body) -> [String; 2] {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let request = client.post(format!("http://{address}/holdfast.v1.Executions/StartExecution")).timeout(TEST_TIMEOUT);
    let response = request.header("content-type", "application/grpc").body(body).send().await.unwrap();
    ["grpc-status", "grpc-message"].map(|name| response.headers()[name].to_str().unwrap().replace("%20", " "))
}

fn serve_grpc(site: &mut Site) -> (Server, String) {
    let server = site.env("HOLDFAST_GRPC_LISTEN", "127.0.0.1:0").start();
    let address = server.await_log("gRPC is at ");
    (server, address)
}

#[test]
fn a_grpc_request_that_stalls_is_cut_off() {
    let mut site = Site::new();
    let Some(mut clock) = Clock::of(&mut site) else { return };
    let (_server, address) = serve_grpc(site.env("HOLDFAST_HEARTBEAT_SECONDS", "3600"));
    let half = stream::iter([std::io::Result::Ok(Bytes::from_static(b"\0\0\0\0\x05\x0a"))]).chain(stream::pending());
    let call = RUNTIME.spawn(refusal_of(address, reqwest::Body::wrap_stream(half)));
    until("the refusal", || {
        clock.hasten(1);
        call.is_finished()
    });
    let [status, message] = RUNTIME.block_on(call).unwrap();
    assert_eq!(status, "4");
    assert_contains(&message, "came too slowly");
}

#[test]
fn a_grpc_request_of_countless_values_is_refused_before_it_is_decoded() {
    let mut site = Site::new();
    let (_server, address) = serve_grpc(&mut site);
    let field = |number: u8, content: &[u8]| {
        let mut bytes = vec![number << 3 | 2];
        prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
        [&bytes, content].concat()
    };
    let refusal = |request: Vec<u8>| {
        let framed = [&[0][..], &u32::try_from(request.len()).unwrap().to_be_bytes(), &request].concat();
        RUNTIME.block_on(refusal_of(address.clone(), framed.into()))
    };
    // One message, of that many empty blocks.
    let blocks = |count: usize| field(2, &field(2, b"").repeat(count));
    assert_eq!(refusal(blocks(1_000_000)), ["8", "the request holds more than 1000000 messages and map entries"]);
    assert_contains(&refusal(blocks(1000))[1], "a block needs one of");
    // The same bytes count for nothing in a text.
    assert_contains(&refusal([field(1, &field(2, b"").repeat(1_000_001)), blocks(1)].concat())[1], "give one of");
}
