//! Runs one tool call. A `task` call runs twice: first to start a subagent, and later to report the subagent's outcome.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::FutureExt;

use super::approval_target;
use super::call_gate::CallGate;
use super::environment::{AgentEnvironment, PreparedSetup};
use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::{AgentSetup, ExecutionOutcome, JournalFact, MountTopology, RemoteTask};
use crate::core::machine::{ExecutionState, MachineState, OpenToolCall, RecordedProcesses};
use crate::core::protocol::{
    ExecutionError, ExecutionErrorCode, FrameId, ToolError, ToolErrorCode, ToolResult, TurnBlock, WorkerCallOutcome,
};
use crate::db::retry_until_available;
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::forks::CallerFiles;
use crate::engine::driver::stopped_calls::WorkspaceTurns;
use crate::engine::driver::unseen_changes::UnseenStoreChanges;
use crate::engine::driver::workspace::{DriverWorkspace, workspace_error};
use crate::engine::events::feed::LiveTextKind;
use crate::extension::{Scope, ToolRequest};
use crate::mcp::McpUserContact;
use crate::sandbox::SandboxError;
use crate::task::run_blocking;
use crate::tools::{
    ProcessContext, RemoteTaskContext, ToolCallContext, ToolCallOutput, ToolEffectScope, TouchedFiles, worker_output,
};

/// How much of the arguments that a person edited is repeated to the model.
const MAX_EDIT_NOTE_BYTES: usize = 16_000;
const HAND_BACK_INSTRUCTION: &str = "Your caller can read only the files that you hand back with download_files.";

/// The parts of the thread's state that a tool call needs, copied when the call starts.
pub(super) struct ToolCallInputs {
    unseen_changes: Option<UnseenStoreChanges>,
    /// The later calls of the same reply that were approved with a preview.
    previewed_calls: Vec<OpenToolCall>,
    /// The files that subagents have handed back, which are all that a supervisor may read.
    handed_files: Arc<BTreeSet<String>>,
    remote_tasks: Arc<Vec<RemoteTask>>,
    processes: Arc<RecordedProcesses>,
    /// The last setup of each of the agent's subagents, by name.
    subagent_setups: HashMap<String, Arc<AgentSetup>>,
    given_up_sign_ins: Vec<String>,
    /// The files that an isolated subagent would begin with.
    files: CallerFiles,
    turns: WorkspaceTurns,
}

impl ToolCallInputs {
    pub fn of(state: &MachineState, acting: &ActingAgent, workspace: &DriverWorkspace) -> Self {
        let setups = state.setups().filter_map(|(names, setup)| {
            let (name, parent) = names.split_last()?;
            (parent == acting.path).then(|| (name.clone(), setup.clone()))
        });
        Self {
            unseen_changes: workspace.unseen_store_changes(state),
            previewed_calls: state.previewed_calls(acting.frame),
            handed_files: state.handed_files().clone(),
            remote_tasks: state.remote_tasks().clone(),
            processes: state.processes().clone(),
            subagent_setups: setups.collect(),
            files: CallerFiles::of(state, acting.frame),
            given_up_sign_ins: state.current_execution().map(ExecutionState::given_up_sign_ins).unwrap_or_default(),
            turns: workspace.turns.clone(),
        }
    }
}

/// How a subagent finished.
pub(super) struct SubagentReport {
    frame: FrameId,
    agent: Vec<String>,
    outcome: ExecutionOutcome,
    handed: BTreeSet<String>,
}

impl SubagentReport {
    pub fn of(state: &MachineState, frame: FrameId) -> Option<Self> {
        let child = state.frame(frame)?;
        Some(Self {
            frame,
            agent: child.agent.clone(),
            outcome: child.outcome()?.clone(),
            handed: child.handed_files.iter().cloned().collect(),
        })
    }
}

