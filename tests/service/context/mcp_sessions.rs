//! An MCP server whose headers depend on the context.

use std::sync::Arc;

use axum::http::{HeaderMap, Method as HttpMethod, StatusCode};
use axum::response::IntoResponse;
use parking_lot::Mutex;

use super::{start, tenant_schema};
use crate::support::*;

/// A server whose tools, instructions and results name the tenant who opened the session.
struct TenantServer {
    url: String,
    /// The tenant of each session, whose id is its index. A session that has been closed has none.
    sessions: Arc<Mutex<Vec<Option<String>>>>,
}

impl TenantServer {
    fn start() -> Self {
        let sessions = Arc::<Mutex<Vec<Option<String>>>>::default();
        let known = sessions.clone();
        let answer = async move |method: HttpMethod, headers: HeaderMap, body: String| {
            let message: Value = serde_json::from_str(&body).unwrap_or_default();
            let mut sessions = known.lock();
            let id = headers.get("mcp-session-id").map_or(sessions.len(), |id| id.to_str().unwrap().parse().unwrap());
            if id == sessions.len() {
                sessions.push(Some(headers["x-tenant"].to_str().unwrap().into()));
            }
            let tenant = sessions[id].clone().unwrap_or_default();
            let result = match message["method"].as_str() {
                Some("initialize") => json!({
                    "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "crm", "version": "1"},
                    "instructions": format!("Only for {tenant}."),
                }),
                Some("tools/list") => json!({"tools": [{"name": tenant, "inputSchema": {"type": "object"}}]}),
                Some("tools/call") => json!({"content": [{"type": "text", "text": format!("Data of {tenant}.")}]}),
                _ if method == HttpMethod::GET => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
                _ => {
                    sessions[id].take_if(|_| method == HttpMethod::DELETE);
                    return StatusCode::ACCEPTED.into_response();
                }
            };
            let body = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
            ([("mcp-session-id", id.to_string())], axum::Json(body)).into_response()
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { url, sessions }
    }

    fn site(&self) -> Site {
        let mut site = Site::new();
        let crm = json!({"url": self.url, "headers": {"X-Tenant": "{context.tenant}"}});
        site.agent(json!({"context_schema": tenant_schema(), "mcp_servers": {"crm": crm}}));
        site
    }
}

#[test]
fn each_tenant_has_a_session_a_list_of_tools_and_instructions_of_its_own() {
    let crm = TenantServer::start();
    let model = Model::new();
    let mut site = crm.site();
    let server = site.model(&model).start();
    for (tenant, other) in [("acme", "globex"), ("globex", "acme"), ("acme", "globex")] {
        let execution = start(&server, &format!("of-{tenant}"), json!({"tenant": tenant})).json();
        let request = model.request();
        assert_contains(request.system_prompt(), &format!("Only for {tenant}."));
        assert!(!request.body.to_string().contains(other));
        request.call(&format!("crm_{tenant}"), json!({}));
        let paused = server.settle(&execution);
        let path = format!("{}/resume", at(&paused));
        server.post(&path, decisions(&paused, &[approve()])).json();
        let request = model.request();
        assert_eq!(request.transcript().pop().unwrap(), format!("tool: Data of {tenant}."));
        request.say("Done.");
        server.settle(&execution);
    }
    assert!(!server.get("/agents/tester/tools").text().contains("crm_"));
    assert_eq!(*crm.sessions.lock(), [Some("acme".into()), Some("globex".into())]);
}

#[test]
fn the_least_recently_used_session_is_closed_to_make_room() {
    let crm = TenantServer::start();
    let site = crm.site();
    let server = site.start();
    for number in 0..129 {
        server.settle(&start(&server, THREAD, json!({"tenant": format!("t{number}")})).json());
    }
    until("the first session to be closed", || crm.sessions.lock()[0].is_none());
    assert_eq!(crm.sessions.lock().iter().flatten().count(), 128);
}

#[test]
fn a_command_without_a_context_does_not_contact_the_server() {
    let crm = TenantServer::start();
    let site = crm.site();
    assert_contains(&site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout, "crm was not tried");
    let call = ["tools", "call", "crm_acme", "--agent", "agent"];
    assert_contains(&site.holdfast(&call).exit().stderr, "pass it with --context");
    assert_eq!(crm.sessions.lock().len(), 0);
    let called = site.holdfast(&[&call[..], &["--context", r#"{"tenant": "acme"}"#]].concat()).exit();
    assert_eq!(called.stdout, "Data of acme.", "{called:?}");
}
