//! The real driver on a real database, where a commit, its answer, the lease or the database is lost on cue.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use serde_json::json;

use super::*;
use crate::core::protocol::{EventBody, Owner, ThreadId};
use crate::{Holdfast, Tool};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeCommit,
    /// An error here loses only the answer.
    AfterCommit,
}

type Action = Box<dyn FnOnce(Arc<Node>, Claim, Vec<Recorded>) -> BoxFuture<'static, Result<(), DbError>> + Send>;

/// Happens once, at the first commit that holds an entry of that kind.
struct Cue {
    moment: Moment,
    kind: &'static str,
    action: Action,
}

/// By thread, in their order.
static CUES: LazyLock<parking_lot::Mutex<HashMap<String, Vec<Cue>>>> = LazyLock::new(Default::default);

pub(super) async fn cue(moment: Moment, node: &Arc<Node>, claim: &Claim, entries: &[Recorded]) -> Result<(), DbError> {
    let is_due = |cue: &Cue| cue.moment == moment && entries.iter().any(|it| it.entry.fact.kind() == cue.kind);
    let due = CUES
        .lock()
        .get_mut(claim.thread_id.as_str())
        .filter(|cues| cues.first().is_some_and(is_due))
        .map(|cues| cues.remove(0));
    match due {
        Some(cue) => (cue.action)(node.clone(), claim.clone(), entries.to_vec()).await,
        None => Ok(()),
    }
}

fn failing(moment: Moment, kind: &'static str, error: DbError) -> Cue {
    Cue { moment, kind, action: Box::new(|_, _, _| async { Err(error) }.boxed()) }
}

/// What came of an agent that calls the tool `pay` once, and then answers.
#[derive(Debug, PartialEq)]
struct Story {
    /// The stored events that a subscriber got.
    events: Vec<&'static str>,
    payments: usize,
}

const WHOLE: [&str; 6] = [
    "execution_started",
    "message_completed",
    "tool_call_started",
    "tool_call_completed",
    "message_completed",
    "execution_completed",
];

/// On each database. With `expires`, the call needs an approval that nobody gives in time.
async fn stories(expires: bool, cues: impl Fn() -> Vec<Cue>) -> Vec<Story> {
    let mut stories = Vec::new();
    for database in [None].into_iter().chain(crate::testing::postgres_database().map(Some)) {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("script.json");
        std::fs::write(&script, json!([{"replies": [{"calls": [{"name": "pay"}]}, {"text": "Done."}]}]).to_string())
            .unwrap();
        let payments = Arc::new(AtomicUsize::new(0));
        let counter = payments.clone();
        let pay = Tool::new("pay", "Pays.", move |_: crate::core::protocol::Args, _| {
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
        CUES.lock().insert(thread.clone(), cues());
        let run = holdfast.run("Pay.").thread(&thread).on_interrupt(|_| std::future::pending());
        let events = tokio::time::timeout(Duration::from_secs(60), run.stream().try_collect::<Vec<_>>());
        let events = events.await.expect("the execution never ended").unwrap();
        assert!(CUES.lock()[&thread].is_empty(), "a cue never came");
        let stored = events.iter().filter(|event| !matches!(event.body, EventBody::MessageDelta { .. }));
        let events = stored.map(|event| event.body.name()).collect();
        stories.push(Story { events, payments: payments.load(Ordering::Relaxed) });
        holdfast.shutdown().await;
    }
    stories
}

#[tokio::test]
async fn a_commit_that_is_lost_or_whose_answer_is_takes_effect_once() {
    for moment in [Moment::BeforeCommit, Moment::AfterCommit] {
        let cues =
            || ["call_started", "call_finished", "ended"].map(|kind| failing(moment, kind, DbError::silent())).into();
        for story in stories(false, cues).await {
            assert_eq!(story, Story { events: WHOLE.into(), payments: 1 });
        }
    }
}

#[tokio::test]
async fn a_result_waits_in_hand_while_the_database_is_away() {
    let cues = || (0..5).map(|_| failing(Moment::BeforeCommit, "call_finished", DbError::silent())).collect();
    for story in stories(false, cues).await {
        assert_eq!(story, Story { events: WHOLE.into(), payments: 1 });
    }
}

#[tokio::test]
async fn an_entry_of_the_same_time_and_kind_is_not_taken_for_the_drivers_own_commit() {
    // A late resume records the expiry too, without the result that the driver commits with it.
    let late_resume = |node: Arc<Node>, claim: Claim, entries: Vec<Recorded>| {
        async move {
            let mut transaction = node.db.begin().await?;
            transaction.conn().lock_thread(&Owner::keyless(), &claim.thread_id).await?;
            transaction.conn().append(claim.thread, &entries[..1], Some("payer")).await?;
            transaction.commit().await?;
            node.feed(claim.thread).publish(entries[..1].to_vec());
            Ok(())
        }
        .boxed()
    };
    // The result has to be committed after that, and so is seen again.
    let cues = || {
        let seen_again = Cue {
            moment: Moment::AfterCommit,
            kind: "call_finished",
            action: Box::new(|_, _, _| async { Ok(()) }.boxed()),
        };
        vec![Cue { moment: Moment::BeforeCommit, kind: "decided", action: Box::new(late_resume) }, seen_again]
    };
    let events = [&WHOLE[..2], &["execution_interrupted", "execution_resumed"], &WHOLE[3..]].concat();
    for story in stories(true, cues).await {
        assert_eq!(story, Story { events: events.clone(), payments: 0 });
    }
}

#[tokio::test]
async fn a_holder_that_has_lost_its_lease_records_nothing_and_its_call_does_not_run_again() {
    // Another node takes the thread, and stops at once.
    let take_over = |node: Arc<Node>, claim: Claim, _| {
        async move {
            let other = crate::db::NodeId("other".into());
            let mut transaction = node.db.begin().await?;
            let mut conn = transaction.conn();
            conn.expire(&node.identity.id).await?;
            assert!(conn.claim(claim.thread, &other, ("", &["payer"]), true, node.lease).await?.is_some());
            conn.expire(&other).await?;
            transaction.commit().await
        }
        .boxed()
    };
    let cues = || {
        let recovered = Cue {
            moment: Moment::AfterCommit,
            kind: "recovered",
            action: Box::new(|_, _, _| async { Ok(()) }.boxed()),
        };
        vec![Cue { moment: Moment::BeforeCommit, kind: "call_finished", action: Box::new(take_over) }, recovered]
    };
    for story in stories(false, cues).await {
        assert_eq!(story, Story { events: WHOLE.into(), payments: 1 });
    }
}

#[tokio::test]
async fn a_result_that_the_database_keeps_refusing_fails_the_execution() {
    let refusal = || failing(Moment::BeforeCommit, "call_finished", DbError::Refused("no".into()));
    for story in stories(false, || (0..3).map(|_| refusal()).collect()).await {
        assert_eq!(story, Story { events: [&WHOLE[..4], &["execution_failed"]].concat(), payments: 1 });
    }
}
