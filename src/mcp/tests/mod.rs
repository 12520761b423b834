mod http;
mod progress;
mod stdio;

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::agent::McpTransport;
use crate::core::protocol::ToolErrorCode as Code;

const SECRET: &str = "sk-very-secret";

fn server(name: &str, transport: McpTransport) -> McpServer {
    let timeout = Duration::from_secs(60);
    McpServer { name: name.into(), transport, tools: None, on_demand: false, timeout, max_timeout: timeout }
}

fn servers(servers: &[McpServer]) -> Result<Servers, BadSetting> {
    Servers::with_env(servers, &|name| match name {
        "TOKEN" | "OPENAI_API_KEY" => Some(SECRET.into()),
        _ => std::env::var(name).ok(),
    })
}

async fn find(servers: &Servers, name: &str) -> Option<Arc<Tool>> {
    servers.tools().await.0.into_iter().find(|tool| tool.remote_name == name)
}

async fn call(tool: &Tool, args: Value) -> Result<Reply, Failure> {
    tool.call(serde_json::from_value(args).unwrap(), &CancellationToken::new(), &mut |_| {}).await
}

fn text(text: &str) -> Result<Reply, Failure> {
    Ok(Reply { content: vec![Content::Text(text.into())], is_error: false })
}

fn verdict(outcome: Result<Reply, Failure>) -> (Code, bool) {
    let error = outcome.unwrap_err().error;
    (error.code, error.retryable)
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap();
}

#[test]
fn servers_can_be_shared_between_threads() {
    let servers = Servers::new(&[]).unwrap();
    let listed = std::thread::spawn(move || futures_util::FutureExt::now_or_never(servers.tools()));
    assert!(listed.join().unwrap().is_some_and(|(tools, warnings)| tools.is_empty() && warnings.is_empty()));
}