impl EffectRunner {
    pub(super) async fn run_call(
        &self,
        acting: &ActingAgent,
        mut call: OpenToolCall,
        inputs: ToolCallInputs,
    ) -> Result<EffectOutput, ExecutionError> {
        if let Some(client_result) = call.client_result.take() {
            let output = self.postprocess_output(acting, &call, client_output(client_result)).await?;
            return Ok(self.record_result(acting, call, output, None));
        }
        let environment = self.environment(&acting.path, acting.fork).await?;
        let _turn = match &environment.agent.definition.code.replay {
            Some(replay) => self.cancel.run_until_cancelled(replay.wait_for_turn(&call.id)).await,
            None => None,
        };
        if !self.confirm_standing_approval(acting, &environment, &mut call).await {
            return Ok(self.output_of(acting.frame, [JournalFact::PreviewOutdated { call_id: call.id }]));
        }
        let tool_executor = &environment.tool_executor;
        if call.edited {
            call.args = tool_executor.convert_arguments(&call.name, &call.args).into_owned();
            if let Err(denial) = tool_executor.check_reviewers_of_edit(&call.name, &call.args, &call.reviewers) {
                return Ok(self.record_result(acting, call, denial.into(), None));
            }
            if let Err(denial) = tool_executor.judge_edit(&call.id, &call.name, &call.args, &environment.sandbox).await
            {
                return Ok(self.record_result(acting, call, denial.into(), None));
            }
        }
        let access = tool_executor.file_access(&call.name, &call.args, &environment.sandbox);
        let changes_one_path = access.changed_path().is_some();
        let store_check = match inputs.unseen_changes {
            Some(unseen_changes) => {
                let sandbox = environment.sandbox.clone();
                run_blocking(move || unseen_changes.check(&access, &sandbox)).await
            }
            None => Ok(None),
        };
        let processes = self.process_context(acting, inputs.processes);
        let mut tool_context =
            self.tool_context(acting, &call, &environment, inputs.handed_files, inputs.remote_tasks, processes);
        tool_context.user_contact.given_up_sign_ins = inputs.given_up_sign_ins;
        // The call stays open, so it runs once this fact is durable. No remote task can then exist that the journal
        // lacks.
        if let Some(task) = tool_executor.task_to_record(&call.name, &call.args, &tool_context) {
            return Ok(self.output_of(acting.frame, [JournalFact::RemoteTaskOpened(task)]));
        }

        let gate = CallGate::enter(&call, &environment, &inputs.turns, &mut tool_context).await;
        let write_guard = if changes_one_path { Some(self.file_write_lock.lock().await) } else { None };
        let mut dependent_calls = Vec::new();
        let has_previews = call.previewed_file.is_some() || !inputs.previewed_calls.is_empty();
        if store_check.is_ok() && changes_one_path && has_previews {
            match check_previews(call.clone(), inputs.previewed_calls, environment.clone()).await {
                Some(calls) => dependent_calls = calls,
                None => return Ok(self.output_of(acting.frame, [JournalFact::PreviewOutdated { call_id: call.id }])),
            }
        }
        let mut output = match &store_check {
            Ok(_) if call.undoable && tool_executor.effect_scope(&call.name) == Some(ToolEffectScope::External) => {
                no_longer_undoable()
            }
            Ok(_) => tool_executor.run(&call.name, &call.args, tool_context).await,
            Err(conflict) => conflict.clone().into(),
        };
        let mut previews_advanced = None;
        if !dependent_calls.is_empty() {
            let environment = environment.clone();
            let targets = run_blocking(move || approval_target::targets_by_call(&dependent_calls, &environment)).await;
            previews_advanced = Some(JournalFact::PreviewsAdvanced { targets });
        }
        drop(write_guard);

        if let Some(stop) = gate.stop_fact(&call.id) {
            let stopped = EffectOutput { touched: vec![output.touched], ..self.output_of(acting.frame, [stop]) };
            return Ok(gate.leave(call.id, stopped));
        }
        if let Some(request) = output.user_request.take() {
            let asked = JournalFact::UserAsked { call_id: Some(call.id), request };
            return Ok(EffectOutput { touched: vec![output.touched], ..self.output_of(acting.frame, [asked]) });
        }
        if let Some(request) = output.worker_request.take() {
            return match self.queue_worker_call(acting, &call, request).await {
                Ok(queued) => Ok(queued),
                Err(unreachable) => {
                    let output = self.postprocess_output(acting, &call, unreachable.output()).await?;
                    Ok(self.record_result(acting, call, output, Some(unreachable.warning())))
                }
            };
        }
        if let Some(delegation) = output.delegate.take() {
            let last_setup = inputs.subagent_setups.get(&delegation.subagent);
            match self.start_subagent(acting, &call, delegation.subagent, last_setup, inputs.files).await {
                Ok(started) => return Ok(started),
                Err(error) => output = self.postprocess_output(acting, &call, subagent_cannot_start(&error)).await?,
            }
        }
        let shown_files = match store_check {
            Ok(Some(path)) if output.error.is_none() => vec![path],
            _ => Vec::new(),
        };
        let call_id = call.id.clone();
        let finished = EffectOutput { shown_files, ..self.record_result(acting, call, output, previews_advanced) };
        Ok(gate.leave(call_id, finished))
    }

