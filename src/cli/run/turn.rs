//! Follows one execution to its end, or to a pause that nobody here can answer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use super::Console;
use super::approval::{Dialogue, Undecided, allows};
use super::card::seconds_left;
use super::progress::Progress;
use super::session::Session;
use crate::cli::Outcome;
use crate::cli::client::{Events, escaped, list, text};
use crate::cli::screen::{self, Tone};
use crate::core::protocol::Decision;
use crate::text::harmless;

const TICK: Duration = Duration::from_millis(100);
/// After a cancel, the wait for the execution's end.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// Events as lines of JSON on standard output.
    Json,
    /// Progress, without the answer.
    Progress,
    /// Progress, with every reply as it comes.
    Streamed,
}

pub enum End {
    /// With the answer, and whether it is on the screen.
    Completed(String, bool),
    Failed(String),
    Paused(Vec<Value>),
    Cancelled,
}

pub struct Turn<'a> {
    session: &'a Session,
    console: &'a mut Console,
    output: Output,
    progress: Progress,
    /// The execution's route.
    path: String,
    /// The pause at which a turn was joined. What came before it has been seen.
    joined_at: Option<Vec<Value>>,
    /// From the command line, for that pause.
    given: Vec<(String, Decision)>,
    /// Once it has been cancelled, when to stop waiting for that.
    deadline: Option<Instant>,
    /// A signal came while it was being started.
    is_stopped: bool,
}

impl<'a> Turn<'a> {
    pub fn new(session: &'a Session, console: &'a mut Console, output: Output) -> Self {
        let progress = Progress::new(output == Output::Streamed);
        let (path, joined_at, given, deadline) = Default::default();
        Self { session, console, output, progress, path, joined_at, given, deadline, is_stopped: false }
    }

    pub async fn start(self, input: &str) -> Outcome<End> {
        let Session { thread, agent, .. } = self.session;
        self.begin("/executions", json!({"input": input, "thread_id": thread, "agent": agent})).await
    }

    /// Goes on from the failed execution of that id.
    pub async fn retry(self, failed: &str) -> Outcome<End> {
        self.begin(&format!("/executions/{}/retry", escaped(failed)), json!({})).await
    }

    /// Posts to a route that makes an execution, and follows that.
    async fn begin(mut self, route: &str, body: Value) -> Outcome<End> {
        let mut starting = pin!(self.session.api.start(route, body));
        let mut started = self.console.signals.unless_stopped(&mut starting).await;
        if started.is_none() {
            // Only an execution that is known can be cancelled.
            self.is_stopped = true;
            started =
                self.console.signals.unless_stopped(timeout(CANCEL_PATIENCE, starting)).await.and_then(Result::ok);
        }
        let (id, events) = started.ok_or("the turn was not cancelled: there is no answer, and it may yet begin")??;
        self.follow(&id, events).await
    }

    /// Goes on with an execution that is unfinished.
    pub async fn join(mut self, execution: &Value, decisions: Vec<(String, Decision)>) -> Outcome<End> {
        if execution["status"] == "interrupted" {
            self.joined_at = Some(ids(list(&execution["interrupts"])));
        } else {
            let Console { screen, signals, .. } = &mut *self.console;
            let Some(taken) = signals.unless_stopped(self.session.take_over(screen)).await else {
                return Ok(End::Cancelled);
            };
            taken?;
        }
        self.given = decisions;
        let id = text(&execution["id"]);
        let api = &self.session.api;
        self.follow(id, api.watch(id)).await
    }

    async fn follow(mut self, id: &str, mut events: Events) -> Outcome<End> {
        self.path = format!("/executions/{}", escaped(id));
        let end =
            self.read(&mut events).await.map_err(|why| format!("{why}\nTo go on: {}", self.session.resume_command()));
        self.console.screen.settle();
        if self.output != Output::Json && matches!(end, Ok(End::Completed(..))) {
            self.sum_up().await;
        }
        let Console { screen, signals, .. } = self.console;
        if end.is_ok() {
            signals.unless_stopped(self.session.leave_export(screen)).await;
        }
        end
    }

