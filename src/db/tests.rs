use std::sync::Arc;
use std::time::Duration;

use super::AppendOutcome::{AlreadyCommitted, Appended, LeaseLost, LostRace};
use super::sql::{params, sql};
use super::*;
use crate::config::{DatabaseLocation, ThreadRunner};
use crate::core::journal::{
    ChunkId, ChunkedContent, CompressedChunk, FileNode, FileTreeChange, JournalEntry, JournalFact, RecordedEntry,
};
use crate::core::machine::DueWork;
use crate::core::protocol::{ExecutionId, JournalPosition, Metadata, Owner, ThreadId, Timestamp};

pub(super) const LEASE: Duration = Duration::from_secs(600);

/// Makes two tests of each function, one for each database. The function takes the database's location.
macro_rules! on_both_databases {
    ($($test:ident),*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test($crate::config::DatabaseLocation::Sqlite(folder.path().join("test.db"))).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(url) = $crate::testing::postgres_database() else { return };
                super::$test($crate::config::DatabaseLocation::parse(&url, std::path::Path::new("")).unwrap()).await;
            }
        )*}
    };
}
pub(crate) use on_both_databases;

on_both_databases!(
    several_processes_open_an_empty_database_at_once,
    a_database_from_a_newer_version_is_refused,
    a_dropped_transaction_spares_the_other_transactions,
    whole_transactions_end_as_their_work_asks,
    a_holder_appends_only_at_the_head_and_with_its_lease,
    a_repeated_commit_counts_as_committed_and_writes_nothing,
    a_holder_of_a_deleted_thread_has_lost_its_lease,
    a_deleted_thread_is_not_found_by_its_key,
    entries_change_an_execution_alike_in_one_commit_and_in_many,
    a_failed_transaction_spares_the_other_transactions,
    a_transaction_reads_its_own_writes,
    a_thread_is_claimed_only_for_a_served_agent_and_once,
    deleting_a_thread_leaves_no_row,
    changes_come_back_in_order_across_pages,
    a_chunk_lasts_as_long_as_any_thread_that_uses_it
);

pub(crate) fn names(segments: &[&str]) -> Vec<String> {
    segments.iter().map(|segment| segment.to_string()).collect()
}

pub(crate) fn object(value: serde_json::Value) -> Metadata {
    serde_json::from_value(value).unwrap()
}

pub(crate) fn numbered(number: i64) -> Metadata {
    object(serde_json::json!({"n": number}))
}

fn thread_id(text: &str) -> ThreadId {
    text.to_owned().try_into().unwrap()
}

pub(super) fn warning(position: i64) -> [RecordedEntry; 1] {
    let entry = JournalEntry::for_main_agent(
        ExecutionId::random(),
        JournalFact::Warned { message: "nul \0 and \u{2028}".into() },
    );
    [RecordedEntry { position: JournalPosition(position), at: Timestamp(7), entry }]
}

/// Creates a thread that has one entry and is due for the agent `a`.
async fn due_thread(conn: &mut DbConnection<'_>) -> ThreadRow {
    assert!(conn.create_thread(&Owner::keyless(), &thread_id("t"), None, &Metadata::new()).await.unwrap().is_some());
    let thread = conn.lock_thread(&Owner::keyless(), &thread_id("t")).await.unwrap().unwrap();
    conn.append(thread.key, &warning(1), &DueWork::ForAgent("a".into())).await.unwrap();
    thread
}

async fn several_processes_open_an_empty_database_at_once(location: DatabaseLocation) {
    for db in futures_util::future::join_all((0..3).map(|_| Db::open(&location, LEASE))).await {
        assert_eq!(db.unwrap().read().await.unwrap().conn().trash().await, Ok(Vec::new()));
    }
}

async fn a_database_from_a_newer_version_is_refused(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let migrate = sql!("UPDATE holdfast_migrations SET version = 999 WHERE version = 1");
    transaction.conn().execute(migrate, params![]).await.unwrap();
    transaction.commit().await.unwrap();
    let error = Db::open(&location, LEASE).await.err().unwrap().to_string();
    assert!(error.ends_with("a newer Holdfast has migrated it (to version 999); upgrade this one"), "{error}");
}

