//! Waits out an outage of the database or the bucket.

use std::time::Duration;

use super::error::DbError;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A refusal is retried a few times, because a constraint can also fail through a race, such as with the deletion of a
/// thread.
const MAX_REFUSAL_RETRIES: u32 = 2;

/// Repeats `attempt`, with growing delays, for as long as the database or the bucket is unavailable.
pub async fn retry_until_available<T, F: Future<Output = Result<T, DbError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, DbError> {
    let mut delay = FIRST_RETRY_DELAY;
    let mut refusals = 0;
    loop {
        let is_first_attempt = delay == FIRST_RETRY_DELAY;
        match attempt().await {
            Err(error @ DbError::Unavailable(_)) if is_first_attempt => {
                tracing::warn!(%error, "waiting for the database")
            }
            Err(error @ DbError::BucketUnavailable(_)) if is_first_attempt => {
                tracing::warn!(%error, "waiting for the bucket")
            }
            Err(DbError::Unavailable(_) | DbError::BucketUnavailable(_)) => {}
            Err(DbError::Refused(_)) if refusals < MAX_REFUSAL_RETRIES => refusals += 1,
            outcome => return outcome,
        }
        tokio::time::sleep(delay).await;
        delay = MAX_RETRY_DELAY.min(delay * 2);
    }
}
