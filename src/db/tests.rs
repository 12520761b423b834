use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::core::journal::{Change, Chunk, ChunkId, Content, Entry, Fact, Node, Recorded};
use crate::core::protocol::{ExecutionId, Metadata, Owner, Position, ThreadId, Timestamp};

const LEASE: Duration = Duration::from_secs(600);

/// Makes a test for each database from a function of its location.
macro_rules! on_both {
    ($($test:ident),*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(super::Location::Sqlite(folder.path().join("test.db"))).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(url) = crate::testing::postgres_database() else { return };
                super::$test(super::Location::parse(&url, super::Path::new("")).unwrap()).await;
            }
        )*}
    };
}

on_both!(
    several_processes_open_an_empty_database_at_once,
    a_database_from_a_newer_version_is_refused,
    a_dropped_transaction_spares_those_around_it,
    a_holder_appends_only_at_the_head_and_with_its_lease,
    deferred_writes_that_fail_spare_those_around_them,
    deferred_writes_to_one_row_all_count_and_are_seen_by_the_next_read,
    a_thread_is_claimed_only_for_a_served_agent_and_once,
    deleting_a_thread_leaves_no_row,
    changes_come_back_in_order_across_pages,
    a_chunk_lasts_as_long_as_any_thread_that_uses_it
);

fn id(text: &str) -> ThreadId {
    text.to_owned().try_into().unwrap()
}

fn warning(position: i64) -> [Recorded; 1] {
    let entry = Entry::main(ExecutionId::random(), Fact::Warned { message: "nul \0 and \u{2028}".into() });
    [Recorded { position: Position(position), at: Timestamp(7), entry }]
}

/// A thread with one entry, which is due for the agent `a`.
async fn due_thread(conn: &mut Conn<'_>) -> ThreadRow {
    assert!(conn.create_thread(&Owner::keyless(), &id("t"), None, &Metadata::new()).await.unwrap().is_some());
    let thread = conn.lock_thread(&Owner::keyless(), &id("t")).await.unwrap().unwrap();
    conn.append(thread.key, &warning(1), Some("a")).await.unwrap();
    thread
}

async fn several_processes_open_an_empty_database_at_once(location: Location) {
    let (a, b, c) = tokio::join!(Db::open(&location, LEASE), Db::open(&location, LEASE), Db::open(&location, LEASE));
    for db in [a, b, c] {
        assert_eq!(db.unwrap().read().await.unwrap().conn().trash().await, Ok(Vec::new()));
    }
}

async fn a_database_from_a_newer_version_is_refused(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let migrate = sql!("UPDATE holdfast_migrations SET version = 999 WHERE version = 1");
    transaction.conn().execute(migrate, params![]).await.unwrap();
    transaction.commit().await.unwrap();
    let error = Db::open(&location, LEASE).await.err().unwrap().to_string();
    assert!(error.ends_with("a newer Holdfast has migrated it (to version 999); upgrade this one"), "{error}");
}

async fn a_dropped_transaction_spares_those_around_it(location: Location) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..150 {
        let db = db.clone();
        writers.spawn(async move {
            let mut transaction = db.begin().await.unwrap();
            let name = id(&format!("{number:03}"));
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

async fn a_holder_appends_only_at_the_head_and_with_its_lease(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let first = NodeId("1".into());
    let second = NodeId("2".into());
    let old = conn.claim(thread, &first, ("", &["a"]), true, LEASE).await.unwrap().unwrap();
    conn.expire(&first).await.unwrap();
    assert_eq!(conn.claim(thread, &first, ("", &["a"]), false, LEASE).await, Ok(None));
    let new = conn.claim(thread, &second, ("", &["a"]), true, LEASE).await.unwrap().unwrap();
    assert_eq!((old.taken_over, new.taken_over), (false, true));
    assert_eq!(conn.renew(&first, &[thread], LEASE).await, Ok(Vec::new()));
    assert_eq!(conn.renew(&second, &[thread], LEASE).await, Ok(vec![Renewed { thread, epoch: new.epoch }]));

    transaction.commit().await.unwrap();

    // Each try has a position of its own, so that only its condition can refuse it.
    let append = async |claim, after, position| {
        let after = Position(after);
        let entries = &warning(position);
        let mut transaction = db.begin().await.unwrap();
        let append = Append { id: CommitId::random(), claim, after, entries, due: None, wake_at: None, release: true };
        transaction.conn().append_as_holder(append).await.unwrap();
        transaction.commit().await.is_ok()
    };
    let tries =
        [append(&old, 1, 3).await, append(&new, 0, 4).await, append(&new, 1, 2).await, append(&new, 2, 5).await];
    assert_eq!(tries, [false, false, true, false]);
    let kept = db.read().await.unwrap().conn().entries(thread, Position(1), 10).await.unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|it| it.position)), [Position(2)]);
}

async fn deferred_writes_that_fail_spare_those_around_them(location: Location) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..150i64 {
        let db = db.clone();
        writers.spawn(async move {
            let mut transaction = db.begin().await.unwrap();
            let mut conn = transaction.conn();
            if number % 2 == 0 {
                conn.rows(sql!("SELECT 1"), params![]).await.unwrap();
            }
            let first = sql!("INSERT INTO holdfast_trash (thread, folder) VALUES ($1, $2)");
            conn.defer(first, params![number, "$1"]).await.unwrap();
            let second = sql!("INSERT INTO holdfast_bucket (key, url) VALUES ($1, $2)");
            conn.defer(second, params![number, (number % 3 != 0).then_some("url")]).await.unwrap();
            assert_eq!(transaction.commit().await.is_ok(), number % 3 != 0);
        });
    }
    writers.join_all().await;
    let select = sql!("SELECT thread FROM holdfast_trash WHERE folder = $1 ORDER BY thread");
    let kept: Vec<i64> = db.read().await.unwrap().conn().all(select, params!["$1"], |row| row.get(0)).await.unwrap();
    assert_eq!(kept, (0..150).filter(|number| number % 3 != 0).collect::<Vec<_>>());
}

