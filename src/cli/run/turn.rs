//! Runs one turn: shows an execution's events until the execution ends, or reaches a pause that nobody here can answer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};

use super::approval::{ApprovalPrompt, NoDecisionReason, allows_decision, own_interrupts};
use super::approval_card::{self, ApprovalCard, InterruptPosition, seconds_left};
use super::changes::ChangesPrompt;
use super::pause_notice::PendingPause;
use super::progress::ProgressDisplay;
use super::session::ThreadSession;
use super::terminal::TerminalIo;
use crate::cli::CliResult;
use crate::cli::client::{ExecutionEventStream, json_items, json_str, url_encode};
use crate::cli::screen::{self, TextStyle};
use crate::core::protocol::Decision;
use crate::oauth::SignInLink;
use crate::text::harmless;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const SIGN_IN_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long to wait for an execution to end after it was cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum OutputMode {
    /// Print the events as lines of JSON on standard output.
    Json,
    /// Show progress, but not the answer.
    ProgressOnly,
    /// Show progress, and every reply as it streams.
    Streamed,
}

pub enum TurnEnd {
    Completed {
        answer: String,
        /// Whether the answer is already on the screen.
        is_shown: bool,
    },
    Failed(String),
    Paused(PendingPause),
    Cancelled,
}

/// Starts or joins one execution, shows its progress, asks for decisions, and cancels the execution on Ctrl-C.
pub struct TurnRunner<'a> {
    session: &'a ThreadSession,
    terminal: &'a mut TerminalIo,
    output: OutputMode,
    progress: ProgressDisplay,
    /// The execution's path in the API.
    path: String,
    /// The ids of the interrupts at which the turn was joined. Events before that pause were shown earlier, and are
    /// skipped.
    joined_at_pause: Option<Vec<Value>>,
    /// The decisions that `--decide` gave for that pause.
    given_decisions: Vec<(String, Decision)>,
    /// When to stop waiting for the execution's end. This is set once the execution has been cancelled.
    cancel_deadline: Option<Instant>,
    /// Whether a signal arrived while the execution was being started.
    was_signalled_at_start: bool,
}

impl<'a> TurnRunner<'a> {
    pub fn new(session: &'a ThreadSession, terminal: &'a mut TerminalIo, output: OutputMode) -> Self {
        let progress = ProgressDisplay::new(output == OutputMode::Streamed);
        Self {
            session,
            terminal,
            output,
            progress,
            path: String::new(),
            joined_at_pause: None,
            given_decisions: Vec::new(),
            cancel_deadline: None,
            was_signalled_at_start: false,
        }
    }

    pub async fn start(self, input: &str) -> CliResult<TurnEnd> {
        let ThreadSession { thread, agent, .. } = self.session;
        self.start_execution("/executions", json!({"input": input, "thread_id": thread, "agent": agent})).await
    }

    /// Retries the failed execution that has this id.
    pub async fn retry(self, failed: &str) -> CliResult<TurnEnd> {
        self.start_execution(&format!("/executions/{}/retry", url_encode(failed)), json!({})).await
    }

    /// Posts to a route that creates an execution, and runs the turn of that execution.
    async fn start_execution(mut self, route: &str, body: Value) -> CliResult<TurnEnd> {
        let mut starting = pin!(self.session.api.start(route, body));
        let mut started = self.terminal.signals.unless_signalled(&mut starting).await;
        if started.is_none() {
            // Wait for the response, because an execution can be cancelled only once its id is known.
            self.was_signalled_at_start = true;
            started =
                self.terminal.signals.unless_signalled(timeout(CANCEL_TIMEOUT, starting)).await.and_then(Result::ok);
        }
        let (id, events) = started.ok_or("the turn was not cancelled: there is no answer, and it may yet begin")??;
        self.run_to_end(&id, events).await
    }

    /// Continues an unfinished execution. `decisions` answer the pause that the execution is in.
    pub async fn join(mut self, execution: &Value, decisions: Vec<(String, Decision)>) -> CliResult<TurnEnd> {
        if execution["status"] == "interrupted" {
            self.joined_at_pause = Some(interrupt_ids(json_items(&execution["interrupts"])));
        } else {
            let TerminalIo { screen, signals, .. } = &mut *self.terminal;
            let Some(taken) = signals.unless_signalled(self.session.take_over(screen)).await else {
                return Ok(TurnEnd::Cancelled);
            };
            taken?;
        }
        self.given_decisions = decisions;
        let id = json_str(&execution["id"]);
        let api = &self.session.api;
        self.run_to_end(id, api.watch(id)).await
    }

