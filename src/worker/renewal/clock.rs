//! Notices when the database's clock jumps, or the database has been away, by comparing it with a clock that only runs.
//!
//! Either makes the leases of live nodes look as if they had run out, and a jump back makes those of dead nodes last.
//! Whoever notices a jump starts all leases afresh. An absence may be one node's alone, so that node only takes no
//! thread over for one lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::core::protocol::Timestamp;
use crate::db::DbError;
use crate::worker::Node;

/// How long nothing is deleted for its age after a jump forwards, so that a wrong clock can be put right.
const DISTRUST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Clock {
    last: Mutex<Option<Reading>>,
    went_forward_at: Mutex<Option<Instant>>,
    upset_at: Mutex<Option<Instant>>,
    /// For the one chore that plans schedules anew.
    pub went_back: Arc<Notify>,
}

/// The database said `time` at some instant between the other two.
#[derive(Clone, Copy)]
struct Reading {
    asked: Instant,
    time: Timestamp,
    answered: Instant,
}

#[derive(Clone, Copy)]
enum Upset {
    /// By so many milliseconds, which are negative for a jump back.
    Jump(i64),
    Gap,
}

impl Reading {
    /// A lease is renewed four times in its length, so it outlasts anything smaller than what this reports.
    fn upset_since(&self, last: &Self, lease: Duration) -> Option<Upset> {
        let milliseconds = |length: Duration| length.as_millis() as i64;
        let least = milliseconds(self.asked - last.answered);
        let most = milliseconds(self.answered - last.asked);
        let passed = self.time.0 - last.time.0;
        match passed - passed.clamp(least, most) {
            jump if jump.abs() > milliseconds(lease / 4) => Some(Upset::Jump(jump)),
            _ => is_gap(self.answered - last.answered, lease).then_some(Upset::Gap),
        }
    }
}

fn is_gap(between_readings: Duration, lease: Duration) -> bool {
    between_readings > lease * 3 / 4
}

impl Node {
    /// Mends what a jump since the last look has upset.
    pub(in crate::worker) async fn check_clock(&self) -> Result<(), DbError> {
        let last = *self.clock.last.lock();
        // In a transaction, since a SQLite file that is locked can still be read.
        let mut transaction = self.db.begin().await?;
        let asked = Instant::now();
        let time = transaction.conn().clock().await?;
        let reading = Reading { asked, time, answered: Instant::now() };
        let upset = last.and_then(|last| reading.upset_since(&last, self.lease));
        match upset {
            Some(Upset::Jump(by)) => {
                transaction.conn().restart_leases(self.lease, by < 0).await?;
                if by < 0 {
                    transaction.conn().restart_deliveries().await?;
                }
                transaction.commit().await?;
                warn!("the database's clock has jumped by {:+.1} s", by as f64 / 1000.0);
                match by {
                    ..0 => self.clock.went_back.notify_one(),
                    _ => *self.clock.went_forward_at.lock() = Some(reading.answered),
                }
            }
            Some(Upset::Gap) => info!("the database was out of reach, so no thread is taken over for one lease"),
            None => {}
        }
        if upset.is_some() {
            *self.clock.upset_at.lock() = Some(reading.answered);
        }
        *self.clock.last.lock() = Some(reading);
        Ok(())
    }

    /// Whether a lease that has run out shows that its holder is gone.
    pub(in crate::worker) fn trusts_leases(&self) -> bool {
        self.clock.last.lock().is_none_or(|last| !is_gap(last.answered.elapsed(), self.lease))
            && self.clock.upset_at.lock().is_none_or(|at| at.elapsed() > self.lease)
    }

    /// Whether what looks old may be deleted.
    pub(in crate::worker) async fn trusts_ages(&self) -> Result<bool, DbError> {
        self.check_clock().await?;
        Ok(self.clock.went_forward_at.lock().is_none_or(|at| at.elapsed() > DISTRUST))
    }
}