    fn tool_context(
        &self,
        acting: &ActingAgent,
        call: &OpenToolCall,
        environment: &AgentEnvironment,
        handed_files: Arc<BTreeSet<String>>,
        remote_tasks: Arc<Vec<RemoteTask>>,
        processes: ProcessContext,
    ) -> ToolCallContext {
        let record = call.undoable.then(|| self.network_use.record(acting.frame, call.id.clone(), self.cancel.clone()));
        let mut live_output = self.live_writer(acting, LiveTextKind::ToolOutput, &call.id);
        // An `after_tool` hook may remove what the call prints, so nobody sees the output before it has.
        let is_withheld = environment.agent.hooks.revise_result_of(&call.name, &call.args);
        ToolCallContext {
            call_id: call.id.clone(),
            scope: self.call_scope(acting, call),
            sandbox: environment.sandbox.clone(),
            approved: call.approved,
            readable_paths: environment.agent.definition.supervisor.then_some(handed_files),
            cancel: self.cancel.clone(),
            on_output: if is_withheld { Box::new(|_| {}) } else { Box::new(move |piece| live_output.push(piece)) },
            remote_tasks: RemoteTaskContext {
                all: remote_tasks,
                agent_path: acting.path.clone(),
                draining: self.driver_context.shutdown.draining().clone(),
            },
            files_url: format!("/api/v1/threads/{}/files", self.claim.thread_id),
            processes,
            connections: self.processes.connections.for_call(&call.id, record).in_fork(acting.fork),
            user_contact: McpUserContact {
                host: Some(self.mcp_host.clone()),
                given_up_sign_ins: Vec::new(),
                last_request: call.user_request.clone(),
                decision: call.user_decision.clone(),
            },
        }
    }

    fn process_context(&self, acting: &ActingAgent, recorded: Arc<RecordedProcesses>) -> ProcessContext {
        let db = self.driver_context.db.clone();
        let thread = self.claim.thread;
        let cancel = self.cancel.clone();
        let last_stored_id = async move {
            let query = || async { db.read().await?.conn().last_process_id(thread).await };
            cancel.run_until_cancelled(retry_until_available(query)).await?.ok()
        };
        ProcessContext {
            live: self.processes.clone(),
            recorded,
            last_stored_id: Some(last_stored_id.boxed()),
            fork: acting.fork,
            read_only_mounts: Vec::new(),
            agent_path: acting.path.clone(),
            draining: self.driver_context.shutdown.draining().clone(),
        }
    }

