//! An MCP server that wants a token, together with its authorization server.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::support::*;

pub struct NotesServer {
    pub url: String,
    pub state: Arc<Mutex<NotesState>>,
}

#[derive(Default)]
pub struct NotesState {
    /// The account that each code, access token and refresh token stands for. A code or a refresh token works once.
    pub accounts: HashMap<String, String>,
    /// The account that opened each session, whose id is its index.
    pub sessions: Vec<String>,
    /// The `grant_type` of each request for tokens.
    pub grants: Vec<String>,
    pub revoked: Vec<String>,
}

fn fields(text: &str) -> HashMap<String, String> {
    form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

impl NotesServer {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url: format!("{origin}/mcp"), state: Arc::default() };
        let state = server.state.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| {
            std::future::ready(state.lock().answer(&origin, uri.path(), &headers, &body))
        };
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        server
    }

    /// Signs in at a link, and returns the URL that the browser is sent back to.
    pub fn consent(&self, link: &str, account: &str) -> reqwest::Url {
        let request = fields(link.split_once('?').unwrap().1);
        assert_eq!([&request["resource"], &request["scope"]], [self.url.as_str(), "notes"]);
        let code = format!("code-{}", request["code_challenge"]);
        self.state.lock().accounts.insert(code.clone(), account.into());
        let answer = [("code", &code), ("state", &request["state"])];
        reqwest::Url::parse_with_params(&request["redirect_uri"], answer).unwrap()
    }

    pub fn forget(&self, prefix: &str) {
        self.state.lock().accounts.retain(|token, _| !token.starts_with(prefix));
    }
}

impl NotesState {
    fn answer(&mut self, origin: &str, path: &str, headers: &HeaderMap, body: &str) -> Response {
        let document = match path {
            "/.well-known/oauth-protected-resource/mcp" => {
                json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin], "scopes_supported": ["notes"]})
            }
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "code_challenge_methods_supported": ["S256"],
                "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
                "registration_endpoint": format!("{origin}/register"), "revocation_endpoint": format!("{origin}/revoke"),
            }),
            "/register" => json!({"client_id": "holdfast"}),
            "/revoke" => {
                self.revoked.push(fields(body)["token"].clone());
                json!({})
            }
            "/token" => return self.give_tokens(&fields(body)),
            _ => return self.speak_mcp(headers, &serde_json::from_str(body).unwrap_or_default()),
        };
        Json(document).into_response()
    }

    fn give_tokens(&mut self, request: &HashMap<String, String>) -> Response {
        self.grants.push(request["grant_type"].clone());
        let Some(account) = self.accounts.remove(request.get("code").unwrap_or_else(|| &request["refresh_token"]))
        else {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"}))).into_response();
        };
        let tokens = ["access", "refresh"].map(|kind| format!("{kind}-t0ken-{}", self.grants.len()));
        self.accounts.extend(tokens.clone().map(|token| (token, account.clone())));
        Json(json!({"access_token": tokens[0], "refresh_token": tokens[1], "token_type": "Bearer"})).into_response()
    }

    fn speak_mcp(&mut self, headers: &HeaderMap, message: &Value) -> Response {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
        let token = header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
        let Some(account) = self.accounts.get(token).cloned() else {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
        };
        let session = header("mcp-session-id").map_or(self.sessions.len(), |id| id.parse().unwrap());
        if session == self.sessions.len() {
            self.sessions.push(account.clone());
        }
        let result = match message["method"].as_str() {
            Some("initialize") => json!({
                "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "notes", "version": "1"},
                "instructions": format!("These notes belong to {account}."),
            }),
            Some("tools/list") => json!({"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}),
            Some("tools/call") => {
                let text = format!("{account} in the session of {}, with {token}", self.sessions[session]);
                json!({"content": [{"type": "text", "text": text}]})
            }
            Some(_) => return StatusCode::ACCEPTED.into_response(),
            None => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
        };
        let body = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
        ([("mcp-session-id", session.to_string())], Json(body)).into_response()
    }
}
