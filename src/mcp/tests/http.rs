//! Servers that are reached over HTTP.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;

use super::*;

#[derive(Default)]
struct MockMcpServer {
    /// The only session that the server knows. A restart changes it.
    session: u32,
    /// If set, the server answers every call with this status in place of a result.
    status: Option<StatusCode>,
    calls: u32,
}

async fn handle_request(
    State(mock): State<Arc<Mutex<MockMcpServer>>>,
    headers: HeaderMap,
    Json(message): Json<Value>,
) -> Response {
    let mut mock = mock.lock();
    let session = mock.session.to_string();
    assert_eq!(headers["authorization"], format!("Bearer {SECRET}"));
    mock.calls += u32::from(message["method"] == "tools/call");
    let result = match (message["method"].as_str().unwrap(), mock.status) {
        ("initialize", _) => json!({
            "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "test", "version": "1"},
        }),
        _ if headers["mcp-session-id"] != session => return StatusCode::NOT_FOUND.into_response(),
        ("tools/list", _) => json!({"tools": [{"name": "t", "description": session, "inputSchema": {}}]}),
        ("tools/call", Some(StatusCode::BAD_REQUEST)) => {
            let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "No session"}});
            return (StatusCode::BAD_REQUEST, Json(error)).into_response();
        }
        ("tools/call", Some(status)) => return (status, SECRET).into_response(),
        ("tools/call", None) => json!({"content": [{"type": "text", "text": session}]}),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let body = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    ([("mcp-session-id", session)], Json(body)).into_response()
}

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    url
}

async fn start_mock() -> (String, Arc<Mutex<MockMcpServer>>) {
    let mock = Arc::<Mutex<MockMcpServer>>::default();
    let router =
        Router::new().route("/mcp", post(handle_request)).route("/mcp/", post(async || Redirect::temporary("/mcp")));
    (serve(router.with_state(mock.clone())).await, mock)
}

fn pool_with_header(url: &str, header: &str, value: &str) -> Result<McpServerPool, BadSetting> {
    let transport = McpTransport::Http { url: url.into(), headers: [(header.into(), value.into())].into() };
    new_pool(&[McpServerConfig { timeout: Duration::from_secs(10), ..server_config("h", transport) }])
}

fn pool_with_token(url: &str) -> McpServerPool {
    pool_with_header(url, "Authorization", "Bearer ${TOKEN}").unwrap()
}

#[tokio::test]
async fn a_restarted_server_is_initialised_again_and_listed_again() {
    let (url, mock) = start_mock().await;
    let servers = pool_with_token(&format!("{url}/mcp/"));
    let tool = find_tool(&servers, "t").await.unwrap();
    mock.lock().session = 1;
    assert_eq!(call(&tool, json!({})).await, text_result("1"));
    assert_eq!(mock.lock().calls, 2);
    assert_eq!(find_tool(&servers, "t").await.unwrap().spec.description, "1");
}

#[tokio::test]
async fn only_a_404_leads_to_a_resend_and_only_to_one() {
    let (url, mock) = start_mock().await;
    let tool = find_tool(&pool_with_token(&format!("{url}/mcp")), "t").await.unwrap();
    let cases = [
        (404, ToolErrorCode::Unavailable, 2),
        (403, ToolErrorCode::Unavailable, 1),
        (502, ToolErrorCode::OutcomeUnknown, 1),
        (400, ToolErrorCode::ToolFailed, 1),
    ];
    for (status, code, calls) in cases {
        *mock.lock() = MockMcpServer { status: StatusCode::from_u16(status).ok(), ..MockMcpServer::default() };
        let failure = call(&tool, json!({})).await.unwrap_err();
        assert_eq!((failure.error.code, mock.lock().calls), (code, calls), "{status}: {}", failure.message);
        assert!(!failure.message.contains(SECRET));
    }
}

#[tokio::test]
async fn headers_do_not_follow_a_redirect_elsewhere() {
    let elsewhere = format!("{}/mcp", start_mock().await.0);
    let url = serve(Router::new().fallback(async move || Redirect::temporary(&elsewhere))).await;
    let McpToolsAndWarnings { tools, warnings } = pool_with_token(&url).tools().await;
    assert!(tools.is_empty() && warnings[0].contains("307"), "{warnings:?}");
}