    async fn run_to_end(mut self, id: &str, mut events: ExecutionEventStream) -> CliResult<TurnEnd> {
        self.path = format!("/executions/{}", url_encode(id));
        let end = self
            .read_events(&mut events)
            .await
            .map_err(|reason| format!("{reason}\nTo go on: {}", self.session.resume_command()));
        self.terminal.screen.end_line();
        if self.output != OutputMode::Json && matches!(end, Ok(TurnEnd::Completed { .. })) {
            self.show_usage().await;
        }
        let TerminalIo { screen, signals, .. } = self.terminal;
        if end.is_ok() {
            signals.unless_signalled(self.session.export_to_log_dir(screen)).await;
        }
        end
    }

    async fn read_events(&mut self, events: &mut ExecutionEventStream) -> CliResult<TurnEnd> {
        if self.was_signalled_at_start
            && let Some(end) = self.cancel().await?
        {
            return Ok(end);
        }
        let mut ticks = interval_at(Instant::now() + 3 * REDRAW_INTERVAL, REDRAW_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let end = tokio::select! {
                event = events.next() => {
                    self.handle_event(event.ok_or("the events ended before the execution did")??).await?
                }
                () = self.terminal.signals.next() => self.cancel().await?,
                now = ticks.tick() => {
                    if self.output != OutputMode::Json {
                        self.progress.tick(&mut self.terminal.screen);
                    }
                    self.cancel_deadline.is_some_and(|deadline| now > deadline).then_some(TurnEnd::Cancelled)
                }
            };
            if let Some(end) = end {
                return Ok(end);
            }
        }
    }

    /// Shows an event and acts on it. Returns the end of the turn, if this event ends it.
    async fn handle_event(&mut self, mut event: Value) -> CliResult<Option<TurnEnd>> {
        self.joined_at_pause.take_if(|pause| *pause == interrupt_ids(json_items(&event["interrupts"])));
        if self.joined_at_pause.is_none() && self.output == OutputMode::Json {
            event["thread_id"] = self.session.thread.as_str().into();
            let written = screen::write_stdout(harmless::json(&format!("{event}\n")).as_bytes());
            if written != Ok(true) && self.cancel_deadline.is_none() {
                self.cancel().await?;
                written?;
            }
        } else if self.joined_at_pause.is_none() {
            self.progress.show(&mut self.terminal.screen, &event);
        }
        Ok(match json_str(&event["type"]) {
            "execution_completed" => {
                let answer = json_str(&event["output"]);
                let is_shown = self.output == OutputMode::Streamed && answer == self.progress.last_reply;
                Some(TurnEnd::Completed { answer: answer.into(), is_shown })
            }
            "execution_failed" => Some(TurnEnd::Failed(json_str(&event["error"]["message"]).into())),
            "execution_cancelled" => Some(TurnEnd::Cancelled),
            "execution_interrupted" if self.joined_at_pause.is_none() && self.cancel_deadline.is_none() => {
                self.answer_pause(json_items(&event["interrupts"])).await?
            }
            _ => None,
        })
    }

    /// Asks the execution to stop. A second call ends the turn without waiting any longer.
    async fn cancel(&mut self) -> CliResult<Option<TurnEnd>> {
        if self.cancel_deadline.replace(Instant::now() + CANCEL_TIMEOUT).is_some() {
            return Ok(Some(TurnEnd::Cancelled));
        }
        let path = format!("{}/cancel?wait=0", self.path);
        let cancelling = timeout(CANCEL_TIMEOUT, self.session.api.post(&path, json!({})));
        match self.terminal.signals.unless_signalled(cancelling).await {
            Some(Ok(Ok(_))) => Ok(None),
            Some(Ok(Err(problem))) => Err(format!("the turn was not cancelled: {}", problem.detail)),
            Some(Err(_)) | None => Err("the turn may not be cancelled: there is no answer".into()),
        }
    }

