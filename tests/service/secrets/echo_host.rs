//! A host that sends back the `Authorization` header that it got last, in the way that the request's path names.

use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::GzEncoder;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::support::{RUNTIME, TestAuthority};

type SeenHeaders = Arc<Mutex<Vec<HeaderMap>>>;

pub struct EchoHost {
    /// `NAME:PORT`.
    pub at: String,
    pub url: String,
    seen: SeenHeaders,
}

impl EchoHost {
    /// Listens on loopback, with a certificate for `name`.
    pub fn with_tls(authority: &TestAuthority, name: &str) -> Self {
        let seen = SeenHeaders::default();
        let at = format!("{name}:{}", authority.serve(name, app(&seen)));
        Self { url: format!("https://{at}"), at, seen }
    }

    pub fn plain() -> Self {
        let seen = SeenHeaders::default();
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let at = listener.local_addr().unwrap().to_string();
        RUNTIME.spawn(axum::serve(listener, app(&seen)).into_future());
        Self { url: format!("http://{at}"), at, seen }
    }

    /// Returns the value of one header in each request so far. It is empty where a request lacked the header.
    pub fn seen(&self, name: &str) -> Vec<String> {
        let value = |headers: &HeaderMap| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        self.seen.lock().iter().map(value).collect()
    }
}

fn app(seen: &SeenHeaders) -> axum::Router {
    axum::Router::new().fallback(answer).with_state(seen.clone())
}

async fn answer(State(seen): State<SeenHeaders>, request: Request) -> Response {
    let mut seen = seen.lock();
    seen.push(request.headers().clone());
    let last = seen.iter().rev().find_map(|headers| headers.get("authorization"));
    let echo = format!("{}\n", last.map_or("nothing", |value| value.to_str().unwrap()));
    let gzip = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    match request.uri().path() {
        "/ok" => "ok\n".into_response(),
        "/header" => [("x-echo", echo.trim())].into_response(),
        "/json" => echo.replace('/', r"\/").replace('+', r"\u002B").into_response(),
        "/form" => form_urlencoded::byte_serialize(echo.trim().as_bytes()).collect::<String>().into_response(),
        "/base64" => BASE64_STANDARD.encode(echo).into_response(),
        "/bytewise" => {
            let bytes = stream::iter(echo.into_bytes()).then(|byte| async move {
                tokio::task::yield_now().await;
                Ok::<_, std::io::Error>(vec![byte])
            });
            Body::from_stream(bytes).into_response()
        }
        "/endless" => {
            let first = stream::iter([Ok::<_, std::io::Error>(echo)]);
            Body::from_stream(first.chain(stream::pending())).into_response()
        }
        "/gzip" => ([("content-encoding", "gzip")], gzip(&echo.repeat(50_000))).into_response(),
        "/brotli" => ([("content-encoding", "br")], echo).into_response(),
        path if path == "/part" || request.headers().contains_key("range") => {
            (axum::http::StatusCode::PARTIAL_CONTENT, echo[..12].to_owned()).into_response()
        }
        _ => echo.into_response(),
    }
}
