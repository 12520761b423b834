//! A webhook destination on loopback. Each request waits until the test answers it.

use std::sync::mpsc;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::{RUNTIME, TEST_TIMEOUT};

pub struct WebhookReceiver {
    pub url: String,
    posts: mpsc::Receiver<WebhookRequest>,
    server: JoinHandle<std::io::Result<()>>,
}

pub struct WebhookRequest {
    pub headers: HeaderMap,
    pub body: Bytes,
    answer: oneshot::Sender<(StatusCode, HeaderMap)>,
}

impl WebhookReceiver {
    pub fn new() -> Self {
        let (arrivals, posts) = mpsc::channel();
        let serve = async move |headers: HeaderMap, body: Bytes| {
            let (answer, answered) = oneshot::channel();
            let _ = arrivals.send(WebhookRequest { headers, body, answer });
            answered.await.unwrap_or((StatusCode::INTERNAL_SERVER_ERROR, HeaderMap::new()))
        };
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/in?token=PRIVATE", listener.local_addr().unwrap());
        Self { url, posts, server: RUNTIME.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future()) }
    }

    /// Waits for the next request.
    #[track_caller]
    pub fn post(&self) -> WebhookRequest {
        self.posts.recv_timeout(TEST_TIMEOUT).expect("no webhook came")
    }

    /// Accepts the next request, and returns its payload.
    #[track_caller]
    pub fn accept(&self) -> Value {
        let post = self.post();
        let payload = serde_json::from_slice(&post.body).unwrap();
        post.answer(204, &[]);
        payload
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.posts.try_recv().ok().map(|post| post.body), None);
    }
}

impl Drop for WebhookReceiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl WebhookRequest {
    /// Returns the parts that stay the same from one attempt to the next: the `webhook-id` and the body.
    pub fn message(&self) -> (String, Bytes) {
        (self.headers["webhook-id"].to_str().unwrap().to_owned(), self.body.clone())
    }

    /// Answers the request, and returns its [`Self::message`].
    pub fn answer(self, status: u16, headers: &[(&str, &str)]) -> (String, Bytes) {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let message = self.message();
        let _ = self.answer.send((StatusCode::from_u16(status).unwrap(), headers));
        message
    }
}