    async fn read(&mut self, events: &mut Events) -> Outcome<End> {
        if self.is_stopped
            && let Some(end) = self.cancel().await?
        {
            return Ok(end);
        }
        let mut ticks = interval_at(Instant::now() + 3 * TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let end = tokio::select! {
                event = events.next() => self.take(event.ok_or("the events ended before the execution did")??).await?,
                () = self.console.signals.next() => self.cancel().await?,
                now = ticks.tick() => {
                    if self.output != Output::Json {
                        self.progress.tick(&mut self.console.screen);
                    }
                    self.deadline.filter(|deadline| now > *deadline).map(|_| End::Cancelled)
                }
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    async fn take(&mut self, mut event: Value) -> Outcome<Option<End>> {
        self.joined_at.take_if(|pause| *pause == ids(list(&event["interrupts"])));
        if self.joined_at.is_none() && self.output == Output::Json {
            event["thread_id"] = self.session.thread.as_str().into();
            let written = screen::put(harmless::json(&format!("{event}\n")).as_bytes());
            if written != Ok(true) && self.deadline.is_none() {
                self.cancel().await?;
                written?;
            }
        } else if self.joined_at.is_none() {
            self.progress.show(&mut self.console.screen, &event);
        }
        Ok(match text(&event["type"]) {
            "execution_completed" => {
                let output = text(&event["output"]);
                Some(End::Completed(output.into(), self.output == Output::Streamed && output == self.progress.said))
            }
            "execution_failed" => Some(End::Failed(text(&event["error"]["message"]).into())),
            "execution_cancelled" => Some(End::Cancelled),
            "execution_interrupted" if self.joined_at.is_none() && self.deadline.is_none() => {
                self.pause(list(&event["interrupts"])).await?
            }
            _ => None,
        })
    }

    /// The second time, it gives up waiting.
    async fn cancel(&mut self) -> Outcome<Option<End>> {
        if self.deadline.replace(Instant::now() + CANCEL_PATIENCE).is_some() {
            return Ok(Some(End::Cancelled));
        }
        let path = format!("{}/cancel?wait=0", self.path);
        let cancelling = timeout(CANCEL_PATIENCE, self.session.api.post(&path, json!({})));
        match self.console.signals.unless_stopped(cancelling).await {
            Some(Ok(Ok(_))) => Ok(None),
            Some(Ok(Err(refusal))) => Err(format!("the turn was not cancelled: {}", refusal.detail)),
            Some(Err(_)) | None => Err("the turn may not be cancelled: there is no answer".into()),
        }
    }

    /// Whether the execution is at this pause. `None` after a signal.
    async fn waits_at(&mut self, interrupts: &[Value]) -> Outcome<Option<bool>> {
        let api = &self.session.api;
        let execution = self.console.signals.unless_stopped(api.patiently(|| api.get(&self.path))).await.transpose()?;
        Ok(execution.map(|it| ids(list(&it["interrupts"])) == ids(interrupts)))
    }

    async fn pause(&mut self, interrupts: &[Value]) -> Outcome<Option<End>> {
        // A replay also holds the pauses that have been answered.
        let api = &self.session.api;
        let mut decisions = BTreeMap::from_iter(std::mem::take(&mut self.given));
        if decisions.is_empty() {
            match self.waits_at(interrupts).await? {
                Some(true) => {}
                Some(false) => return Ok(None),
                None => return self.cancel().await,
            }
        }
        let is_given = !decisions.is_empty();
        let asked = Instant::now();
        for (place, interrupt) in interrupts.iter().enumerate().filter(|_| !is_given) {
            let Console { screen, keyboard, signals } = &mut *self.console;
            let decision = match keyboard {
                _ if self.session.auto_approve && allows(interrupt, "approve") => Ok(Decision::Approve {}),
                None => Err(Undecided::Later),
                Some(keyboard) => {
                    self.progress.note_card(interrupt);
                    Dialogue { screen, keyboard, signals }.decide(interrupt, (place, interrupts.len())).await
                }
            };
            match decision {
                Ok(decision) => decisions.insert(text(&interrupt["id"]).into(), decision),
                Err(Undecided::Later) => return Ok(Some(End::Paused(interrupts.into()))),
                Err(Undecided::Cancel) => return self.cancel().await,
                Err(Undecided::Failed(why)) => return Err(why),
            };
        }
        self.progress.began += asked.elapsed();
        let path = format!("{}/resume", self.path);
        let body = json!({"decisions": decisions});
        let refusal = match self.console.signals.unless_stopped(api.patiently(|| api.post(&path, body.clone()))).await {
            Some(Ok(_)) => return Ok(None),
            Some(Err(refusal)) => refusal,
            None => return self.cancel().await,
        };
        // While the pause stands, no further event would come.
        let may_be_answered = !is_given && matches!(&*refusal.code, "not_interrupted" | "invalid_decisions");
        if !may_be_answered || self.waits_at(interrupts).await? != Some(false) {
            return Err(refusal.into());
        }
        let Console { screen, signals, .. } = &mut *self.console;
        if !interrupts.iter().any(|interrupt| seconds_left(interrupt) == Some(0)) {
            screen.line(Tone::Warn, &format!("It was answered elsewhere: {}", refusal.detail));
            return Ok(None);
        }
        screen.line(Tone::Warn, "It had expired, so the answer did not count.");
        // A server may have recorded that, and a server runs no terminal's turn.
        match signals.unless_stopped(self.session.take_over(screen)).await {
            Some(taken) => taken.map(|()| None),
            None => self.cancel().await,
        }
    }

    async fn sum_up(&mut self) {
        let Ok(execution) = self.session.api.get(&self.path).await else { return };
        let [input, output] = ["input_tokens", "output_tokens"].map(|it| execution["usage"][it].as_u64().unwrap_or(0));
        if input + output > 0 {
            let seconds = self.progress.began.elapsed().as_secs_f32();
            self.console.screen.line(Tone::Dim, &format!("{seconds:.1}s · {input} tokens in, {output} out"));
        }
    }
}

/// What tells one pause from another. It takes them all, since those that are left when others expire keep their ids.
fn ids(interrupts: &[Value]) -> Vec<Value> {
    interrupts.iter().map(|interrupt| interrupt["id"].clone()).collect()
}