async fn a_dropped_transaction_spares_the_other_transactions(location: DatabaseLocation) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..150 {
        let db = db.clone();
        writers.spawn(async move {
            let mut transaction = db.begin().await.unwrap();
            let name = thread_id(&format!("{number:03}"));
            transaction.conn().create_thread(&Owner::keyless(), &name, None, &Metadata::new()).await.unwrap();
            if number % 3 != 0 {
                transaction.commit().await.unwrap();
            }
        });
    }
    writers.join_all().await;
    let threads = db.read().await.unwrap().conn().threads(&Owner::keyless(), i64::MAX, 1000).await.unwrap();
    let mut kept: Vec<u32> = threads.iter().map(|row| row.thread.id.as_str().parse().unwrap()).collect();
    kept.sort();
    assert_eq!(kept, (0..150).filter(|number| number % 3 != 0).collect::<Vec<_>>());
}

async fn whole_transactions_end_as_their_work_asks(location: DatabaseLocation) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let write = |number: u32| {
        let db = db.clone();
        tokio::spawn(async move {
            db.transact(move |mut conn| {
                Box::pin(async move {
                    conn.create_thread(&Owner::keyless(), &thread_id(&number.to_string()), None, &Metadata::new())
                        .await?;
                    match number % 4 {
                        0 => Ok(TransactionEnd::Commit(number)),
                        1 => Ok(TransactionEnd::RollBack(number)),
                        2 => Err(DbError::no_answer()),
                        _ => panic!("this panic belongs to its own task"),
                    }
                })
            })
            .await
        })
    };
    for (outcome, number) in futures_util::future::join_all((0..12).map(write)).await.into_iter().zip(0..) {
        let expected = [Some(Ok(number)), Some(Ok(number)), Some(Err(DbError::no_answer())), None];
        assert_eq!(outcome.ok(), expected[number as usize % 4]);
    }
    let threads = db.read().await.unwrap().conn().threads(&Owner::keyless(), i64::MAX, 1000).await.unwrap();
    let mut kept: Vec<&str> = threads.iter().map(|row| row.thread.id.as_str()).collect();
    kept.sort();
    assert_eq!(kept, ["0", "4", "8"]);
}

async fn a_holder_appends_only_at_the_head_and_with_its_lease(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let first = NodeId("1".into());
    let second = NodeId("2".into());
    let old = conn.claim(thread, &first, &ThreadRunner::Server, &["a"], true, LEASE).await.unwrap().unwrap();
    conn.expire_leases(&first).await.unwrap();
    assert_eq!(conn.claim(thread, &first, &ThreadRunner::Server, &["a"], false, LEASE).await, Ok(None));
    let new = conn.claim(thread, &second, &ThreadRunner::Server, &["a"], true, LEASE).await.unwrap().unwrap();
    assert_eq!((old.taken_over, new.taken_over), (false, true));
    assert_eq!(conn.renew_leases(&first, &[thread], LEASE).await, Ok(Vec::new()));
    assert_eq!(conn.renew_leases(&second, &[thread], LEASE).await, Ok(vec![RenewedLease { thread, epoch: new.epoch }]));

    transaction.commit().await.unwrap();

    // Each attempt has a position of its own, so that only the condition of the append can reject it.
    let outcomes = [
        commit_as_lease_holder(&db, CommitId::random(), &old, 1, 3).await,
        commit_as_lease_holder(&db, CommitId::random(), &new, 0, 4).await,
        commit_as_lease_holder(&db, CommitId::random(), &new, 9, 6).await,
        commit_as_lease_holder(&db, CommitId::random(), &new, 1, 2).await,
        commit_as_lease_holder(&db, CommitId::random(), &new, 2, 5).await,
    ];
    assert_eq!(outcomes, [LeaseLost, LostRace, LeaseLost, Appended, LeaseLost]);
    assert_eq!(positions(&db, thread).await, [1, 2]);
}

/// Commits a warning at `position` and gives up the lease, if the head is `after`.
async fn commit_as_lease_holder(
    db: &Db,
    id: CommitId,
    claim: &ThreadClaim,
    after: i64,
    position: i64,
) -> AppendOutcome {
    let entries = &warning(position);
    let append = LeaseHolderAppend {
        id,
        claim,
        after: JournalPosition(after),
        entries,
        due: &DueWork::Nothing,
        wake_at: None,
        release: true,
    };
    let mut transaction = db.begin().await.unwrap();
    let outcome = transaction.conn().append_as_lease_holder(append).await.unwrap();
    transaction.commit().await.unwrap();
    outcome
}

