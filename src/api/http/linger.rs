//! Keeps reading, for a short time, the body of a request that was refused.
//!
//! Closing a connection with unread data resets it, and a client that sends its whole body before it reads would then
//! see a broken pipe in place of the response.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::header;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Wraps the request's body so that its unread rest is read and discarded when the body is dropped.
pub async fn drain_body_on_drop(request: Request) -> Request {
    // A client that waits for `100 Continue` has sent no body yet, and reading the body would tell it to send one.
    if request.body().is_end_stream() || request.headers().contains_key(header::EXPECT) {
        return request;
    }
    request.map(|body| Body::from_stream(LingeringBody(Some(body.into_data_stream()))))
}

/// A body that drains itself when it is dropped. It holds `None` once the body has ended.
struct LingeringBody(Option<BodyDataStream>);

impl Stream for LingeringBody {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.0.as_mut().map_or(Poll::Ready(None), |body| body.poll_next_unpin(context));
        if matches!(next, Poll::Ready(None)) {
            self.0 = None;
        }
        next
    }
}

impl Drop for LingeringBody {
    fn drop(&mut self) {
        if let Some(rest) = self.0.take() {
            tokio::spawn(tokio::time::timeout(DRAIN_TIMEOUT, rest.try_for_each(|_| future::ok(()))));
        }
    }
}
