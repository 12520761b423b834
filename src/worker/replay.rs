//! The state of a thread at any entry of its journal, on whichever branch that lies.

use crate::db::{Db, DbError, ThreadKey};
use crate::journal::Lineage;
use crate::machine::State;
use crate::protocol::Position;

const PAGE: i64 = 256;

/// `rewinds` are those of the thread.
pub async fn replay(
    db: &Db,
    thread: ThreadKey,
    rewinds: &[(Position, Position)],
    until: Position,
) -> Result<State, DbError> {
    let mut state = State::default();
    for (mut after, until) in Lineage::of(until, rewinds).after(Position::default()) {
        while after < until {
            let page = db.read().await?.conn().entries(thread, after, PAGE.min(until.0 - after.0)).await?;
            // The thread has been deleted, which the caller finds out as it writes.
            let Some(last) = page.last() else { return Ok(state) };
            after = last.position;
            let followed = page.iter().try_for_each(|recorded| state.follow(recorded));
            followed.map_err(|mismatch| DbError::Unreadable(mismatch.to_string()))?;
        }
    }
    Ok(state)
}