async fn positions(db: &Db, thread: ThreadKey) -> Vec<i64> {
    let entries = db.read().await.unwrap().conn().entries(thread, JournalPosition(0), 100).await.unwrap();
    entries.iter().map(|recorded| recorded.position.0).collect()
}

async fn claimed_thread(db: &Db) -> ThreadClaim {
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let claim =
        conn.claim(thread, &NodeId("1".into()), &ThreadRunner::Server, &["a"], true, LEASE).await.unwrap().unwrap();
    transaction.commit().await.unwrap();
    claim
}

async fn a_repeated_commit_counts_as_committed_and_writes_nothing(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let claim = claimed_thread(&db).await;
    let commit = CommitId::random();

    // The repeat begins while the first attempt is still under way.
    let entries = &warning(2);
    let append = LeaseHolderAppend {
        id: commit,
        claim: &claim,
        after: JournalPosition(1),
        entries,
        due: &DueWork::Nothing,
        wake_at: None,
        release: false,
    };
    let mut first = db.begin().await.unwrap();
    assert_eq!(first.conn().append_as_lease_holder(append).await, Ok(Appended));
    let (repeat, committed) = tokio::join!(commit_as_lease_holder(&db, commit, &claim, 1, 2), first.commit());
    assert_eq!((repeat, committed), (AlreadyCommitted, Ok(())));

    // Someone else appends before the next repeat.
    let mut transaction = db.begin().await.unwrap();
    transaction.conn().append(claim.thread, &warning(3), &DueWork::Nothing).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(commit_as_lease_holder(&db, commit, &claim, 1, 2).await, AlreadyCommitted);

    // This commit gives up the lease itself.
    let last_commit = CommitId::random();
    assert_eq!(commit_as_lease_holder(&db, last_commit, &claim, 3, 4).await, Appended);
    assert_eq!(commit_as_lease_holder(&db, last_commit, &claim, 3, 4).await, AlreadyCommitted);
    assert_eq!(positions(&db, claim.thread).await, [1, 2, 3, 4]);
}

async fn a_holder_of_a_deleted_thread_has_lost_its_lease(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let claim = claimed_thread(&db).await;
    let mut transaction = db.begin().await.unwrap();
    let thread = transaction.conn().lock_thread(&Owner::keyless(), &claim.thread_id).await.unwrap().unwrap();
    transaction.conn().delete_thread(thread.key).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(commit_as_lease_holder(&db, CommitId::random(), &claim, 1, 2).await, LeaseLost);
}

async fn a_deleted_thread_is_not_found_by_its_key(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    assert_eq!(conn.threads_by_key(&[thread]).await.unwrap().len(), 1);
    assert!(conn.thread_status(thread).await.unwrap().is_some());
    conn.delete_thread(thread).await.unwrap();
    assert!(conn.threads_by_key(&[thread]).await.unwrap().is_empty());
    assert!(conn.thread_status(thread).await.unwrap().is_none());
}

/// Returns the facts in the stored examples that change an execution's row.
pub(super) fn projected_facts() -> Vec<JournalFact> {
    let examples = include_str!("../core/journal/format-1.jsonl").lines();
    let mut facts: Vec<JournalFact> = examples.map(|line| serde_json::from_str(line).unwrap()).collect();
    facts.retain(|fact| {
        fact.model_call().is_some()
            || ["started", "paused", "decided", "cancel_requested", "ended"].contains(&<&str>::from(fact.kind()))
    });
    facts
}

