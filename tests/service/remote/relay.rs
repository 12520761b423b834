//! An HTTP relay on loopback, between a parent and its remote subagent, that can spoil chosen requests.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::support::*;

/// Serves on a free port until it is dropped.
pub struct Listening {
    pub url: String,
    server: JoinHandle<std::io::Result<()>>,
}

impl Listening {
    pub fn new(router: Router) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, server: RUNTIME.spawn(axum::serve(listener, router).into_future()) }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub enum RelayFault {
    /// Passes the request on, and never answers.
    Swallow,
    /// Passes the request on, and answers 502.
    Garble,
    /// Neither passes it on nor answers.
    Stall,
    /// Answers by itself, with a status, a header and a body.
    Answer(u16, (&'static str, String), String),
}

#[derive(Default)]
struct Shared {
    upstream: String,
    /// Each fault applies to the next request with that method and that end of its path.
    tricks: Vec<(Method, &'static str, RelayFault)>,
    /// The number of requests that have met a fault.
    played: usize,
    seen: Vec<(String, HeaderMap)>,
}

pub struct Relay {
    listening: Listening,
    shared: Arc<Mutex<Shared>>,
}

impl Relay {
    pub fn to(upstream: &str) -> Self {
        let shared = Arc::new(Mutex::new(Shared { upstream: upstream.into(), ..Shared::default() }));
        let state = shared.clone();
        let relay = async move |method, uri, headers, body| relay(&state, method, uri, headers, body).await;
        Self { listening: Listening::new(Router::new().fallback(relay)), shared }
    }

    pub fn url(&self) -> &str {
        &self.listening.url
    }

    pub fn move_to(&self, upstream: &str) {
        self.shared.lock().unwrap().upstream = upstream.into();
    }

    /// Applies a fault to the next request with that method whose path ends in `end`.
    pub fn play(&self, method: Method, end: &'static str, trick: RelayFault) {
        self.shared.lock().unwrap().tricks.push((method, end, trick));
    }

    pub fn until_played(&self, count: usize) {
        until("the request", || self.shared.lock().unwrap().played >= count);
    }

    /// Returns the headers of each request whose `METHOD /path?query` contains `part`.
    pub fn seen(&self, part: &str) -> Vec<HeaderMap> {
        let shared = self.shared.lock().unwrap();
        shared.seen.iter().filter(|(line, _)| line.contains(part)).map(|(_, headers)| headers.clone()).collect()
    }
}

async fn relay(shared: &Mutex<Shared>, method: Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let (url, trick) = {
        let mut shared = shared.lock().unwrap();
        shared.seen.push((format!("{method} {uri}"), headers.clone()));
        let place = shared.tricks.iter().position(|(wanted, end, _)| *wanted == method && uri.path().ends_with(end));
        (format!("{}{uri}", shared.upstream), place.map(|place| shared.tricks.remove(place).2))
    };
    let pass_on = async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let answer = client.request(method, url).headers(headers).body(body).send().await?;
        Ok::<_, reqwest::Error>((answer.status(), answer.headers().clone(), answer.bytes().await?))
    };
    let Some(trick) = trick else { return pass_on.await.map_err(|_| StatusCode::BAD_GATEWAY).into_response() };
    if matches!(trick, RelayFault::Swallow | RelayFault::Garble) {
        pass_on.await.unwrap();
    }
    shared.lock().unwrap().played += 1;
    match trick {
        RelayFault::Swallow | RelayFault::Stall => std::future::pending().await,
        RelayFault::Garble => StatusCode::BAD_GATEWAY.into_response(),
        RelayFault::Answer(status, header, body) => {
            (StatusCode::from_u16(status).unwrap(), [header], body).into_response()
        }
    }
}