    async fn start_subagent(
        &self,
        acting: &ActingAgent,
        call: &OpenToolCall,
        name: String,
        last_setup: Option<&Arc<AgentSetup>>,
        files: CallerFiles,
    ) -> Result<EffectOutput, ExecutionError> {
        let agent: Vec<_> = acting.path.iter().cloned().chain([name]).collect();
        // A fork begins as its caller's files, so an isolated subagent's skills and memory are read there too.
        let environment = self.environment(&agent, acting.fork).await?;
        let definition = &environment.agent.definition;
        let fork = if definition.isolated {
            let store = self.file_store();
            Some(run_blocking(move || files.fork(&store)).await.map_err(|error| workspace_error("fork", &error))?)
        } else {
            None
        };
        let hands_back = (definition.deep_agent || definition.download_files) && !definition.supervisor;
        let closing_section = (self.main_agent.definition.supervisor && hands_back).then_some(HAND_BACK_INSTRUCTION);
        let PreparedSetup { setup, warnings } =
            run_blocking(move || environment.prepare_setup(MountTopology::default(), closing_section)).await?;
        let delegated = JournalFact::Delegated {
            call_id: call.id.clone(),
            agent,
            setup: (last_setup != Some(&setup)).then_some(setup),
            fork: fork.as_ref().map(|fork| fork.root),
        };
        let facts = [delegated].into_iter().chain(warnings.into_iter().map(|message| JournalFact::Warned { message }));
        let side_chunks = Vec::from_iter(fork.map(|fork| fork.chunks));
        Ok(EffectOutput { side_chunks, ..self.output_of(acting.frame, facts) })
    }

    /// Turns a subagent's outcome into the result of its `task` call. A subagent that failed yields an error result,
    /// and its siblings go on.
    pub(super) async fn finish_delegation(
        &self,
        acting: &ActingAgent,
        call: OpenToolCall,
        report: SubagentReport,
    ) -> Result<EffectOutput, ExecutionError> {
        let SubagentReport { frame, agent, outcome, handed } = report;
        self.request_caches.lock().remove(&frame);
        let _turn = self.main_agent.definition.code.replay.as_ref().and_then(|replay| replay.end_of_task(&call.id));
        let captures = self.main_agent.find(&agent).is_some_and(|child| child.definition.capture_output);
        let (mut text, error, captured) = match outcome {
            ExecutionOutcome::Completed { output, structured } => {
                let text = structured.as_ref().map_or_else(|| output.clone(), ToString::to_string);
                (text, None, captures.then(|| structured.unwrap_or(output.into())))
            }
            ExecutionOutcome::Failed { error: ExecutionError { message, retryable, .. } } => (
                format!("The subagent failed: {message}"),
                Some(ToolError { code: ToolErrorCode::SubagentFailed, retryable }),
                None,
            ),
            ExecutionOutcome::Cancelled {} => {
                ("The subagent was cancelled.".into(), Some(ToolErrorCode::Cancelled.into()), None)
            }
        };
        if text.trim().is_empty() {
            text = "The subagent finished without saying anything.".into();
        }
        if !handed.is_empty() {
            text += &format!("\n\nIt handed back: {}", serde_json::json!(handed));
        }
        let output =
            self.postprocess_output(acting, &call, ToolCallOutput { error, ..ToolCallOutput::text(text) }).await?;
        let captured = captured.map(|value| JournalFact::OutputCaptured { name: agent.join("/"), value });
        Ok(self.record_result(acting, call, output, captured))
    }

    /// Turns the outcome of a worker's call into its result.
    pub(super) async fn finish_worker_call(
        &self,
        acting: &ActingAgent,
        mut call: OpenToolCall,
        outcome: WorkerCallOutcome,
    ) -> Result<EffectOutput, ExecutionError> {
        if call.edited {
            let environment = self.environment(&acting.path, acting.fork).await?;
            call.args = environment.tool_executor.convert_arguments(&call.name, &call.args).into_owned();
        }
        let output = self.postprocess_output(acting, &call, worker_output(outcome).await).await?;
        Ok(self.record_result(acting, call, output, None))
    }

    fn call_scope(&self, acting: &ActingAgent, call: &OpenToolCall) -> Scope {
        Scope { call_id: Some(call.call_id(self.execution).to_string()), ..self.scope(&acting.path) }
    }

