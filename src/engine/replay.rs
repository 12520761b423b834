//! Rebuilds the state of a thread at any entry of its journal, on whichever branch that entry lies.
//!
//! Summaries and finished subagents can leave a state much smaller than its journal. The lease holder then saves a
//! snapshot. So load time depends on the current context, and not on the length of the history.

use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::core::journal::{JournalLineage, JournalRange, PackedSnapshot, SnapshotKind};
use crate::core::machine::MachineState;
use crate::core::protocol::JournalPosition;
use crate::db::{Db, DbError, ThreadKey};
use crate::task::run_blocking;
use crate::telemetry::OpenTracedWork;

const PAGE_SIZE: i64 = 256;
/// A snapshot is not worth saving for fewer entries than this.
const MIN_ENTRIES: i64 = 256;
/// A conversation without a summary has two or three entries for each turn, and gains nothing from a snapshot.
const ENTRIES_PER_WEIGHT: i64 = 4;

/// The version is a digest of the code that builds the state, so changed code never loads a snapshot from older code.
static SNAPSHOT_KIND: LazyLock<SnapshotKind> = LazyLock::new(|| {
    static MACHINE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/core/machine");
    static TELEMETRY: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/telemetry");
    let mut hasher = blake3::Hasher::new();
    hasher.update(env!("CARGO_PKG_VERSION").as_bytes());
    hash_files(&MACHINE, &mut hasher);
    hash_files(&TELEMETRY, &mut hasher);
    let mut digest = [0; 8];
    hasher.finalize_xof().fill(&mut digest);
    SnapshotKind { name: "state", version: i64::from_le_bytes(digest) }
});

/// Hashes every file in `folder` and in its subfolders.
fn hash_files(folder: &Dir<'_>, hasher: &mut blake3::Hasher) {
    for file in folder.files() {
        hasher.update(file.contents());
    }
    for subfolder in folder.dirs() {
        hash_files(subfolder, hasher);
    }
}

/// The state from which a lease holder reads the rest of the journal in plain order.
pub(super) struct LoadedSnapshot {
    pub snapshot: StateSnapshot,
    /// The position of the stored snapshot that was used. It lies before the state's head if a rewind came later.
    pub saved_at: JournalPosition,
}

/// Everything that a lease holder knows from the journal, up to the state's head.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StateSnapshot {
    pub state: MachineState,
    #[serde(rename = "open")]
    pub open_work: OpenTracedWork,
}

impl StateSnapshot {
    /// Returns whether `state` deserves a new snapshot, given the position of the last snapshot.
    pub fn is_due(state: &MachineState, saved_at: JournalPosition) -> bool {
        let entries = state.head().0 - saved_at.0;
        entries >= MIN_ENTRIES && entries / ENTRIES_PER_WEIGHT >= state.snapshot_cost() as i64
    }

    /// Stores the snapshot. All the entries that it covers must have been committed.
    pub async fn save(self, db: &Db, thread: ThreadKey) -> Result<(), DbError> {
        // JSON cannot represent every state, such as a structured answer of `null`. Such a snapshot is not saved, and
        // the journal is read instead.
        let pack = move || {
            PackedSnapshot::pack(self.state.head(), &self).filter(|packed| packed.unpack().as_ref() == Some(&self))
        };
        let Some(packed) = run_blocking(pack).await else { return Ok(()) };
        let mut transaction = db.begin().await?;
        transaction.conn().save_snapshot(thread, *SNAPSHOT_KIND, &packed).await?;
        transaction.commit().await
    }

    /// Returns the stored snapshot if it lies on the branch that leads to `until`, and otherwise the empty state.
    async fn find(
        db: &Db,
        thread: ThreadKey,
        lineage: &JournalLineage,
        until: JournalPosition,
    ) -> Result<Self, DbError> {
        if until.0 < MIN_ENTRIES {
            return Ok(Self::default());
        }
        let packed = db.read().await?.conn().snapshot(thread, *SNAPSHOT_KIND, until).await?;
        let Some(packed) = packed.filter(|packed| lineage.contains(packed.position)) else {
            return Ok(Self::default());
        };
        Ok(run_blocking(move || packed.unpack()).await.unwrap_or_default())
    }
}

/// Returns the thread's state as it was after the entry at `until`.
pub async fn replay(db: &Db, thread: ThreadKey, until: JournalPosition) -> Result<MachineState, DbError> {
    let lineage = JournalLineage::of(until, &db.read().await?.conn().rewinds(thread).await?);
    apply_journal(db, thread, StateSnapshot::find(db, thread, &lineage, until).await?.state, &lineage).await
}

/// Returns the state at the last snapshot or at the last rewind, whichever is later.
pub(super) async fn load_snapshot(
    db: &Db,
    thread: ThreadKey,
    head: JournalPosition,
) -> Result<LoadedSnapshot, DbError> {
    let rewinds = db.read().await?.conn().rewinds(thread).await?;
    let last_rewind = rewinds.last().map(|(at, _)| *at).unwrap_or_default();
    let head = head.max(last_rewind);
    let snapshot = StateSnapshot::find(db, thread, &JournalLineage::of(head, &rewinds), head).await?;
    let saved_at = snapshot.state.head();
    if saved_at >= last_rewind {
        return Ok(LoadedSnapshot { snapshot, saved_at });
    }
    // A rewind leaves no work open.
    let state = apply_journal(db, thread, snapshot.state, &JournalLineage::of(last_rewind, &rewinds)).await?;
    Ok(LoadedSnapshot { snapshot: StateSnapshot { state, open_work: OpenTracedWork::default() }, saved_at })
}

async fn apply_journal(
    db: &Db,
    thread: ThreadKey,
    mut state: MachineState,
    lineage: &JournalLineage,
) -> Result<MachineState, DbError> {
    for JournalRange { mut after, until } in lineage.after(state.head()) {
        while after < until {
            let page = db.read().await?.conn().entries(thread, after, PAGE_SIZE.min(until.0 - after.0)).await?;
            // The thread has been deleted, which the caller finds out as it writes.
            let Some(last) = page.last() else { return Ok(state) };
            after = last.position;
            let applied = page.iter().try_for_each(|recorded| state.replay(recorded));
            applied.map_err(|mismatch| DbError::Unreadable(mismatch.to_string()))?;
        }
    }
    Ok(state)
}
