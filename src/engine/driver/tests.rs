//! Runs the real driver on a real database, and injects faults that lose a commit, its answer, the lease or the
//! database.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use serde_json::json;

use super::DriverContext;
use crate::core::journal::RecordedEntry;
use crate::core::machine::DueWork;
use crate::core::protocol::{EventBody, Owner, ThreadId};
use crate::db::{DbError, ThreadClaim};
use crate::{Holdfast, Tool};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum CommitMoment {
    BeforeCommit,
    /// An error at this moment loses only the database's answer, and not the commit.
    AfterCommit,
}

type FaultAction = Box<
    dyn FnOnce(Arc<DriverContext>, ThreadClaim, Vec<RecordedEntry>) -> BoxFuture<'static, Result<(), DbError>> + Send,
>;

/// A fault that happens once, at the first commit that holds an entry of the given kind.
struct Fault {
    moment: CommitMoment,
    kind: &'static str,
    action: FaultAction,
}

/// The faults that are still to happen, by thread id and in order.
static FAULTS: LazyLock<parking_lot::Mutex<HashMap<String, Vec<Fault>>>> = LazyLock::new(Default::default);

pub(super) async fn inject_fault(
    moment: CommitMoment,
    context: &Arc<DriverContext>,
    claim: &ThreadClaim,
    entries: &[RecordedEntry],
) -> Result<(), DbError> {
    let is_due = |fault: &Fault| {
        fault.moment == moment && entries.iter().any(|recorded| <&str>::from(recorded.entry.fact.kind()) == fault.kind)
    };
    let due = FAULTS
        .lock()
        .get_mut(claim.thread_id.as_str())
        .filter(|faults| faults.first().is_some_and(is_due))
        .map(|faults| faults.remove(0));
    match due {
        Some(fault) => (fault.action)(context.clone(), claim.clone(), entries.to_vec()).await,
        None => Ok(()),
    }
}

fn failing_commit(moment: CommitMoment, kind: &'static str, error: DbError) -> Fault {
    Fault { moment, kind, action: Box::new(|_, _, _| async { Err(error) }.boxed()) }
}

/// The result of running an agent that calls the tool `pay` once, and then answers.
#[derive(Debug, PartialEq)]
struct PaymentRun {
    /// The stored events that a subscriber got.
    events: Vec<&'static str>,
    payments: usize,
}

const ALL_EVENTS: [&str; 6] = [
    "execution_started",
    "message_completed",
    "tool_call_started",
    "tool_call_completed",
    "message_completed",
    "execution_completed",
];

/// Runs the agent once on each kind of database. With `expires`, the call needs an approval that nobody gives in time.
async fn payment_runs(expires: bool, faults: impl Fn() -> Vec<Fault>) -> Vec<PaymentRun> {
    let mut payment_runs = Vec::new();
    for database in [None].into_iter().chain(crate::testing::postgres_database().map(Some)) {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("script.json");
        std::fs::write(&script, json!([{"replies": [{"calls": [{"name": "pay"}]}, {"text": "Done."}]}]).to_string())
            .unwrap();
        let payments = Arc::new(AtomicUsize::new(0));
        let counter = payments.clone();
        let pay = Tool::new("pay", "Pays.", move |_: crate::core::protocol::ToolArgs, _| {
            let count = counter.fetch_add(1, Ordering::Relaxed);
            async move { Ok(count) }
        });
        let agent = crate::Agent::new("payer")
            .model(format!("scripted:{}", script.display()))
            .set("features", json!({"deep_agent": false}))
            .set("limits", json!({"approval_timeout": 0.05}))
            .tool(if expires { pay.needs_approval() } else { pay });
        let builder = Holdfast::builder().agent(agent).data_dir(folder.path().join("data"));
        let holdfast = database.into_iter().fold(builder, |builder, url| builder.database(url)).start().await.unwrap();

        let thread = ThreadId::random().to_string();
        FAULTS.lock().insert(thread.clone(), faults());
        let run = holdfast.run("Pay.").thread(&thread).on_interrupt(|_| std::future::pending());
        let events = tokio::time::timeout(Duration::from_secs(60), run.stream().try_collect::<Vec<_>>());
        let events = events.await.expect("the execution never ended").unwrap();
        assert!(FAULTS.lock()[&thread].is_empty(), "a cue never came");
        let stored = events.iter().filter(|event| !matches!(event.body, EventBody::MessageDelta { .. }));
        let events = stored.map(|event| event.body.name()).collect();
        payment_runs.push(PaymentRun { events, payments: payments.load(Ordering::Relaxed) });
        holdfast.shutdown().await;
    }
    payment_runs
}