    /// Passes the output of a subagent, a client or a worker through the tool executor's last steps.
    async fn postprocess_output(
        &self,
        acting: &ActingAgent,
        call: &OpenToolCall,
        output: ToolCallOutput,
    ) -> Result<ToolCallOutput, ExecutionError> {
        let environment = self.environment(&acting.path, acting.fork).await?;
        let call = ToolRequest {
            scope: self.call_scope(acting, call),
            id: call.id.clone(),
            name: call.name.clone(),
            args: call.args.clone(),
        };
        Ok(environment.tool_executor.finish_call(call, output, environment.sandbox.clone(), &self.cancel).await)
    }

    /// Builds the entries that finish a call. `preceding` is a fact to record before the result.
    fn record_result(
        &self,
        acting: &ActingAgent,
        call: OpenToolCall,
        output: ToolCallOutput,
        preceding: Option<JournalFact>,
    ) -> EffectOutput {
        let ToolCallOutput { mut content, error, todos, loaded, linked_files: handed, touched, .. } = output;
        if call.edited {
            // The model's reply is not edited, because a provider may have signed it. The result mentions the edit
            // instead.
            let mut args = serde_json::Value::Object(call.args).to_string();
            if args.len() > MAX_EDIT_NOTE_BYTES {
                args.replace_range(args.floor_char_boundary(MAX_EDIT_NOTE_BYTES).., "…");
            }
            content
                .insert(0, TurnBlock::Text(format!("A person changed this call's arguments to {args}. The result:")));
        }
        let is_handed = self.main_agent.definition.supervisor && !handed.is_empty();
        let writing_calls = Vec::from_iter((touched != TouchedFiles::Nothing).then(|| call.id.clone()));
        let facts = [
            preceding,
            todos.map(|todos| JournalFact::TodosUpdated { todos }),
            loaded.map(|names| JournalFact::ToolsLoaded { names }),
            is_handed.then(|| JournalFact::FilesHanded { paths: handed.iter().map(ToString::to_string).collect() }),
            Some(JournalFact::CallFinished {
                result: ToolResult { call_id: call.id, name: call.name, content, error },
            }),
        ];
        EffectOutput {
            touched: vec![touched],
            writing_calls,
            ..self.output_of(acting.frame, facts.into_iter().flatten())
        }
    }
}

/// Returns `None` if the preview of `call` is outdated. Otherwise returns the later calls that depend on its change.
async fn check_previews(
    call: OpenToolCall,
    later_calls: Vec<OpenToolCall>,
    environment: Arc<AgentEnvironment>,
) -> Option<Vec<OpenToolCall>> {
    run_blocking(move || {
        if approval_target::is_outdated(&call, &environment) {
            return None;
        }
        Some(approval_target::dependent_calls(&call, later_calls, &environment))
    })
    .await
}

/// Converts the result that a client supplied. An empty result gets a text, because providers refuse empty results.
fn client_output(client_result: Result<String, String>) -> ToolCallOutput {
    let or_if_blank = |text: String, otherwise: &str| if text.trim().is_empty() { otherwise.into() } else { text };
    match client_result {
        Ok(text) => ToolCallOutput::text(or_if_blank(text, "The call succeeded, with no output.")),
        Err(text) => {
            SandboxError::new(ToolErrorCode::ToolFailed, or_if_blank(text, "The app did not carry out the call."))
                .into()
        }
    }
}

/// Refuses a call that was planned as undoable before a restart gave its name to an MCP tool or a closure. A crash would make such a call
/// run twice.
fn no_longer_undoable() -> ToolCallOutput {
    let text = "The call did not run, because its tool has since been set to reach beyond the sandbox. Call it again.";
    ToolCallOutput {
        error: Some(ToolError { code: ToolErrorCode::ConfigurationError, retryable: true }),
        ..ToolCallOutput::text(text)
    }
}

/// The cause may name host paths, so it goes to the log and not to the model.
fn subagent_cannot_start(error: &ExecutionError) -> ToolCallOutput {
    tracing::warn!(cause = error.message, "a subagent cannot start");
    let was_removed = error.code == ExecutionErrorCode::IncompatibleTopology;
    let message = if was_removed {
        "That subagent has been removed."
    } else {
        "That subagent cannot start; the server's log has the cause."
    };
    SandboxError::new(ToolErrorCode::ConfigurationError, message).into()
}
