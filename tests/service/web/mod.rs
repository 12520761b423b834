//! `web_fetch` and `web_search`, against servers on loopback.

mod fetch;
mod search;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use parking_lot::Mutex;

use crate::support::*;

/// A server that answers each path as it was told to, and any other with 404.
#[derive(Clone)]
struct WebServer {
    /// The address and the port.
    host: String,
    pages: Arc<Mutex<HashMap<String, Page>>>,
    visits: Arc<Mutex<Vec<Visit>>>,
}

#[derive(Clone, Default)]
struct Page {
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
    /// Whether the answer never comes.
    stalls: bool,
}

#[derive(Clone)]
struct Visit {
    /// The method, the path and the query.
    line: String,
    headers: HeaderMap,
    body: Bytes,
}

impl Page {
    fn of(media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }.header("content-type", media_type)
    }

    fn redirect(location: &str) -> Self {
        Self::default().status(302).header("location", location)
    }

    fn status(self, status: u16) -> Self {
        Self { status: StatusCode::from_u16(status).unwrap(), ..self }
    }

    fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }
}

impl WebServer {
    fn new() -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server =
            Self { host: listener.local_addr().unwrap().to_string(), pages: Arc::default(), visits: Arc::default() };
        let shared = server.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let page = shared.pages.lock().get(uri.path()).cloned().unwrap_or_else(|| Page::default().status(404));
            shared.visits.lock().push(Visit { line: format!("{method} {uri}"), headers, body });
            if page.stalls {
                std::future::pending::<()>().await;
            }
            (page.status, page.headers, page.body)
        };
        RUNTIME.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        server
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    /// Serves the page, and returns its URL.
    fn put(&self, path: &str, page: Page) -> String {
        self.pages.lock().insert(path.into(), page);
        self.url(path)
    }

    fn visits(&self) -> Vec<Visit> {
        self.visits.lock().clone()
    }
}

fn site_with(web: Value) -> Site {
    let mut site = Site::new();
    site.agent(json!({"web": web, "sandbox": {"shell": false}}));
    site
}

fn fetch(url: &str) -> Value {
    call("web_fetch", json!({"url": url}))
}