    /// Returns whether the execution is still paused at these interrupts, or `None` if a signal arrived first.
    async fn is_paused_at(&mut self, interrupts: &[Value]) -> CliResult<Option<bool>> {
        let api = &self.session.api;
        let fetching = api.retry_until_available(|| api.get(&self.path));
        let execution = self.terminal.signals.unless_signalled(fetching).await.transpose()?;
        Ok(execution.map(|execution| interrupt_ids(json_items(&execution["interrupts"])) == interrupt_ids(interrupts)))
    }

    /// Returns whether the interrupt's link would send the browser back to an earlier process, which no longer listens.
    fn has_stale_link(&self, interrupt: &Value) -> bool {
        let listener = self.session.local.as_ref().and_then(|local| local.callback_listener.as_ref());
        let link = SignInLink::parse(json_str(&interrupt["url"])).filter(|_| interrupt["kind"] == "authorization");
        listener
            .zip(link)
            .is_some_and(|(listener, link)| !link.redirect_uri.starts_with(&format!("{}/", listener.public_url)))
    }

    /// If the pause has a sign-in, shows its link and waits until the user has signed in or presses Enter. Returns whether
    /// the pause is still there, or `None` if a signal arrived first.
    async fn await_sign_in(&mut self, interrupts: &[Value]) -> CliResult<Option<bool>> {
        let is_live = |interrupt: &&Value| interrupt["kind"] == "authorization" && !self.has_stale_link(interrupt);
        let sign_in = interrupts.iter().find(is_live).filter(|_| self.terminal.keyboard.is_some());
        let Some(sign_in) = sign_in else { return Ok(Some(true)) };
        let screen = &mut self.terminal.screen;
        let card = ApprovalCard::new(sign_in, InterruptPosition { index: 0, count: 1 }, screen.size().columns, false);
        approval_card::draw(screen, &card.rows);
        screen.line(TextStyle::Warn, "╰ Open the link in a browser. For other choices, press Enter.");
        while !self.terminal.keyboard.as_ref().is_some_and(|keyboard| keyboard.has_line()) {
            if self.terminal.signals.unless_signalled(sleep(SIGN_IN_POLL_INTERVAL)).await.is_none() {
                return Ok(None);
            }
            match self.is_paused_at(interrupts).await? {
                Some(true) => {}
                ended => return Ok(ended),
            }
        }
        Ok(Some(true))
    }

    /// Gets a decision for each of the user's own interrupts, from `--decide`, `--auto-approve` or the user, and resumes the execution.
    async fn answer_pause(&mut self, interrupts: &[Value]) -> CliResult<Option<TurnEnd>> {
        let api = &self.session.api;
        let mut decisions = BTreeMap::from_iter(std::mem::take(&mut self.given_decisions));
        let is_given = !decisions.is_empty();
        if !is_given {
            // A replay of the events also includes pauses that have already been answered.
            match self.is_paused_at(interrupts).await? {
                Some(true) => {}
                Some(false) => return Ok(None),
                None => return self.cancel().await,
            }
        }
        let asked_at = Instant::now();
        if !is_given {
            match self.await_sign_in(interrupts).await? {
                Some(true) => {}
                Some(false) => return Ok(None),
                None => return self.cancel().await,
            }
        }
        let undecided = if is_given { Vec::new() } else { own_interrupts(interrupts) };
        if !is_given && undecided.is_empty() {
            return Ok(Some(self.left_at_pause(interrupts)));
        }
        for (index, &interrupt) in undecided.iter().enumerate() {
            let needs_new_link = self.has_stale_link(interrupt);
            let is_auto_approved = self.session.auto_approve && interrupt["server"].is_null();
            let TerminalIo { screen, keyboard, signals } = &mut *self.terminal;
            let decision = match keyboard {
                _ if is_auto_approved && allows_decision(interrupt, "approve") => Ok(Decision::Approve {}),
                Some(_) if needs_new_link => Ok(Decision::Approve {}),
                None => Err(NoDecisionReason::Later),
                Some(keyboard) if interrupt["kind"] == "changes" => {
                    let prompt = ApprovalPrompt { screen, keyboard, signals };
                    ChangesPrompt::new(prompt, api, &self.path, interrupt).decide().await
                }
                Some(keyboard) => {
                    self.progress.note_card_shown(interrupt);
                    let position = InterruptPosition { index, count: undecided.len() };
                    ApprovalPrompt { screen, keyboard, signals }.decide(interrupt, position).await
                }
            };
            match decision {
                Ok(decision) => decisions.insert(json_str(&interrupt["id"]).into(), decision),
                Err(NoDecisionReason::Later) => return Ok(Some(self.left_at_pause(interrupts))),
                Err(NoDecisionReason::Cancel) => return self.cancel().await,
                // The changes can no longer be read once another client has answered the pause.
                Err(NoDecisionReason::Failed(reason)) => {
                    return match self.is_paused_at(interrupts).await {
                        Ok(Some(false)) => self.continue_after_missed_pause(interrupts, &reason).await,
                        _ => Err(reason),
                    };
                }
            };
        }
        // The time that the user took to decide does not count as part of the turn.
        self.progress.started_at += asked_at.elapsed();
        let path = format!("{}/resume", self.path);
        let body = json!({"decisions": decisions});
        let resuming = api.retry_until_available(|| api.post(&path, body.clone()));
        let problem = match self.terminal.signals.unless_signalled(resuming).await {
            Some(Ok(_)) => return Ok(None),
            Some(Err(problem)) => problem,
            None => return self.cancel().await,
        };
        let has_form = interrupts.iter().any(|interrupt| interrupt["form"].is_object());
        if has_form && !is_given && problem.code == "invalid_decisions" {
            self.terminal.screen.line(TextStyle::Bad, &harmless::visible(&problem.detail));
            return Box::pin(self.answer_pause(interrupts)).await;
        }
        // If the execution is still paused, no further event would arrive, so the refusal has to end the turn.
        let may_be_answered = !is_given && matches!(&*problem.code, "not_interrupted" | "invalid_decisions");
        if !may_be_answered || self.is_paused_at(interrupts).await? != Some(false) {
            return Err(problem.into());
        }
        self.continue_after_missed_pause(interrupts, &problem.detail).await
    }