async fn entries_change_an_execution_alike_in_one_commit_and_in_many(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let owner = &Owner::keyless();
    let metadata = &Metadata::new();
    let facts = projected_facts();
    let pause = facts.iter().find(|fact| <&str>::from(fact.kind()) == "paused").unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut sequences = vec![vec![pause, &JournalFact::CancelRequested {}]];
    sequences.extend((0..30).map(|_| (0..4).map(|_| random.choice(&facts).unwrap()).collect()));
    for sequence in sequences {
        let mut rows = Vec::new();
        for entries_per_commit in [1, sequence.len()] {
            let thread = conn.create_thread(owner, &ThreadId::random(), None, metadata).await.unwrap().unwrap().key;
            let id = ExecutionId::random();
            let new = NewExecution { id, owner, thread, agent: "a", metadata, requested_at: JournalPosition(0) };
            conn.create_execution(new).await.unwrap();
            let mut entries = Vec::new();
            for (&fact, number) in sequence.iter().zip(1..) {
                entries.push(RecordedEntry {
                    position: JournalPosition(number),
                    at: Timestamp(number),
                    entry: JournalEntry::for_main_agent(id, fact.clone()),
                });
            }
            for commit in entries.chunks(entries_per_commit) {
                conn.append(thread, commit, &DueWork::Nothing).await.unwrap();
            }
            let ExecutionRow { execution, changed_at, cancelling, .. } =
                conn.execution(owner, id).await.unwrap().unwrap();
            rows.push((execution.status, execution.usage, execution.updated_at, changed_at, cancelling));
        }
        assert_eq!(rows[0], rows[1], "{sequence:?}");
    }
}

async fn a_failed_transaction_spares_the_other_transactions(location: DatabaseLocation) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..150i64 {
        let db = db.clone();
        writers.spawn(async move {
            let mut transaction = db.begin().await.unwrap();
            let mut conn = transaction.conn();
            if number % 2 == 0 {
                conn.execute(sql!("SELECT 1"), params![]).await.unwrap();
            }
            let first = sql!("INSERT INTO holdfast_trash (thread, folder) VALUES ($1, $2)");
            conn.execute(first, params![number, "$1"]).await.unwrap();
            let second = sql!("INSERT INTO holdfast_bucket (key, url) VALUES ($1, $2)");
            let inserted = conn.execute(second, params![number, (number % 3 != 0).then_some("url")]).await;
            let is_committed = inserted.is_ok() && transaction.commit().await.is_ok();
            assert_eq!(is_committed, number % 3 != 0);
        });
    }
    writers.join_all().await;
    let select = sql!("SELECT thread FROM holdfast_trash WHERE folder = $1 ORDER BY thread");
    let kept: Vec<i64> =
        db.read().await.unwrap().conn().fetch_all(select, params!["$1"], |row| row.get(0)).await.unwrap();
    assert_eq!(kept, (0..150).filter(|number| number % 3 != 0).collect::<Vec<_>>());
}

async fn a_transaction_reads_its_own_writes(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    conn.execute(sql!("INSERT INTO holdfast_drafts (key, expires_at) VALUES (1, 0)"), params![]).await.unwrap();
    for more in 1..=20i64 {
        conn.execute(sql!("UPDATE holdfast_drafts SET expires_at = expires_at + $1"), params![more]).await.unwrap();
    }
    let sum = conn.fetch_optional(sql!("SELECT expires_at FROM holdfast_drafts"), params![], |row| row.get(0)).await;
    assert_eq!(sum, Ok(Some(210i64)));
}

async fn a_thread_is_claimed_only_for_a_served_agent_and_once(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let node = NodeId("1".into());
    assert_eq!(conn.claimable_threads(&ThreadRunner::Server, &["b"], &[], &[], true).await, Ok(Vec::new()));
    assert_eq!(conn.claimable_threads(&ThreadRunner::Server, &["b", "a"], &[thread], &[], true).await, Ok(Vec::new()));
    assert_eq!(
        conn.claimable_threads(&ThreadRunner::Server, &["b", "a"], &[], &[], true).await,
        Ok(vec![ClaimableThread { thread, owner: String::new(), priority: ClaimPriority::Queued(1) }])
    );
    assert_eq!(conn.claim(thread, &node, &ThreadRunner::Server, &["b"], true, LEASE).await, Ok(None));

    // A cancel needs no agent.
    conn.append(thread, &warning(2), &DueWork::ForAnyNode).await.unwrap();
    assert!(conn.claim(thread, &node, &ThreadRunner::Server, &["b"], true, LEASE).await.unwrap().is_some());
    assert_eq!(conn.claim(thread, &node, &ThreadRunner::Server, &["a"], true, LEASE).await, Ok(None));
    assert_eq!(conn.claimable_threads(&ThreadRunner::Server, &["a"], &[], &[], true).await, Ok(Vec::new()));
}

