//! Compares the database's clock with a monotonic clock, to notice when it jumps or the database has been unavailable.
//!
//! A jump forwards or an outage makes the leases of live nodes look as if they had run out. A jump back makes the leases
//! of dead nodes last too long. The node that notices a jump restarts all leases. An outage may affect one node alone,
//! so that node only refrains from taking threads over, for the length of one lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::core::protocol::Timestamp;
use crate::db::{Db, DbError};
use crate::task::{PeriodicTask, Shutdown};

/// After a jump forwards, nothing is deleted for its age for this long, so that a wrong clock can be corrected.
const DELETION_PAUSE: Duration = Duration::from_secs(3600);

/// Watches the database's clock, by which leases run out and data ages.
pub struct DatabaseClock {
    db: Arc<Db>,
    lease: Duration,
    last_reading: Mutex<Option<DatabaseClockReading>>,
    last_jump_forwards_at: Mutex<Option<Instant>>,
    last_anomaly_at: Mutex<Option<Instant>>,
    jumped_back: Arc<Notify>,
}

/// The database's clock showed `time` at some instant between `asked_at` and `answered_at`.
#[derive(Clone, Copy)]
struct DatabaseClockReading {
    asked_at: Instant,
    time: Timestamp,
    answered_at: Instant,
}

/// Something between two readings that makes the expiry of a lease unreliable.
#[derive(Clone, Copy)]
enum ClockAnomaly {
    /// The number is negative for a jump back.
    Jump { milliseconds: i64 },
    /// The clock could not be read for most of a lease.
    Outage,
}

impl DatabaseClockReading {
    /// A lease is renewed four times within its length, so it survives any jump or outage too small to be reported here.
    fn anomaly_since(&self, previous: &Self, lease: Duration) -> Option<ClockAnomaly> {
        let milliseconds = |length: Duration| length.as_millis() as i64;
        let least_elapsed = milliseconds(self.asked_at - previous.answered_at);
        let most_elapsed = milliseconds(self.answered_at - previous.asked_at);
        let elapsed_in_database = self.time.0 - previous.time.0;
        let jump = elapsed_in_database - elapsed_in_database.clamp(least_elapsed, most_elapsed);
        if jump.abs() > milliseconds(lease / 4) {
            return Some(ClockAnomaly::Jump { milliseconds: jump });
        }
        is_outage(self.answered_at - previous.answered_at, lease).then_some(ClockAnomaly::Outage)
    }
}

fn is_outage(between_readings: Duration, lease: Duration) -> bool {
    between_readings > lease * 3 / 4
}

impl DatabaseClock {
    /// Begins to read the clock periodically.
    pub fn start(db: Arc<Db>, lease: Duration, shutdown: &Shutdown) -> Arc<Self> {
        let clock = Arc::new(Self {
            db,
            lease,
            last_reading: Mutex::default(),
            last_jump_forwards_at: Mutex::default(),
            last_anomaly_at: Mutex::default(),
            jumped_back: Arc::default(),
        });
        let task = PeriodicTask::new("read the clock", lease / 4);
        task.spawn(shutdown, &clock, |clock| async move { clock.check().await });
        clock
    }

    /// Returns the signal that is given after a jump back. It wakes one task, which plans the schedules anew.
    pub fn jump_back_signal(&self) -> Arc<Notify> {
        self.jumped_back.clone()
    }

    /// Reads the clock. If the clock has jumped since the last reading, this corrects the deadlines that depend on it.
    pub async fn check(&self) -> Result<(), DbError> {
        let previous = *self.last_reading.lock();
        // A plain read would miss an outage, since a SQLite file that is locked can still be read.
        let mut transaction = self.db.begin().await?;
        let asked_at = Instant::now();
        let time = transaction.conn().clock().await?;
        let reading = DatabaseClockReading { asked_at, time, answered_at: Instant::now() };
        let anomaly = previous.and_then(|previous| reading.anomaly_since(&previous, self.lease));
        match anomaly {
            Some(ClockAnomaly::Jump { milliseconds }) => {
                let is_back = milliseconds < 0;
                transaction.conn().restart_leases(self.lease, is_back).await?;
                if is_back {
                    transaction.conn().restart_deliveries().await?;
                }
                transaction.commit().await?;
                warn!("the database's clock has jumped by {:+.1} s", milliseconds as f64 / 1000.0);
                if is_back {
                    self.jumped_back.notify_one();
                } else {
                    *self.last_jump_forwards_at.lock() = Some(reading.answered_at);
                }
            }
            Some(ClockAnomaly::Outage) => {
                info!("the database was out of reach, so no thread is taken over for one lease");
            }
            None => {}
        }
        if anomaly.is_some() {
            *self.last_anomaly_at.lock() = Some(reading.answered_at);
        }
        *self.last_reading.lock() = Some(reading);
        Ok(())
    }

    /// Whether a lease that has run out shows that the lease holder is gone.
    pub fn trusts_leases(&self) -> bool {
        self.last_reading.lock().is_none_or(|reading| !is_outage(reading.answered_at.elapsed(), self.lease))
            && self.last_anomaly_at.lock().is_none_or(|at| at.elapsed() > self.lease)
    }

    /// Reads the clock, and returns whether data that looks old may be deleted.
    pub async fn trusts_ages(&self) -> Result<bool, DbError> {
        self.check().await?;
        Ok(self.last_jump_forwards_at.lock().is_none_or(|at| at.elapsed() > DELETION_PAUSE))
    }
}