#[tokio::test]
async fn a_commit_takes_effect_once_if_it_or_its_answer_is_lost() {
    for moment in [CommitMoment::BeforeCommit, CommitMoment::AfterCommit] {
        let faults = || {
            ["call_started", "call_finished", "ended"]
                .map(|kind| failing_commit(moment, kind, DbError::no_answer()))
                .into()
        };
        for payment_run in payment_runs(false, faults).await {
            assert_eq!(payment_run, PaymentRun { events: ALL_EVENTS.into(), payments: 1 });
        }
    }
}

#[tokio::test]
async fn a_result_is_kept_while_the_database_is_unavailable() {
    let faults =
        || (0..5).map(|_| failing_commit(CommitMoment::BeforeCommit, "call_finished", DbError::no_answer())).collect();
    for payment_run in payment_runs(false, faults).await {
        assert_eq!(payment_run, PaymentRun { events: ALL_EVENTS.into(), payments: 1 });
    }
}

#[tokio::test]
async fn an_entry_of_the_same_time_and_kind_is_not_taken_for_the_drivers_own_commit() {
    // A late resume records the expiry too, without the result that the driver commits with it.
    let late_resume = |context: Arc<DriverContext>, claim: ThreadClaim, entries: Vec<RecordedEntry>| {
        async move {
            let mut transaction = context.db.begin().await?;
            transaction.conn().lock_thread(&Owner::keyless(), &claim.thread_id).await?;
            transaction.conn().append(claim.thread, &entries[..1], &DueWork::ForAgent("payer".into())).await?;
            transaction.commit().await?;
            context.events.feed(claim.thread).publish(entries[..1].to_vec());
            Ok(())
        }
        .boxed()
    };
    // The result has to be committed after that, and so is seen again.
    let faults = || {
        let seen_again = Fault {
            moment: CommitMoment::AfterCommit,
            kind: "call_finished",
            action: Box::new(|_, _, _| async { Ok(()) }.boxed()),
        };
        vec![Fault { moment: CommitMoment::BeforeCommit, kind: "decided", action: Box::new(late_resume) }, seen_again]
    };
    let events = [&ALL_EVENTS[..2], &["execution_interrupted", "execution_resumed"], &ALL_EVENTS[3..]].concat();
    for payment_run in payment_runs(true, faults).await {
        assert_eq!(payment_run, PaymentRun { events: events.clone(), payments: 0 });
    }
}

#[tokio::test]
async fn a_holder_that_has_lost_its_lease_records_nothing_and_its_call_does_not_run_again() {
    // Another node takes the thread, and stops at once.
    let take_over = |context: Arc<DriverContext>, claim: ThreadClaim, _| {
        async move {
            let other = crate::db::NodeId("other".into());
            let mut transaction = context.db.begin().await?;
            let mut conn = transaction.conn();
            conn.expire_leases(&context.node_id).await?;
            assert!(
                conn.claim(
                    claim.thread,
                    &other,
                    &crate::engine::ThreadRunner::Server,
                    &["payer"],
                    true,
                    crate::config::DEFAULT_LEASE
                )
                .await?
                .is_some()
            );
            conn.expire_leases(&other).await?;
            transaction.commit().await
        }
        .boxed()
    };
    let faults = || {
        let recovered = Fault {
            moment: CommitMoment::AfterCommit,
            kind: "recovered",
            action: Box::new(|_, _, _| async { Ok(()) }.boxed()),
        };
        vec![
            Fault { moment: CommitMoment::BeforeCommit, kind: "call_finished", action: Box::new(take_over) },
            recovered,
        ]
    };
    for payment_run in payment_runs(false, faults).await {
        assert_eq!(payment_run, PaymentRun { events: ALL_EVENTS.into(), payments: 1 });
    }
}

#[tokio::test]
async fn a_result_that_the_database_keeps_refusing_fails_the_execution() {
    let refusal = || failing_commit(CommitMoment::BeforeCommit, "call_finished", DbError::Refused("no".into()));
    for payment_run in payment_runs(false, || (0..3).map(|_| refusal()).collect()).await {
        assert_eq!(payment_run, PaymentRun { events: [&ALL_EVENTS[..4], &["execution_failed"]].concat(), payments: 1 });
    }
}