async fn deleting_a_thread_leaves_no_row(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await;
    let id = ExecutionId::random();
    let owner = &Owner::keyless();
    let metadata = &Metadata::new();
    assert_eq!(conn.take_idempotency_key(owner, "k", b"same", id).await, Ok(None));
    let new = NewExecution { id, owner, thread: thread.key, agent: "a", metadata, requested_at: JournalPosition(1) };
    conn.create_execution(new).await.unwrap();
    assert_eq!(
        conn.take_idempotency_key(owner, "k", b"other", ExecutionId::random()).await,
        Ok(Some(EarlierIdempotentStart { execution: id, is_same_request: false }))
    );

    let count = sql!(
        "SELECT (SELECT count(*) FROM holdfast_threads) + (SELECT count(*) FROM holdfast_journal)
            + (SELECT count(*) FROM holdfast_executions) + (SELECT count(*) FROM holdfast_idempotency_keys)"
    );
    assert_eq!(conn.fetch_optional(count, params![], |row| row.get(0)).await, Ok(Some(4i64)));
    conn.delete_thread(thread.key).await.unwrap();
    assert!(conn.thread(owner, &thread.thread.id).await.unwrap().is_none());
    assert_eq!(conn.heads(&[thread.key]).await, Ok(Vec::new()));
    assert_eq!(conn.trash().await, Ok(vec![(thread.key, thread.folder)]));
    while conn.clear_deleted_thread(thread.key).await.unwrap() {}
    conn.forget_trash(thread.key).await.unwrap();
    assert_eq!(conn.fetch_optional(count, params![], |row| row.get(0)).await, Ok(Some(0i64)));
}

async fn changes_come_back_in_order_across_pages(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let content =
        ChunkedContent { size: 1 << 40, chunks: vec![ChunkId([1; 32]), ChunkId([0; 32])], placements: Vec::new() };
    let nodes = [
        None,
        Some(FileNode::Folder { mode: 0o2750 }),
        Some(FileNode::Link { target: "../é".into() }),
        Some(FileNode::File { mode: 0, modified: -1, content, link_group: Some(u64::MAX - 1) }),
    ];
    let change = |number: usize| FileTreeChange { path: format!("w/{number}").into(), node: nodes[number % 4].clone() };
    let written: Vec<_> = (0..4300).map(change).collect();
    for (position, changes) in [(1, &written[..1]), (2, &written[1..4299]), (3, &written[4299..])] {
        conn.insert_changes(thread, JournalPosition(position), changes).await.unwrap();
    }
    let until = JournalPosition(2);
    let mut read = conn.file_log(thread, FileChangeCursor::after(JournalPosition(1)), until, 4096).await.unwrap();
    read.extend(conn.file_log(thread, read[4095].cursor, until, 4096).await.unwrap());
    assert_eq!(Vec::from_iter(read.into_iter().filter_map(|row| row.change)), &written[1..4299]);
}

async fn a_chunk_lasts_as_long_as_any_thread_that_uses_it(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let chunk = |byte| CompressedChunk { id: ChunkId([byte; 32]), compressed: vec![byte, 0] };
    let shared = chunk(1);
    let own = chunk(2);
    conn.insert_chunks(ThreadKey(1), &[shared.clone(), own.clone(), own.clone()]).await.unwrap();
    conn.insert_chunks(ThreadKey(2), std::slice::from_ref(&shared)).await.unwrap();
    let count = sql!("SELECT (SELECT count(*) FROM holdfast_chunks) + (SELECT count(*) FROM holdfast_chunk_users)");

    while conn.collect_chunks(ThreadKey(1)).await.unwrap() > 0 {}
    assert_eq!(conn.chunks(&[shared.id, shared.id]).await, Ok(vec![StoredChunk::InDatabase(shared); 2]));
    assert!(matches!(conn.chunks(&[own.id]).await, Err(DbError::Unreadable(_))));
    while conn.collect_chunks(ThreadKey(2)).await.unwrap() > 0 {}
    assert_eq!(conn.fetch_optional(count, params![], |row| row.get(0)).await, Ok(Some(0i64)));
}
