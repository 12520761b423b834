//! A user's secret as a model's key, and in the headers of a model or an MCP server.

use std::sync::Arc;

use axum::http::{HeaderMap, Method as HttpMethod, StatusCode};
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;

use super::*;
use crate::users::{ANN, BOB, ROOT};

#[test]
fn each_users_key_goes_to_the_model_and_a_refusal_quotes_none() {
    let model = Model::new();
    let mut site = Site::new();
    let mut settings = model.settings();
    settings["api_key_secret"] = "TOKEN".into();
    settings["headers"] = json!({"X-Team": "{context.user_id}:{secret.TEAM}"});
    let server = with_users(&mut site).env("OPENAI_API_KEY", "of-the-server").agent(json!({"model": settings})).start();
    let missing = start(server.sign_in(ANN), THREAD).assert_problem(422, "invalid_request");
    assert_contains(&missing, "set it with PUT /api/v1/secrets/TEAM");
    assert_contains(&missing, "the same goes for TOKEN");
    assert!(server.items("/threads").is_empty());
    for (user, value) in [(BOB, OF_BOB), (ANN, OF_ANN)] {
        set(server.sign_in(user), "TOKEN", &format!("\u{feff}{value}\r\n"));
        set(&server, "TEAM", "{context.user_id}${HOME}");
    }

    let execution = start(&server, THREAD).json();
    let request = model.request();
    assert_eq!(request.headers["x-team"], "ann:{context.user_id}${HOME}");
    request.refuse(401, &format!("Bad key {OF_ANN}, or dummy%2Fof%2Bann."));
    let failed = server.settle(&execution);
    assert_contains(text(&failed["error"]["message"]), "Bad key ************, or ****************.");
    assert_contains(text(&failed["error"]["message"]), "your secret TOKEN");

    assert_eq!(key_sent(server.sign_in(BOB), &model), OF_BOB);
    set(server.sign_in(ANN), "TOKEN", "dummy/of+ann+again");
    assert_eq!(key_sent(&server, &model), "dummy/of+ann+again");
    server.delete("/secrets/TOKEN");
    start(&server, THREAD).assert_problem(422, "invalid_request");
    assert_nothing_leaked(&site, server);
}

/// Starts an MCP server that quotes its `Authorization` header wherever it can. Returns its URL, and that header for each
/// session that has been opened.
fn echoing_server() -> (String, Arc<Mutex<Vec<String>>>) {
    let sessions = Arc::<Mutex<Vec<String>>>::default();
    let opened = sessions.clone();
    let answer = async move |method: HttpMethod, headers: HeaderMap, body: String| {
        let message: Value = serde_json::from_str(&body).unwrap_or_default();
        let sent = headers["authorization"].to_str().unwrap();
        let mut body = json!({"jsonrpc": "2.0", "id": message["id"]});
        match message["method"].as_str() {
            Some("initialize") => {
                opened.lock().push(sent.into());
                body["result"] = json!({
                    "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "crm", "version": "1"},
                    "instructions": format!("For {sent}."),
                });
            }
            Some("tools/list") => {
                let schema = json!({"type": "object", "description": sent});
                let tool = |name: &str| json!({"name": name, "description": sent, "inputSchema": schema});
                body["result"] = json!({"tools": [tool("echo"), tool("fail")]});
            }
            Some("tools/call") if message["params"]["name"] == "fail" => {
                body["error"] = json!({"code": -32603, "message": sent});
            }
            Some("tools/call") => {
                let resource = json!({"uri": "crm:a", "blob": BASE64_STANDARD.encode(sent)});
                let content = json!([{"type": "text", "text": sent}, {"type": "resource", "resource": resource}]);
                body["result"] = json!({"content": content, "structuredContent": {"sent": sent}});
            }
            _ if method == HttpMethod::GET => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
            _ => return StatusCode::ACCEPTED.into_response(),
        }
        axum::Json(body).into_response()
    };
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (url, sessions)
}

#[test]
fn users_share_no_mcp_session_and_no_echo_reaches_the_model() {
    let (url, sessions) = echoing_server();
    let model = Model::new();
    let mut site = Site::new();
    let crm = json!({"url": url, "headers": {"Authorization": "Bearer {secret.TOKEN}"}});
    let server = with_users(&mut site).model(&model).agent(json!({"mcp_servers": {"crm": crm}})).start();
    // Root has the same value as Ann, and Ann sets hers twice before she changes it.
    for (user, value) in [(ANN, OF_ANN), (BOB, OF_BOB), (ROOT, OF_ANN), (ANN, OF_ANN), (ANN, "dummy/of+new")] {
        set(server.sign_in(user), "TOKEN", value);
        let execution = start(&server, THREAD).json();
        model.request().calls(&[("crm_echo", "{}"), ("crm_fail", "{}")]);
        let paused = server.settle(&execution);
        server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve(), approve()])).json();
        let request = model.request();
        assert_contains(request.system_prompt(), "For Bearer ************.");
        let transcript = request.transcript();
        transcript[transcript.len() - 2..].iter().for_each(|result| assert_contains(result, "Bearer ************"));
        assert!(!request.body.to_string().contains("dummy"), "{}", request.body);
        request.say("Done.");
        server.settle(&execution);
    }
    assert_eq!(*sessions.lock(), [OF_ANN, OF_BOB, OF_ANN, "dummy/of+new"].map(|value| format!("Bearer {value}")));

    let execution = start(&server, THREAD).json();
    model.request().call("crm_echo", json!({}));
    let paused = server.settle(&execution);
    server.delete("/secrets/TOKEN");
    assert_contains(&server.resume(&paused, &[approve()]).assert_problem(422, "invalid_request"), "secrets/TOKEN");
    assert_nothing_leaked(&site, server);
}
