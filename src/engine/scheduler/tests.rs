//! The scheduler alone, with a stand-in for the driver.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::{DatabaseClock, NodeIdentity, Scheduler, SchedulerOptions, ThreadAssignment};
use crate::config::{DatabaseLocation, ThreadRunner};
use crate::core::journal::{JournalEntry, JournalFact, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{JournalPosition, Metadata, Owner, ThreadId, Timestamp};
use crate::db::{Db, ThreadKey};
use crate::task::Shutdown;

/// No lease runs out during a test.
const LEASE: Duration = Duration::from_secs(3600);
const AGENT: &str = "a";

/// Makes a thread that is due, and offers it to the scheduler as a command does.
async fn submit_thread(db: &Db, scheduler: &Scheduler) -> ThreadKey {
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let row = conn.create_thread(&Owner::keyless(), &ThreadId::random(), None, &Metadata::new()).await.unwrap();
    let thread = row.unwrap().key;
    let entry = RecordedEntry {
        position: JournalPosition(1),
        at: Timestamp::now(),
        entry: JournalEntry::without_execution(JournalFact::FilesChanged {}),
    };
    conn.append(thread, &[entry], &DueWork::ForAgent(AGENT.into())).await.unwrap();
    let attempt = scheduler.claim(&mut conn, thread).await.unwrap();
    transaction.commit().await.unwrap();
    scheduler.run(attempt);
    thread
}

#[tokio::test]
async fn with_one_slot_a_second_thread_runs_only_after_the_first_has_ended() {
    let folder = tempfile::tempdir().unwrap();
    let db = Arc::new(Db::open(&DatabaseLocation::Sqlite(folder.path().join("test.db")), LEASE).await.unwrap());
    let shutdown = Shutdown::default();
    let options = SchedulerOptions {
        identity: NodeIdentity::acquire(&folder.path().join("nodes")).unwrap(),
        runner: ThreadRunner::Server,
        agents: vec![AGENT.to_owned()].into(),
        lease: LEASE,
        max_running: 1,
        user_max_running: None,
    };
    // Each stand-in reports its thread, and runs until the test drops the sender that comes with the report.
    let (report, mut started) = mpsc::unbounded_channel();
    let run_thread = move |assignment: ThreadAssignment| {
        let (keep_running, ended) = oneshot::channel::<()>();
        report.send((assignment.claim.thread, keep_running)).unwrap();
        ended.map(|_| ()).boxed()
    };
    let clock = DatabaseClock::start(db.clone(), LEASE, &shutdown);
    let scheduler = Scheduler::start(options, db.clone(), clock, &shutdown, run_thread).await.unwrap();

    let first = submit_thread(&db, &scheduler).await;
    let (thread, keep_first_running) = started.recv().await.unwrap();
    assert_eq!(thread, first);

    // Neither the command's own claim nor a whole round of polling starts the second thread.
    let second = submit_thread(&db, &scheduler).await;
    scheduler.clone().claim_due_threads().await.unwrap();
    assert!(started.is_empty());
    assert_eq!(scheduler.threads_running(), 1);

    drop(keep_first_running);
    let (thread, _keep_second_running) = started.recv().await.unwrap();
    assert_eq!(thread, second);
    assert_eq!(scheduler.threads_running(), 1);
    shutdown.finish();
}
