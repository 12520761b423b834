//! Reads on for a while in a body that was refused.
//!
//! Closing a connection with unread data resets it, and a client that sends its whole body before it reads would then
//! see a broken pipe in place of the answer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::Request;
use axum::http::header;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future};

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn wrap(request: Request) -> Request {
    // A client that expects to be told to go on has sent nothing, and reading would tell it to.
    if request.body().is_end_stream() || request.headers().contains_key(header::EXPECT) {
        return request;
    }
    request.map(|body| Body::from_stream(Lingering(Some(body.into_data_stream()))))
}

/// Empty once the body has ended.
struct Lingering(Option<BodyDataStream>);

impl Stream for Lingering {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.0.as_mut().map_or(Poll::Ready(None), |body| body.poll_next_unpin(context));
        if matches!(next, Poll::Ready(None)) {
            self.0 = None;
        }
        next
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(rest) = self.0.take() {
            tokio::spawn(tokio::time::timeout(PATIENCE, rest.try_for_each(|_| future::ok(()))));
        }
    }
}
