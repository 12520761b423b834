//! Progress notifications, against a server in this process.

use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::*;
use crate::mcp::connection::{Connection, Greeting};

/// Never answers a call, but keeps reporting progress. It uses the call's token only if `own_token` is set.
async fn endless_server(stream: DuplexStream) {
    let (input, mut output) = tokio::io::split(stream);
    let mut lines = BufReader::new(input).lines();
    let mut send = async |message: Value| output.write_all(format!("{message}\n").as_bytes()).await.is_ok();
    while let Ok(Some(line)) = lines.next_line().await {
        let request: Value = serde_json::from_str(&line).unwrap();
        if request["method"] == "initialize" {
            let info = json!({"name": "test", "version": "1"});
            let result = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info});
            send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).await;
        } else if request["method"] == "tools/call" {
            let token = match request["params"]["arguments"]["own_token"] == true {
                true => request["params"]["_meta"]["progressToken"].clone(),
                false => json!("another call's"),
            };
            let params =
                json!({"progressToken": token, "progress": 1, "total": 3, "message": format!("Sent\n{SECRET}")});
            let mut ticks = tokio::time::interval(Duration::from_millis(20));
            while send(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})).await {
                ticks.tick().await;
            }
        }
    }
}

/// How a call with a `timeout` of 2 seconds and a `max_timeout` of 2.5 fails, and its live output.
async fn call_endless_server(own_token: bool) -> (Failure, String) {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    tokio::spawn(endless_server(theirs));
    let (input, output) = tokio::io::split(ours);
    let connection = Connection::open(AsyncRwTransport::new(input, output), Greeting::Initialize).await.ok().unwrap();
    let transport =
        McpTransport::Stdio { command: vec!["${TOKEN}".into()], env: Default::default(), folder: "/".into() };
    let settings = McpServer {
        timeout: Duration::from_secs(2),
        max_timeout: Duration::from_millis(2500),
        ..server("s", transport)
    };
    let link = Link::new(&settings, &|name| (name == "TOKEN").then(|| SECRET.into())).unwrap();
    link.set_connection(connection).await;

    let mut shown = String::new();
    let mut on_output = |line: &str| shown.push_str(line);
    let args = serde_json::from_value(json!({"own_token": own_token})).unwrap();
    let outcome = call::call(&link, "t", args, &CancellationToken::new(), ProgressOutput::new(&mut on_output)).await;
    (outcome.unwrap_err(), shown)
}

#[tokio::test]
async fn progress_is_shown_and_keeps_a_call_alive_up_to_its_overall_limit() {
    let (failure, shown) = call_endless_server(true).await;
    assert!(failure.message.contains("max_timeout of 2.5 s"), "{}", failure.message);
    assert_eq!((failure.error.code, shown.lines().next()), (Code::Timeout, Some("[1/3] Sent [redacted]")));
}

#[tokio::test]
async fn another_calls_progress_does_neither() {
    let (failure, shown) = call_endless_server(false).await;
    assert!(failure.message.contains("did not answer within 2 s"), "{}", failure.message);
    assert_eq!((failure.error.code, shown.as_str()), (Code::Timeout, ""));
}
