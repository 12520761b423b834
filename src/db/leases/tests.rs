use std::path::Path;

use super::*;
use crate::core::journal::{Entry, Fact, Recorded};
use crate::core::protocol::{Metadata, Owner, Timestamp};
use crate::db::{Db, Location, ThreadOrder, ThreadSieve};

const LEASE: Duration = Duration::from_secs(600);

on_both!(a_long_queue_hides_no_other_user_or_agent, threads_are_sorted_by_update_whether_held_or_not);

/// With one entry, of that time.
async fn thread_of(conn: &mut Conn<'_>, owner: &Owner, at: i64, due: Option<&str>) -> ThreadKey {
    let id = ThreadId::random();
    let thread = conn.create_thread(owner, &id, None, &Metadata::new()).await.unwrap().unwrap().key;
    let entry = Recorded { position: Position(1), at: Timestamp(at), entry: Entry::apart(Fact::FilesChanged {}) };
    conn.append(thread, &[entry], due).await.unwrap();
    thread
}

async fn a_long_queue_hides_no_other_user_or_agent(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let mut threads = Vec::new();
    for (user, agent, count) in [("ann", "c", 1), ("ann", "a", 70), ("ann", "b", 70), ("bob", "a", 1), ("cy", "c", 1)] {
        for _ in 0..count {
            let thread = thread_of(&mut conn, &Owner::keyless(), 1, Some(agent)).await;
            let update = sql!("UPDATE holdfast_threads SET owner = $2, lease_until = key WHERE key = $1");
            conn.execute(update, params![thread.0, user]).await.unwrap();
            threads.push(thread);
        }
    }
    conn.claim(threads[1], &NodeId("1".into()), ("", &["a"]), true, LEASE).await.unwrap().unwrap();
    let queue = conn.claimable(("", &["a", "c"]), &[], true).await.unwrap();
    let expected = [(141, 1), (142, 1), (0, 2)].into_iter().chain((2..63).map(|place| (place, place as i64 + 1)));
    assert_eq!(
        Vec::from_iter(queue.iter().map(|it| (it.thread, it.share))),
        Vec::from_iter(expected.map(|(place, share)| (threads[place], share)))
    );
    assert_eq!(conn.claimable(("", &[]), &[], true).await, Ok(Vec::new()));
}

async fn threads_are_sorted_by_update_whether_held_or_not(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let owner = &Owner::keyless();
    let mut threads = Vec::new();
    for at in [30, 10, 40, 20] {
        threads.push(thread_of(&mut conn, owner, at, Some("a")).await);
    }
    for held in [threads[0], threads[1]] {
        conn.claim(held, &NodeId("1".into()), ("", &["a"]), true, LEASE).await.unwrap().unwrap();
    }
    let sieve = ThreadSieve { owner, standing: None, ids: None, excerpt: None };
    for (ascends, places) in [(true, [1, 3, 0]), (false, [2, 0, 3])] {
        let found = conn.sift_threads(&sieve, (ThreadOrder::UpdatedAt, ascends), 3).await.unwrap();
        assert_eq!(found, places.map(|place| threads[place]));
    }
}
