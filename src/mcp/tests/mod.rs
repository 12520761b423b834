//! The MCP client, against test servers.

mod http;
mod progress;
mod stdio;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use tokio_util::sync::CancellationToken;

use super::client::McpServerClient;
use super::progress::McpProgressOutput;
use super::*;
use crate::agent::{BadSetting, McpServerConfig, McpTransport};
use crate::core::protocol::{ToolArgs, ToolErrorCode};

const SECRET: &str = "sk-very-secret";

fn server_config(name: &str, transport: McpTransport) -> McpServerConfig {
    let timeout = Duration::from_secs(60);
    McpServerConfig {
        name: name.into(),
        transport,
        oauth: None,
        tools: None,
        idempotent: Vec::new(),
        on_demand: false,
        timeout,
        max_timeout: timeout,
    }
}

fn new_pool(servers: &[McpServerConfig]) -> Result<McpServerPool, BadSetting> {
    McpServerPool::with_env(servers, &|name| match name {
        "TOKEN" | "OPENAI_API_KEY" => Some(SECRET.into()),
        _ => std::env::var(name).ok(),
    })
}

async fn find_tool(servers: &McpServerPool, name: &str) -> Option<Arc<McpTool>> {
    servers.tools().await.tools.into_iter().find(|tool| tool.remote_name == name)
}

async fn call(tool: &McpTool, args: Value) -> Result<McpToolResult, McpCallError> {
    let args = serde_json::from_value(args).unwrap();
    match tool.call(args, None, &McpUserContact::default(), &CancellationToken::new(), &mut |_| {}).await? {
        McpCallOutcome::Finished(result) => Ok(result),
        McpCallOutcome::AwaitsUser(request) => panic!("there is nobody to ask {request:?}"),
    }
}

fn text_result(text: &str) -> Result<McpToolResult, McpCallError> {
    Ok(McpToolResult { content: vec![McpContent::Text(text.into())], is_error: false })
}

fn code_and_retryable(outcome: Result<impl std::fmt::Debug, McpCallError>) -> (ToolErrorCode, bool) {
    let error = outcome.unwrap_err().error;
    (error.code, error.retryable)
}

async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap();
}

#[test]
fn servers_can_be_shared_between_threads() {
    let servers = McpServerPool::new(&[]).unwrap();
    let listed = std::thread::spawn(move || futures_util::FutureExt::now_or_never(servers.tools()));
    assert!(
        listed
            .join()
            .unwrap()
            .is_some_and(|McpToolsAndWarnings { tools, warnings }| tools.is_empty() && warnings.is_empty())
    );
}
