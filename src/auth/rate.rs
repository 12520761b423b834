//! Limits each user's requests on this node with a token bucket. A bucket holds one minute's requests, and refills
//! evenly.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MINUTE: Duration = Duration::from_secs(60);
/// The number of users in one generation of buckets. A user is forgotten, and so has a full bucket again, once one to
/// two times this many other users have called.
const GENERATION: usize = 50_000;

/// The request limit, and the state of each user's bucket.
pub struct UserRateLimiter {
    pub per_minute: NonZeroU32,
    /// When each user's bucket will be full again, for the current generation and for the previous generation.
    full_at: Mutex<[HashMap<String, Instant>; 2]>,
}

impl UserRateLimiter {
    pub fn new(per_minute: NonZeroU32) -> Self {
        Self { per_minute, full_at: Mutex::default() }
    }

    /// Takes one token from the user's bucket. The error is the wait until there is a token. A refused request costs no
    /// token.
    pub fn take(&self, user: &str, now: Instant) -> Result<(), Duration> {
        let [recent, older] = &mut *self.full_at.lock();
        if recent.len() >= GENERATION {
            *older = std::mem::take(recent);
        }
        let full_at = recent.entry(user.to_owned()).or_insert_with(|| older.remove(user).unwrap_or(now));
        let later = now.max(*full_at) + MINUTE / self.per_minute.get();
        if later > now + MINUTE {
            return Err(later - (now + MINUTE));
        }
        *full_at = later;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_fills_evenly_and_holds_a_minutes_worth() {
        let limit = UserRateLimiter::new(2.try_into().unwrap());
        let start = Instant::now();
        let wait = |second| limit.take("ann", start + Duration::from_secs(second)).err().map(|wait| wait.as_secs());
        let waits = [0, 0, 0, 20, 30, 30, 900, 900, 900].map(wait);
        assert_eq!(waits, [None, None, Some(30), Some(10), None, Some(30), None, None, Some(30)]);
    }

    #[test]
    fn a_crowd_takes_bounded_memory_and_does_not_free_a_busy_user() {
        let limit = UserRateLimiter::new(NonZeroU32::MIN);
        let now = Instant::now();
        limit.take("busy", now).unwrap();
        for user in 0..3 * GENERATION {
            limit.take(&user.to_string(), now).unwrap();
            limit.take("busy", now).unwrap_err();
        }
        assert!(limit.full_at.lock().iter().all(|generation| generation.len() <= GENERATION));
    }
}
