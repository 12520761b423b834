//! Notices when the database's clock jumps, or the database has been away, by comparing it with a clock that only runs.
//!
//! Either makes the leases of live nodes look as if they had run out, and a jump back makes those of dead nodes last.
//! So whoever notices starts all leases afresh, and a node looks before it takes a thread over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use crate::db::DbError;
use crate::protocol::Timestamp;
use crate::worker::Node;

/// How long nothing is deleted for its age after a jump forwards, so that a wrong clock can be put right.
const DISTRUST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Clock {
    last: Mutex<Option<Reading>>,
    went_forward_at: Mutex<Option<Instant>>,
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

#[derive(Debug, PartialEq)]
enum Upset {
    /// By so many milliseconds, which are negative for a jump back.
    Jump(i64),
    Gap,
}

impl Reading {
    /// A lease is renewed four times in its length, so it outlasts anything smaller than what this reports.
    fn upset_since(&self, last: &Self, lease: Duration) -> Option<Upset> {
        let milliseconds = |length: Duration| length.as_millis() as i64;
        let (least, most) = (milliseconds(self.asked - last.answered), milliseconds(self.answered - last.asked));
        let passed = self.time.0 - last.time.0;
        match passed - passed.clamp(least, most) {
            jump if jump.abs() > milliseconds(lease / 4) => Some(Upset::Jump(jump)),
            _ => (self.answered - last.answered > lease * 3 / 4).then_some(Upset::Gap),
        }
    }
}

impl Node {
    /// Gives whether time has run evenly since the last look. If not, it has mended what that upset.
    pub(in crate::worker) async fn check_clock(&self) -> Result<bool, DbError> {
        let last = *self.clock.last.lock();
        // In a transaction, since a SQLite file that is locked can still be read.
        let mut transaction = self.db.begin().await?;
        let (asked, time) = (Instant::now(), transaction.conn().clock().await?);
        let reading = Reading { asked, time, answered: Instant::now() };
        let upset = last.and_then(|last| reading.upset_since(&last, self.lease));
        if let Some(upset) = &upset {
            let went_back = matches!(upset, Upset::Jump(..0));
            transaction.conn().restart_leases(self.lease, went_back).await?;
            if went_back {
                transaction.conn().restart_deliveries().await?;
            }
            transaction.commit().await?;
        }
        if let Some(Upset::Jump(by)) = upset {
            warn!("the database's clock has jumped by {:+.1} s", by as f64 / 1000.0);
            match by {
                ..0 => self.clock.went_back.notify_one(),
                _ => *self.clock.went_forward_at.lock() = Some(reading.answered),
            }
        }
        *self.clock.last.lock() = Some(reading);
        Ok(upset.is_none())
    }

    /// Whether what looks old may be deleted.
    pub(in crate::worker) async fn trusts_ages(&self) -> Result<bool, DbError> {
        self.check_clock().await?;
        Ok(self.clock.went_forward_at.lock().is_none_or(|at| at.elapsed() > DISTRUST))
    }
}