#[test]
fn a_bad_setting_is_named() {
    let key = |url, header, value| pool_with_header(url, header, value).err().unwrap().key;
    assert_eq!(key("ftp://a.test", "a", "b"), "mcp_servers.h.url");
    assert_eq!(key("http://me:pw@a.test", "a", "b"), "mcp_servers.h.url");
    assert_eq!(key("http://a.test", "Accept", "b"), "mcp_servers.h.headers.Accept");
    assert_eq!(key("http://a.test", "a", "${HOLDFAST_TEST_UNSET}"), "mcp_servers.h.headers.a");
}

/// A server of revision 2026-07-28 alone, whose tools are on two pages. `slow` takes two rounds, and `ask` wants input.
async fn handle_stateless_request(headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let method = message["method"].as_str().unwrap();
    let params = &message["params"];
    let has_header = |name: &str, value: &str| headers.get(name).is_some_and(|header| header == value);
    let version = &params["_meta"]["io.modelcontextprotocol/protocolVersion"];
    if version != "2026-07-28" || !has_header("mcp-protocol-version", "2026-07-28") || !has_header("mcp-method", method)
    {
        let error = json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32020, "message": "Too old"}});
        return (StatusCode::BAD_REQUEST, Json(error)).into_response();
    }
    let listed = |name: &str| json!([{"name": name, "inputSchema": {"type": "object"}}]);
    let mut result = match (method, params["name"].as_str(), params["requestState"].as_str()) {
        ("server/discover", ..) => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
        ("tools/list", ..) if params["cursor"] == "" => json!({"tools": listed("ask")}),
        ("tools/list", ..) => json!({"tools": listed("slow"), "nextCursor": ""}),
        (_, Some("slow"), Some(state)) => json!({"content": [{"type": "text", "text": state}]}),
        (_, Some("slow"), None) => json!({"resultType": "input_required", "requestState": "half done"}),
        _ => json!({"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}}),
    };
    if method != "tools/call" {
        result["ttlMs"] = 0.into();
        result["cacheScope"] = "private".into();
    }
    result.as_object_mut().unwrap().entry("resultType").or_insert("complete".into());
    Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
}

#[tokio::test]
async fn a_server_without_initialize_is_listed_past_an_empty_cursor_and_called_in_rounds() {
    let servers = pool_with_token(&serve(Router::new().route("/", post(handle_stateless_request))).await);
    let McpToolsAndWarnings { tools, warnings } = servers.tools().await;
    let [ask, slow] = &tools[..] else { panic!("{warnings:?}") };
    assert_eq!(call(slow, json!({})).await, text_result("half done"));
    let failure = call(ask, json!({})).await.unwrap_err();
    assert!(failure.message.contains("asks for input") && !failure.error.retryable, "{failure:?}");
}

#[tokio::test]
async fn variables_are_filled_into_the_url_and_hidden_when_the_server_quotes_it() {
    let (url, _mock) = start_mock().await;
    assert!(find_tool(&pool_with_token(&format!("${{UNSET_URL:-{url}}}/mcp?k=${{TOKEN}}")), "t").await.is_some());
    let quoting = Router::new().fallback(async |uri: axum::http::Uri| (StatusCode::GONE, format!("at:{uri}")));
    let url = serve(quoting).await;
    let McpToolsAndWarnings { warnings, .. } = pool_with_token(&format!("{url}/mcp?a=${{TOKEN}}")).tools().await;
    assert!(warnings[0].contains("a=[redacted]"), "{warnings:?}");
    assert_eq!(pool_with_header("http://${HOLDFAST_TEST_UNSET}/mcp", "a", "b").err().unwrap().key, "mcp_servers.h.url");
}

#[tokio::test]
async fn a_refusal_has_the_remedy_that_fits_what_was_sent() {
    for challenge in ["www-authenticate", "x-no-challenge"] {
        for (status, header, value, remedy) in [
            (401, "X-Tenant", "acme", "HTTP 401: it needs a token, and no header sends one. Add `headers:"),
            (403, "Authorization", "${HOLDFAST_TEST_UNSET:-}", "HTTP 403: it needs a token"),
            (401, "Authorization", "Bearer ${TOKEN}", "HTTP 401: it refused the credentials"),
            (403, "X-Api-Key", "${TOKEN}", "Check their scopes"),
        ] {
            let refusal = (StatusCode::from_u16(status).unwrap(), [(challenge, "Bearer")]);
            let url = serve(Router::new().fallback(async move || refusal)).await;
            let McpToolsAndWarnings { warnings, .. } = pool_with_header(&url, header, value).unwrap().tools().await;
            assert!(warnings[0].contains(remedy), "{warnings:?}");
        }
    }
}
