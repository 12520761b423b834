//! Reads the bodies of both faces within limits on size, on time, and on the memory of all together.

use std::time::Duration;

use axum::extract::Request;
use axum::http::header;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use crate::core::protocol::{Error, ErrorCode};
use crate::runtime::blocking;

/// The longest that a client may pause within a body.
const PATIENCE: Duration = Duration::from_secs(30);
/// Sending less than this uses up the patience.
const MIN_BYTES_PER_SECOND: u32 = 1024;
/// For a whole body that is kept in memory, where it may hold room that others need.
const WHOLE_PATIENCE: Duration = Duration::from_secs(300);
/// A body up to this size takes no room, and is parsed where it is read.
const SMALL_BYTES: usize = 64 << 10;
const ROOM_BYTES: usize = 512 << 20;

/// For the larger bodies that are in memory and not yet parsed.
static ROOM: Semaphore = Semaphore::const_new(ROOM_BYTES);
/// What is parsed can take a hundred times the room of its text.
static PARSING: Semaphore = Semaphore::const_new(2);

/// A request's body, up to `limit` bytes. One that declares more is refused unread.
pub fn bounded_body(request: Request, limit: u64) -> Result<impl Stream<Item = Result<Bytes, Error>> + Send, Error> {
    let too_large = move || Error::new(ErrorCode::TooLarge, format!("the body is larger than {} MiB", limit >> 20));
    let declared = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: u64| length > limit) {
        return Err(too_large());
    }
    let start = (request.into_body().into_data_stream(), 0, PATIENCE);
    Ok(stream::try_unfold(start, move |(mut body, read, patience)| async move {
        let asked = Instant::now();
        let late = |_| {
            let detail = format!(
                "the body came too slowly; send at least {MIN_BYTES_PER_SECOND} bytes a second, with no pause of {PATIENCE:?}"
            );
            Error::new(ErrorCode::RequestTimeout, detail)
        };
        let Some(piece) = timeout(patience, body.next()).await.map_err(late)? else {
            return Ok(None);
        };
        let piece =
            piece.map_err(|error| Error::new(ErrorCode::MalformedRequest, format!("the body broke off: {error}")))?;
        let read = read + piece.len() as u64;
        let earned = Duration::from_secs(piece.len() as u64) / MIN_BYTES_PER_SECOND;
        let patience = PATIENCE.min(patience.saturating_sub(asked.elapsed()) + earned);
        if read > limit { Err(too_large()) } else { Ok(Some((piece, (body, read, patience)))) }
    }))
}

/// Reads a whole body of up to `limit` bytes, and gives what `parse` makes of it.
pub async fn parsed_body<T: Send + 'static>(
    request: Request,
    limit: u64,
    parse: impl FnOnce(Vec<u8>) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let mut body = std::pin::pin!(bounded_body(request, limit)?);
    let mut bytes = Vec::new();
    let mut room = None::<SemaphorePermit<'static>>;
    let late = |_| Error::new(ErrorCode::RequestTimeout, format!("the body took more than {WHOLE_PATIENCE:?} to come"));
    let deadline = Instant::now() + WHOLE_PATIENCE;
    while let Some(piece) = timeout_at(deadline, body.try_next()).await.map_err(late)?? {
        if bytes.len() + piece.len() > SMALL_BYTES {
            // Bodies that waited for room could each hold what another needs.
            let mut more =
                u32::try_from(piece.len()).ok().and_then(|it| ROOM.try_acquire_many(it).ok()).ok_or_else(crowded)?;
            room.into_iter().for_each(|held| more.merge(held));
            room = Some(more);
        }
        bytes.extend_from_slice(&piece);
    }
    if room.is_none() {
        return parse(bytes);
    }
    let held = (room, PARSING.acquire().await);
    blocking(move || (parse(bytes), held).0).await
}

fn crowded() -> Error {
    let detail = format!("the server is already reading {} MiB of large bodies; try again", ROOM_BYTES >> 20);
    Error::new(ErrorCode::Unavailable, detail)
}
