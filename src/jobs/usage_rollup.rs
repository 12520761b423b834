//! Keeps the usage log short, so that neither a report nor the check of a monthly budget has much of it to read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::db::{Db, DbError};
use crate::task::{PeriodicTask, Shutdown};

const PERIOD: Duration = Duration::from_secs(2);
/// After an upgrade the log holds all of history, which takes many rounds. Each must end before it would time out.
const LONGEST_ROUND: Duration = Duration::from_secs(10);

pub fn start_usage_rollup(db: &Arc<Db>, shutdown: &Shutdown) {
    PeriodicTask::new("add up usage", PERIOD).spawn(shutdown, db, roll_up);
}

async fn roll_up(db: Arc<Db>) -> Result<(), DbError> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_ROUND && db.roll_up_usage_batch().await? {}
    Ok(())
}
