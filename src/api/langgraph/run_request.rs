//! A request for a run that has been checked, and the run or the schedule that comes of it.

use serde_json::json;

use super::assistant_id::assistant_id;
use super::decisions::InterruptAnswer;
use super::errors::unsupported;
use super::input::{GraphInput, engine_messages};
use super::run_control::{MultitaskStrategy, NewRun, find_paused_execution, start_run};
use crate::core::protocol::{ExecutionRun, Metadata, Owner, RequestError, TextOr, ThreadId};
use crate::engine::Engine;
use crate::engine::commands::{CancelPause, Resume, ResumeOptions};
use crate::jobs::schedules::{ScheduleFields, ScheduledRun};

/// A request for a run that asks for nothing unsupported.
pub struct CheckedRunRequest {
    pub action: RunAction,
    pub agent: String,
    pub graph_id: String,
    /// Without a context, the run keeps the thread's context.
    pub context: Option<Metadata>,
    pub metadata: Metadata,
    pub checkpoint: Option<String>,
    pub multitask: MultitaskStrategy,
    /// Whether a thread that is named, and does not exist, is made.
    pub creates_thread: bool,
    /// Whether a thread that is made for this run alone stays after the run.
    pub keeps_thread: bool,
    /// The fields that are stored with the run, to be shown to clients again.
    pub labels: Metadata,
    pub max_replies: Option<u64>,
    pub webhook: Option<String>,
    pub cancels_on_disconnect: bool,
}

/// What a run does to its thread.
pub enum RunAction {
    Start(GraphInput),
    Resume(InterruptAnswer),
    CancelPause,
}

impl CheckedRunRequest {
    /// Begins the run. If no thread is given, the run gets a thread of its own.
    pub async fn begin(
        self,
        engine: &Engine,
        owner: &Owner,
        thread: Option<ThreadId>,
    ) -> Result<ExecutionRun, RequestError> {
        let Self { action, agent, context, checkpoint, labels, webhook, .. } = self;
        let run_id = match (action, thread) {
            (RunAction::Start(input), thread) => {
                let run = NewRun {
                    creates_thread: self.creates_thread || thread.is_none(),
                    temporary_thread: thread.is_none() && !self.keeps_thread,
                    thread_id: thread.unwrap_or_else(ThreadId::random),
                    thread_metadata: thread_metadata(&self.graph_id, &agent),
                    agent,
                    input,
                    context,
                    metadata: self.metadata,
                    webhook,
                    checkpoint,
                    multitask: self.multitask,
                    labels,
                    max_replies: self.max_replies,
                };
                return start_run(engine, owner, run).await;
            }
            (_, None) => return Err(RequestError::invalid("a command needs a thread that is paused")),
            (RunAction::Resume(answer), Some(thread)) => {
                let paused = find_paused_execution(engine, owner, &thread, checkpoint.as_deref()).await?;
                let decisions = answer.decisions(&paused.interrupts)?;
                let expect_context = context.unwrap_or_default();
                let options = ResumeOptions { labels, expect_context, webhook, ..ResumeOptions::default() };
                let resume = Resume { owner: owner.clone(), execution: paused.id, decisions, options };
                ExecutionRun::resumed_run_id(paused.id, engine.execute(resume).await?.watch.next_position())
            }
            (RunAction::CancelPause, Some(thread)) => {
                let paused = find_paused_execution(engine, owner, &thread, checkpoint.as_deref()).await?;
                engine.execute(CancelPause { owner: owner.clone(), execution: paused.id, labels, webhook }).await?
            }
        };
        Ok(engine.runs().get(owner, run_id).await?.into_run())
    }

    /// Returns the fields of a schedule that makes this request at each firing. They say nothing of when it fires.
    /// `payload` is the request as the client wrote it.
    pub fn into_schedule_fields(
        mut self,
        thread: Option<&ThreadId>,
        temporary_thread: bool,
        payload: Metadata,
    ) -> Result<ScheduleFields, RequestError> {
        let (RunAction::Start(input), None) = (self.action, self.checkpoint) else {
            return Err(unsupported("a command or a checkpoint in a cron", "give it input"));
        };
        if !input.files.is_empty() {
            return Err(unsupported("`files` in a cron", "put them in its thread, or in a store mount"));
        }
        if self.multitask == MultitaskStrategy::Rollback {
            return Err(unsupported("`rollback` in a cron", "use `interrupt`"));
        }
        // Without this label a run shows its execution's metadata, which also names the schedule.
        self.labels.remove("metadata");
        let run = ScheduledRun {
            labels: self.labels,
            thread_metadata: thread_metadata(&self.graph_id, &self.agent),
            temporary: temporary_thread,
            max_replies: self.max_replies,
            payload: Some(payload),
        };
        Ok(ScheduleFields {
            agent: Some(self.agent),
            thread_id: Some(thread.cloned()),
            input: Some(TextOr::Other(engine_messages(input.messages)?)),
            context: Some(self.context),
            metadata: Some(self.metadata),
            on_busy: Some(self.multitask.on_busy()),
            webhook: Some(self.webhook),
            run: Some(run),
            ..ScheduleFields::default()
        })
    }
}

/// Returns the fields by which LangGraph's UIs list an agent's threads.
fn thread_metadata(graph_id: &str, agent: &str) -> Metadata {
    Metadata::from_iter([("graph_id".into(), json!(graph_id)), ("assistant_id".into(), json!(assistant_id(agent)))])
}
