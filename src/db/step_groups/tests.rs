use std::path::Path;

use super::*;
use crate::config::{DatabaseLocation, ThreadRunner};
use crate::core::journal::{
    ChunkId, ChunkedContent, CompressedChunk, FileNode, FileTreeChange, JournalEntry, RecordedEntry,
};
use crate::core::machine::DueWork;
use crate::core::protocol::{ExecutionId, JournalPosition, Metadata, Owner, ThreadId, Timestamp};
use crate::db::sql::{params, sql};
use crate::db::tests::{LEASE, projected_facts, warning};
use crate::db::{AppendOutcome, CommitId, NewExecution, NodeId, ThreadClaim};

async fn open() -> Option<Db> {
    let location = DatabaseLocation::parse(&crate::testing::postgres_database()?, Path::new("")).unwrap();
    Some(Db::open(&location, LEASE).await.unwrap())
}

/// A commit that follows the first entry of a thread of its own.
struct TestStep {
    claim: ThreadClaim,
    execution: ExecutionId,
    after: JournalPosition,
    entries: Vec<RecordedEntry>,
    release: bool,
    changes: Vec<FileTreeChange>,
    chunks: Vec<CompressedChunk>,
}

impl TestStep {
    /// The same seed gives the same commit.
    async fn new(db: &Db, seed: u64) -> Self {
        let owner = &Owner::keyless();
        let metadata = &Metadata::new();
        let execution = ExecutionId::random();
        let after = JournalPosition(1);
        let mut transaction = db.begin().await.unwrap();
        let mut conn = transaction.conn();
        let thread = conn.create_thread(owner, &ThreadId::random(), None, metadata).await.unwrap().unwrap().key;
        // The usage log names no thread, so its rows are found by the agent.
        let agent = &thread.0.to_string();
        let new = NewExecution { id: execution, owner, thread, agent, metadata, requested_at: after };
        conn.create_execution(new).await.unwrap();
        conn.append(thread, &warning(1), &DueWork::ForAgent("a".into())).await.unwrap();
        let claim = conn.claim(thread, &NodeId("1".into()), &ThreadRunner::Server, &["a"], true, LEASE).await;
        transaction.commit().await.unwrap();

        let mut random = fastrand::Rng::with_seed(seed);
        let facts = projected_facts();
        let mut entries = Vec::new();
        while entries.is_empty() || crate::db::projection::plain_execution_updates(&entries).is_none() {
            entries = Vec::from_iter((2..random.i64(3..6)).map(|number| RecordedEntry {
                position: JournalPosition(number),
                at: Timestamp(number),
                entry: JournalEntry::for_main_agent(execution, random.choice(&facts).unwrap().clone()),
            }));
        }
        // Few chunks are possible, so that the members of a group share them.
        let bytes = Vec::from_iter((0..random.usize(..3)).map(|_| random.u8(..4)));
        let chunks = Vec::from_iter(
            bytes.iter().map(|&byte| CompressedChunk { id: ChunkId([byte; 32]), compressed: vec![byte] }),
        );
        let changes = Vec::from_iter(chunks.iter().map(|chunk| {
            let content = ChunkedContent { size: 1, chunks: vec![chunk.id], placements: Vec::new() };
            let node = FileNode::File { mode: 0o640, modified: random.i64(..), content, link_group: None };
            FileTreeChange { path: format!("workspace/{}", random.u8(..)).into(), node: Some(node) }
        }));
        Self { claim: claim.unwrap().unwrap(), execution, after, entries, release: random.bool(), changes, chunks }
    }

