//! Collects what the model should know about a command's requests, because most programs do not show the proxy's
//! message when it refuses a tunnel.

use std::sync::Arc;

use axum::body::Body;
use hyper::Response;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use parking_lot::Mutex;

use crate::net::egress::EgressRefusal;

const MAX_NOTES: usize = 8;

/// The notes of one command, without duplicates. Clones share them.
#[derive(Clone, Default)]
pub struct ProxyNotes(Arc<Mutex<Vec<String>>>);

impl ProxyNotes {
    pub fn add(&self, why: String) {
        let mut notes = self.0.lock();
        if notes.len() < MAX_NOTES && !notes.contains(&why) {
            tracing::info!(why, "the proxy stopped or changed a command's request");
            notes.push(why);
        }
    }

    /// Notes a refusal, and returns the answer that tells the command of it.
    pub fn refuse(&self, refusal: EgressRefusal) -> Response<Body> {
        let EgressRefusal { status, why } = refusal;
        let mut response = Response::new(Body::from(format!("{why}\n")));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        self.add(why);
        response
    }

    /// Removes the notes, and returns a line for each.
    pub fn take_lines(&self) -> impl Iterator<Item = String> + use<> {
        std::mem::take(&mut *self.0.lock()).into_iter().map(|why| format!("[Network: {why}]\n"))
    }
}
