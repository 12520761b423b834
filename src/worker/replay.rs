//! The state of a thread at any entry of its journal, on whichever branch that lies.
//!
//! Once summaries, or subagents that have finished, leave a state much smaller than its journal, its holder keeps a fold.
//! So the time to load a thread follows what its model is sent, and not its age.

use std::sync::LazyLock;

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use super::blocking;
use crate::core::journal::{Fold, FoldKind, Lineage};
use crate::core::machine::State;
use crate::core::protocol::Position;
use crate::db::{Db, DbError, ThreadKey};
use crate::telemetry::OpenWork;

const PAGE: i64 = 256;
/// Fewer entries than this are not worth a fold.
const MIN_ENTRIES: i64 = 256;
/// A conversation that is kept whole has two or three entries for each turn, and gains nothing from a fold.
const ENTRIES_PER_WEIGHT: i64 = 4;

/// The version is a digest of the code that folds, so that no change to its rules can meet a state from before it.
static KIND: LazyLock<FoldKind> = LazyLock::new(|| {
    static MACHINE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/core/machine");
    let mut hasher = blake3::Hasher::new();
    hasher.update(env!("CARGO_PKG_VERSION").as_bytes()).update(include_bytes!("../telemetry/trail.rs"));
    MACHINE.files().for_each(|file| _ = hasher.update(file.contents()));
    let mut digest = [0; 8];
    hasher.finalize_xof().fill(&mut digest);
    FoldKind { name: "state", version: i64::from_le_bytes(digest) }
});

/// All that a holder knows from the journal up to the state's head.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Folded {
    pub state: State,
    pub open: OpenWork,
}

impl Folded {
    /// Whether to keep a fold of this state, where the last was at `kept`.
    pub fn is_due(state: &State, kept: Position) -> bool {
        let entries = state.head().0 - kept.0;
        entries >= MIN_ENTRIES && entries / ENTRIES_PER_WEIGHT >= state.weight() as i64
    }

    /// All its entries must have been committed.
    pub async fn keep(self, db: &Db, thread: ThreadKey) -> Result<(), DbError> {
        // JSON loses a little, such as a structured answer of `null`. Then the journal is read instead.
        let pack = move || Fold::pack(self.state.head(), &self).filter(|fold| fold.unpack().as_ref() == Some(&self));
        let Some(fold) = blocking(pack).await else { return Ok(()) };
        let mut transaction = db.begin().await?;
        transaction.conn().keep_fold(thread, *KIND, &fold).await?;
        transaction.commit().await
    }

    /// The thread's fold if it lies on the way to `until`, and otherwise the empty thread.
    async fn find(db: &Db, thread: ThreadKey, lineage: &Lineage, until: Position) -> Result<Self, DbError> {
        if until.0 < MIN_ENTRIES {
            return Ok(Self::default());
        }
        let fold = db.read().await?.conn().fold(thread, *KIND, until).await?;
        let Some(fold) = fold.filter(|fold| lineage.contains(fold.position)) else { return Ok(Self::default()) };
        Ok(blocking(move || fold.unpack()).await.unwrap_or_default())
    }
}

pub async fn replay(db: &Db, thread: ThreadKey, until: Position) -> Result<State, DbError> {
    let lineage = Lineage::of(until, &db.read().await?.conn().rewinds(thread).await?);
    follow(db, thread, Folded::find(db, thread, &lineage, until).await?.state, &lineage).await
}

/// For a holder, who reads on from there in plain order: the last fold or the last rewind, whichever is later. Also
/// gives the position of the fold.
pub(super) async fn footing(db: &Db, thread: ThreadKey, head: Position) -> Result<(Folded, Position), DbError> {
    let rewinds = db.read().await?.conn().rewinds(thread).await?;
    let rewound = rewinds.last().map(|(at, _)| *at).unwrap_or_default();
    let head = head.max(rewound);
    let folded = Folded::find(db, thread, &Lineage::of(head, &rewinds), head).await?;
    let kept = folded.state.head();
    if kept >= rewound {
        return Ok((folded, kept));
    }
    // A rewind leaves no work open.
    let state = follow(db, thread, folded.state, &Lineage::of(rewound, &rewinds)).await?;
    Ok((Folded { state, open: OpenWork::default() }, kept))
}

async fn follow(db: &Db, thread: ThreadKey, mut state: State, lineage: &Lineage) -> Result<State, DbError> {
    for (mut after, until) in lineage.after(state.head()) {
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
