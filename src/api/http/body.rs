//! Reads request bodies, for HTTP and for gRPC. It limits each body's size and time, and the memory of all bodies
//! together.

use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::Request;
use axum::http::header;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::core::protocol::{ErrorCode, RequestError};
use crate::task::run_blocking;

/// The longest that a client may pause within a body.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that sends more slowly than this uses up its idle timeout, even if it never pauses.
const MIN_BYTES_PER_SECOND: u32 = 1024;
/// The time limit for a whole body that is kept in memory, where it may hold memory that other requests need.
const WHOLE_BODY_TIMEOUT: Duration = Duration::from_secs(300);
/// A body up to this size does not count against the memory budget, and is parsed on the task that reads it.
const SMALL_BODY_BYTES: usize = 64 << 10;
const MEMORY_BUDGET_BYTES: usize = 512 << 20;

/// Has one permit for each byte of the large bodies that are in memory and not yet parsed.
static MEMORY_BUDGET: Semaphore = Semaphore::const_new(MEMORY_BUDGET_BYTES);
/// Limits how many large bodies are parsed at once, since a parsed body can take a hundred times the memory of its
/// text.
static PARSER_SLOTS: Semaphore = Semaphore::const_new(2);

/// Reads a body piece by piece, and fails if it is too large or too slow.
struct BoundedBodyReader {
    body: BodyDataStream,
    max_bytes: u64,
    bytes_read: u64,
    /// How long the next piece may take. Waiting uses this time up, and each byte that arrives earns some back.
    time_left: Duration,
}

impl BoundedBodyReader {
    async fn next_piece(&mut self) -> Result<Option<Bytes>, RequestError> {
        let waiting_since = Instant::now();
        let Some(piece) = timeout(self.time_left, self.body.next()).await.map_err(|_| too_slow())? else {
            return Ok(None);
        };
        let piece = piece
            .map_err(|error| RequestError::new(ErrorCode::MalformedRequest, format!("the body broke off: {error}")))?;
        self.bytes_read += piece.len() as u64;
        if self.bytes_read > self.max_bytes {
            return Err(too_large(self.max_bytes));
        }
        let earned = Duration::from_secs(piece.len() as u64) / MIN_BYTES_PER_SECOND;
        self.time_left = IDLE_TIMEOUT.min(self.time_left.saturating_sub(waiting_since.elapsed()) + earned);
        Ok(Some(piece))
    }
}

/// Returns a request's body as a stream of up to `max_bytes`. A body that declares a greater length is refused unread.
pub fn bounded_body(
    request: Request,
    max_bytes: u64,
) -> Result<impl Stream<Item = Result<Bytes, RequestError>> + Send, RequestError> {
    let declared = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > max_bytes) {
        return Err(too_large(max_bytes));
    }
    let body = request.into_body().into_data_stream();
    let reader = BoundedBodyReader { body, max_bytes, bytes_read: 0, time_left: IDLE_TIMEOUT };
    Ok(stream::try_unfold(
        reader,
        |mut reader| async move { Ok(reader.next_piece().await?.map(|piece| (piece, reader))) },
    ))
}

/// Reads a whole body of up to `max_bytes`, and returns the result of `parse`. A large body is parsed on a blocking
/// thread.
pub async fn read_and_parse_body<T: Send + 'static>(
    request: Request,
    max_bytes: u64,
    parse: impl FnOnce(Vec<u8>) -> Result<T, RequestError> + Send + 'static,
) -> Result<T, RequestError> {
    let mut body = std::pin::pin!(bounded_body(request, max_bytes)?);
    let mut bytes = Vec::new();
    let mut reserved_memory = None::<SemaphorePermit<'static>>;
    let timed_out = |_| {
        RequestError::new(ErrorCode::RequestTimeout, format!("the body took more than {WHOLE_BODY_TIMEOUT:?} to come"))
    };
    let deadline = Instant::now() + WHOLE_BODY_TIMEOUT;
    while let Some(piece) = timeout_at(deadline, body.try_next()).await.map_err(timed_out)?? {
        if bytes.len() + piece.len() > SMALL_BODY_BYTES {
            let permit = reserve_memory(piece.len())?;
            match &mut reserved_memory {
                Some(reserved) => reserved.merge(permit),
                None => reserved_memory = Some(permit),
            }
        }
        bytes.extend_from_slice(&piece);
    }
    if reserved_memory.is_none() {
        return parse(bytes);
    }
    let parser_slot = PARSER_SLOTS.acquire().await;
    run_blocking(move || {
        // The permits move to this thread, so that they are held until parsing ends even if the request is dropped.
        let _permits = (reserved_memory, parser_slot);
        parse(bytes)
    })
    .await
}

/// Fails at once if the budget is used up. Bodies that waited for memory could each hold what another one needs.
fn reserve_memory(bytes: usize) -> Result<SemaphorePermit<'static>, RequestError> {
    let permit = u32::try_from(bytes).ok().and_then(|bytes| MEMORY_BUDGET.try_acquire_many(bytes).ok());
    permit.ok_or_else(|| {
        let detail =
            format!("the server is already reading {} MiB of large bodies; try again", MEMORY_BUDGET_BYTES >> 20);
        RequestError::new(ErrorCode::Unavailable, detail)
    })
}

fn too_large(max_bytes: u64) -> RequestError {
    RequestError::new(ErrorCode::TooLarge, format!("the body is larger than {} MiB", max_bytes >> 20))
}

fn too_slow() -> RequestError {
    let detail = format!(
        "the body came too slowly; send at least {MIN_BYTES_PER_SECOND} bytes a second, with no pause of {IDLE_TIMEOUT:?}"
    );
    RequestError::new(ErrorCode::RequestTimeout, detail)
}
