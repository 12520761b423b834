use super::*;
use crate::config::DatabaseLocation;
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{Metadata, Owner, ThreadSortKey, Timestamp};
use crate::db::{Db, ThreadSearchFilter};

const LEASE: Duration = Duration::from_secs(600);

on_both_databases!(a_long_queue_hides_no_other_user_or_agent, threads_are_sorted_by_update_whether_held_or_not);

/// Creates a thread with one entry, whose time is `at`. The thread is due for the agent.
async fn create_thread_with_entry(conn: &mut DbConnection<'_>, owner: &Owner, at: i64, agent: &str) -> ThreadKey {
    let id = ThreadId::random();
    let thread = conn.create_thread(owner, &id, None, &Metadata::new()).await.unwrap().unwrap().key;
    let entry = RecordedEntry {
        position: JournalPosition(1),
        at: Timestamp(at),
        entry: JournalEntry::without_execution(JournalFact::FilesChanged {}),
    };
    conn.append(thread, &[entry], &DueWork::ForAgent(agent.into())).await.unwrap();
    thread
}

async fn a_long_queue_hides_no_other_user_or_agent(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let mut threads = Vec::new();
    for (user, agent, count) in [("ann", "c", 1), ("ann", "a", 70), ("ann", "b", 70), ("bob", "a", 1), ("cy", "c", 1)] {
        for _ in 0..count {
            let thread = create_thread_with_entry(&mut conn, &Owner::keyless(), 1, agent).await;
            let update = sql!("UPDATE holdfast_threads SET owner = $2, lease_until = key WHERE key = $1");
            conn.execute(update, params![thread.0, user]).await.unwrap();
            threads.push(thread);
        }
    }
    conn.claim(threads[1], &NodeId("1".into()), &ThreadRunner::Server, &["a"], true, LEASE).await.unwrap().unwrap();
    let queue = conn.claimable_threads(&ThreadRunner::Server, &["a", "c"], &[], &[], true).await.unwrap();
    let expected = [(141, 1), (142, 1), (0, 2)].into_iter().chain((2..63).map(|index| (index, index as i64 + 1)));
    assert_eq!(
        Vec::from_iter(queue.iter().map(|waiting| (waiting.thread, waiting.priority))),
        Vec::from_iter(expected.map(|(index, share)| (threads[index], ClaimPriority::Queued(share))))
    );
    let others = conn.claimable_threads(&ThreadRunner::Server, &["a", "c"], &[], &["ann".into()], true).await.unwrap();
    assert_eq!(Vec::from_iter(others.iter().map(|waiting| waiting.thread)), threads[141..]);
    assert_eq!(conn.claimable_threads(&ThreadRunner::Server, &[], &[], &[], true).await, Ok(Vec::new()));
}

async fn threads_are_sorted_by_update_whether_held_or_not(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let owner = &Owner::keyless();
    let mut threads = Vec::new();
    for at in [30, 10, 40, 20] {
        threads.push(create_thread_with_entry(&mut conn, owner, at, "a").await);
    }
    for held in [threads[0], threads[1]] {
        conn.claim(held, &NodeId("1".into()), &ThreadRunner::Server, &["a"], true, LEASE).await.unwrap().unwrap();
    }
    let filter = ThreadSearchFilter { owner, status: None, ids: None, metadata_substring: None };
    for (ascends, indexes) in [(true, [1, 3, 0]), (false, [2, 0, 3])] {
        let found = conn.search_threads(&filter, ThreadSortKey::UpdatedAt, ascends, 3).await.unwrap();
        assert_eq!(found, indexes.map(|index| threads[index]));
    }
}
