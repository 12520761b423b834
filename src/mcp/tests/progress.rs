//! Progress notifications, against a server in this process.

use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::*;
use crate::mcp::connection::{McpConnection, McpHandshake};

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
            let token = if request["params"]["arguments"]["own_token"] == true {
                request["params"]["_meta"]["progressToken"].clone()
            } else {
                json!("another call's")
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

/// Makes a call with a `timeout` of 2 seconds and a `max_timeout` of 2.5 seconds. Returns its error and its live
/// output.
async fn call_endless_server(own_token: bool) -> (McpCallError, String) {
    let (client_end, server_end) = tokio::io::duplex(1 << 16);
    tokio::spawn(endless_server(server_end));
    let (input, output) = tokio::io::split(client_end);
    let connection =
        McpConnection::open(AsyncRwTransport::new(input, output), McpHandshake::Initialize).await.ok().unwrap();
    let transport =
        McpTransport::Stdio { command: vec!["${TOKEN}".into()], env: Default::default(), folder: "/".into() };
    let settings = McpServerConfig {
        timeout: Duration::from_secs(2),
        max_timeout: Duration::from_millis(2500),
        ..server_config("s", transport)
    };
    let server_client = McpServerClient::new(&settings, &|name| (name == "TOKEN").then(|| SECRET.into())).unwrap();
    let server_client = Arc::new(server_client);
    server_client.set_connection(connection).await;

    let mut shown = String::new();
    let mut on_output = |line: &str| shown.push_str(line);
    let args = serde_json::from_value(json!({"own_token": own_token})).unwrap();
    let contact = McpUserContact::default();
    let call = call::McpCall::new(&server_client, "t", args, None, &contact);
    let outcome = call.run(McpProgressOutput::new(&mut on_output)).await;
    (outcome.unwrap_err(), shown)
}

#[tokio::test]
async fn progress_is_shown_and_keeps_a_call_alive_up_to_its_overall_limit() {
    let (failure, shown) = call_endless_server(true).await;
    assert!(failure.message.contains("max_timeout of 2.5 s"), "{}", failure.message);
    assert_eq!((failure.error.code, shown.lines().next()), (ToolErrorCode::Timeout, Some("[1/3] Sent [redacted]")));
}

#[tokio::test]
async fn another_calls_progress_is_not_shown_and_does_not_keep_a_call_alive() {
    let (failure, shown) = call_endless_server(false).await;
    assert!(failure.message.contains("did not answer within 2 s"), "{}", failure.message);
    assert_eq!((failure.error.code, shown.as_str()), (ToolErrorCode::Timeout, ""));
}