    fn append(&self) -> LeaseHolderAppend<'_> {
        LeaseHolderAppend {
            id: CommitId(7),
            claim: &self.claim,
            after: self.after,
            entries: &self.entries,
            due: &DueWork::ForAnyNode,
            wake_at: Some(Timestamp(9)),
            release: self.release,
        }
    }

    async fn commit_in_group(&self, queue: &StepQueue) -> bool {
        let files = SmallFileChanges { position: JournalPosition(2), changes: &self.changes, chunks: &self.chunks };
        queue.commit(self.append(), &files).await.unwrap()
    }

    async fn commit_in_transaction(&self, db: &Db) {
        let mut transaction = db.begin().await.unwrap();
        let mut conn = transaction.conn();
        assert_eq!(conn.append_as_lease_holder(self.append()).await, Ok(AppendOutcome::Appended));
        conn.insert_chunks(self.claim.thread, &self.chunks).await.unwrap();
        conn.insert_changes(self.claim.thread, JournalPosition(2), &self.changes).await.unwrap();
        transaction.commit().await.unwrap();
    }

    /// Returns the thread's rows in every table that a step writes, without the columns that differ between threads.
    async fn stored_rows(&self, db: &Db) -> Vec<String> {
        let select = sql!(
            "SELECT (row - '{key,id,thread,folder,created_at,execution,agent}'::text[])::text FROM (
                SELECT to_jsonb(t) - '{updated_at,rested_at,lease_until}'::text[] FROM holdfast_threads t WHERE key = $1
                UNION ALL SELECT to_jsonb(j) || jsonb_build_object('is_own', execution = $2)
                    FROM holdfast_journal j WHERE thread = $1
                UNION ALL SELECT to_jsonb(e) FROM holdfast_executions e WHERE thread = $1
                UNION ALL SELECT to_jsonb(l) FROM holdfast_usage_log l WHERE agent = $1::text
                UNION ALL SELECT to_jsonb(f) FROM holdfast_files f WHERE thread = $1
                UNION ALL SELECT to_jsonb(u) || to_jsonb(c)
                    FROM holdfast_chunk_users u JOIN holdfast_chunks c ON id = chunk WHERE thread = $1
             ) AS rows (row) ORDER BY 1"
        );
        let mut reader = db.read().await.unwrap();
        reader.conn().fetch_all(select, params![self.claim.thread.0, &self.execution], |row| row.get(0)).await.unwrap()
    }
}

#[tokio::test]
async fn a_group_writes_what_transactions_would() {
    let Some(db) = open().await else { return };
    let queue = StepQueue::start(&db).unwrap();
    let mut steps = Vec::new();
    for seed in 0..30 {
        steps.push(TestStep::new(&db, seed).await);
    }
    let written = futures_util::future::join_all(steps.iter().map(|step| step.commit_in_group(&queue))).await;
    assert_eq!(written, [true; 30]);
    for (step, seed) in steps.iter().zip(0..) {
        let in_group = step.stored_rows(&db).await;
        let twin = TestStep::new(&db, seed).await;
        twin.commit_in_transaction(&db).await;
        assert_eq!(in_group, twin.stored_rows(&db).await, "seed {seed}");
    }
}

#[tokio::test]
async fn a_step_that_cannot_be_written_changes_nothing_and_holds_up_no_other() {
    let Some(db) = open().await else { return };
    let queue = StepQueue::start(&db).unwrap();
    let mut steps = Vec::new();
    for seed in 0..5 {
        steps.push(TestStep::new(&db, seed).await);
    }
    let [old_lease, old_head, released, locked, _] = &mut steps[..] else { unreachable!() };
    old_lease.claim.epoch -= 1;
    old_head.after = JournalPosition(0);
    let mut transaction = db.begin().await.unwrap();
    let release = sql!("UPDATE holdfast_threads SET lease_node = NULL WHERE key = $1");
    transaction.conn().execute(release, params![released.claim.thread.0]).await.unwrap();
    transaction.commit().await.unwrap();
    let mut lock = db.begin().await.unwrap();
    lock.conn().lock_thread(&Owner::keyless(), &locked.claim.thread_id).await.unwrap().unwrap();

    let stored_rows = || futures_util::future::join_all(steps[..4].iter().map(|step| step.stored_rows(&db)));
    let before = stored_rows().await;
    let written = futures_util::future::join_all(steps.iter().map(|step| step.commit_in_group(&queue))).await;
    assert_eq!(written, [false, false, false, false, true]);
    assert_eq!(stored_rows().await, before);
}

#[tokio::test]
async fn a_refused_step_leaves_its_group_to_transactions() {
    let Some(db) = open().await else { return };
    let queue = StepQueue::start(&db).unwrap();
    let mut refused = TestStep::new(&db, 0).await;
    refused.entries[0].position = JournalPosition(1);
    let other = TestStep::new(&db, 1).await;
    assert_eq!(tokio::join!(refused.commit_in_group(&queue), other.commit_in_group(&queue)), (false, false));
    other.commit_in_transaction(&db).await;
}

#[tokio::test]
async fn a_group_does_not_wait_long_for_a_locked_chunk() {
    let Some(db) = open().await else { return };
    let queue = StepQueue::start(&db).unwrap();
    let mut step = TestStep::new(&db, 0).await;
    step.chunks = vec![CompressedChunk { id: ChunkId([9; 32]), compressed: vec![9] }];
    let other_thread = TestStep::new(&db, 1).await.claim.thread;
    let mut frozen = db.begin().await.unwrap();
    frozen.conn().insert_chunks(other_thread, &step.chunks).await.unwrap();

    let files = SmallFileChanges { position: JournalPosition(2), changes: &step.changes, chunks: &step.chunks };
    assert!(matches!(queue.commit(step.append(), &files).await, Err(DbError::Unavailable(_))));
    frozen.commit().await.unwrap();
    assert!(step.commit_in_group(&queue).await);
}