async fn deferred_writes_to_one_row_all_count_and_are_seen_by_the_next_read(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    conn.defer(sql!("INSERT INTO holdfast_drafts (key, expires_at) VALUES (1, 0)"), params![]).await.unwrap();
    for more in 1..=20i64 {
        conn.defer(sql!("UPDATE holdfast_drafts SET expires_at = expires_at + $1"), params![more]).await.unwrap();
    }
    let sum = conn.one(sql!("SELECT expires_at FROM holdfast_drafts"), params![], |row| row.get(0)).await;
    assert_eq!(sum, Ok(Some(210i64)));
}

async fn a_thread_is_claimed_only_for_a_served_agent_and_once(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let node = NodeId("1".into());
    assert_eq!(conn.claimable(("", &["b"]), &[], true).await, Ok(Vec::new()));
    assert_eq!(conn.claimable(("", &["b", "a"]), &[thread], true).await, Ok(Vec::new()));
    assert_eq!(
        conn.claimable(("", &["b", "a"]), &[], true).await,
        Ok(vec![Waiting { thread, owner: String::new(), share: 1 }])
    );
    assert_eq!(conn.claim(thread, &node, ("", &["b"]), true, LEASE).await, Ok(None));

    // A cancel needs no agent.
    conn.append(thread, &warning(2), Some("")).await.unwrap();
    assert!(conn.claim(thread, &node, ("", &["b"]), true, LEASE).await.unwrap().is_some());
    assert_eq!(conn.claim(thread, &node, ("", &["a"]), true, LEASE).await, Ok(None));
    assert_eq!(conn.claimable(("", &["a"]), &[], true).await, Ok(Vec::new()));
}

async fn deleting_a_thread_leaves_no_row(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await;
    let id = ExecutionId::random();
    let owner = &Owner::keyless();
    let metadata = &Metadata::new();
    assert_eq!(conn.take_idempotency_key(owner, "k", b"same", id).await, Ok(None));
    let new = NewExecution { id, owner, thread: thread.key, agent: "a", metadata, requested_at: Position(1) };
    conn.create_execution(new).await.unwrap();
    assert_eq!(conn.take_idempotency_key(owner, "k", b"other", ExecutionId::random()).await, Ok(Some((id, false))));

    let count = sql!(
        "SELECT (SELECT count(*) FROM holdfast_threads) + (SELECT count(*) FROM holdfast_journal)
            + (SELECT count(*) FROM holdfast_executions) + (SELECT count(*) FROM holdfast_idempotency_keys)"
    );
    assert_eq!(conn.one(count, params![], |row| row.get(0)).await, Ok(Some(4i64)));
    conn.delete_thread(&thread).await.unwrap();
    assert_eq!(conn.one(count, params![], |row| row.get(0)).await, Ok(Some(0i64)));
    assert_eq!(conn.trash().await, Ok(vec![(thread.key, thread.folder)]));
}

async fn changes_come_back_in_order_across_pages(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let thread = due_thread(&mut conn).await.key;
    let content = Content { size: 1 << 40, chunks: vec![ChunkId([1; 32]), ChunkId([0; 32])] };
    let nodes = [
        None,
        Some(Node::Folder { mode: 0o2750 }),
        Some(Node::Link { target: "../é".into() }),
        Some(Node::File { mode: 0, modified: -1, content, link_group: Some(u64::MAX - 1) }),
    ];
    let change = |number: usize| Change { path: format!("w/{number}").into(), node: nodes[number % 4].clone() };
    let written: Vec<_> = (0..4300).map(change).collect();
    for (position, changes) in [(1, &written[..1]), (2, &written[1..4299]), (3, &written[4299..])] {
        conn.insert_changes(thread, Position(position), changes).await.unwrap();
    }
    let (mut read, next) = conn.changes(thread, ChangeCursor::after(Position(1)), Position(2)).await.unwrap();
    let (rest, end) = conn.changes(thread, next.unwrap(), Position(2)).await.unwrap();
    read.extend(rest);
    assert_eq!((&read[..], end), (&written[1..4299], None));
}

async fn a_chunk_lasts_as_long_as_any_thread_that_uses_it(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let [shared, own] = [1, 2].map(|byte| Chunk { id: ChunkId([byte; 32]), packed: vec![byte, 0] });
    conn.insert_chunks(ThreadKey(1), &[shared.clone(), own.clone(), own.clone()]).await.unwrap();
    conn.insert_chunks(ThreadKey(2), std::slice::from_ref(&shared)).await.unwrap();
    let count = sql!("SELECT (SELECT count(*) FROM holdfast_chunks) + (SELECT count(*) FROM holdfast_chunk_users)");

    while conn.collect_chunks(ThreadKey(1)).await.unwrap() {}
    assert_eq!(conn.chunks(&[shared.id, shared.id]).await, Ok(vec![StoredChunk::Here(shared); 2]));
    assert!(matches!(conn.chunks(&[own.id]).await, Err(DbError::Unreadable(_))));
    while conn.collect_chunks(ThreadKey(2)).await.unwrap() {}
    assert_eq!(conn.one(count, params![], |row| row.get(0)).await, Ok(Some(0i64)));
}