    fn left_at_pause(&self, interrupts: &[Value]) -> TurnEnd {
        TurnEnd::Paused(PendingPause { execution: self.path.clone(), interrupts: interrupts.into() })
    }

    /// Continues the turn after its pause was answered by another client, or expired.
    async fn continue_after_missed_pause(&mut self, interrupts: &[Value], detail: &str) -> CliResult<Option<TurnEnd>> {
        let TerminalIo { screen, signals, .. } = &mut *self.terminal;
        if !interrupts.iter().any(|interrupt| seconds_left(interrupt) == Some(0)) {
            screen.line(TextStyle::Warn, &format!("It was answered elsewhere: {detail}"));
            return Ok(None);
        }
        screen.line(TextStyle::Warn, "It had expired, so the answer did not count.");
        // A server may have recorded the expiry, but a server never runs a terminal's turn, so take the thread back.
        match signals.unless_signalled(self.session.take_over(screen)).await {
            Some(taken) => taken.map(|()| None),
            None => self.cancel().await,
        }
    }

    async fn show_usage(&mut self) {
        let Ok(execution) = self.session.api.get(&self.path).await else { return };
        let input = execution["usage"]["input_tokens"].as_u64().unwrap_or(0);
        let output = execution["usage"]["output_tokens"].as_u64().unwrap_or(0);
        if input + output > 0 {
            let seconds = self.progress.started_at.elapsed().as_secs_f32();
            let cost = describe_cost(&execution["usage"]).map(|cost| format!(" · {cost}")).unwrap_or_default();
            self.terminal
                .screen
                .line(TextStyle::Dim, &format!("{seconds:.1}s · {input} tokens in, {output} out{cost}"));
        }
    }
}

/// Returns `None` if nothing is known of the cost.
fn describe_cost(usage: &Value) -> Option<String> {
    // A cost that would be rounded to zero is shown in full.
    let format = |dollars: f64| if dollars < 0.0001 { format!("${dollars}") } else { format!("${dollars:.4}") };
    let partial = || usage["partial_cost_usd"].as_f64().map(|dollars| format!("at least {}", format(dollars)));
    usage["cost_usd"].as_f64().map(format).or_else(partial)
}

/// Returns the ids that identify a pause. All of them are needed, because the interrupts that remain after others have
/// expired keep their ids.
fn interrupt_ids(interrupts: &[Value]) -> Vec<Value> {
    interrupts.iter().map(|interrupt| interrupt["id"].clone()).collect()
}
