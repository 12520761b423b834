//! Turns each kind of effect into a future. The two small effects, which start and pause an execution, are here too.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tracing::{Instrument, info_span};

use super::allowance::SpendingAllowance;
use super::approval_target;
use super::call_gate::{hosts_to_show, reason_to_show};
use super::environment::{AgentEnvironment, PreparedSetup};
use super::runner::{ActingAgent, EffectRunner};
use super::staging::StagingInputs;
use super::tool_call::{SubagentReport, ToolCallInputs};
use super::user_requests::describe_user_request;
use crate::agent::ReviewMode;
use crate::core::journal::{AgentSetup, JournalFact, PendingInterrupt};
use crate::core::machine::{DriverEffect, ExecutionState, ForkId, MachineState, OpenToolCall, UndecidedCall};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, FrameId, Tenant, Timestamp, WorkerCallOutcome};
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::workspace::DriverWorkspace;
use crate::sandbox::AgentPath;
use crate::task::run_blocking;
use crate::tools::TouchedFiles;

type EffectFuture = BoxFuture<'static, Result<EffectOutput, ExecutionError>>;

impl EffectRunner {
    /// Copies what the effect needs from the state, and returns the future that performs the effect. The future cannot
    /// fail: an error or a panic becomes an entry that aborts the execution. `worker_outcome` is set if the effect
    /// is a call that has come back from the workers.
    pub(in crate::engine::driver) fn perform(
        self: &Arc<Self>,
        effect: &DriverEffect,
        worker_outcome: Option<WorkerCallOutcome>,
        state: &MachineState,
        workspace: &DriverWorkspace,
    ) -> BoxFuture<'static, EffectOutput> {
        let runner = self.clone();
        let future = self.clone().future_for(effect, worker_outcome, state, workspace);
        let turns = (self.main_agent.definition.review == ReviewMode::Effects).then(|| workspace.turns.clone());
        let is_check = matches!(effect, DriverEffect::CheckAnswer { .. });
        let output = async move {
            let mut turn = None;
            if let Some(turns) = turns.as_ref().filter(|_| is_check) {
                turn = Some(turns.shared().await);
            }
            let result = match future {
                Some(future) => AssertUnwindSafe(future).catch_unwind().await.ok(),
                None => None,
            };
            let result = result.unwrap_or_else(|| {
                let message = "the server met an unexpected error; its log has the cause";
                Err(ExecutionError::permanent(ExecutionErrorCode::InternalError, message))
            });
            let mut output =
                result.unwrap_or_else(|error| runner.output_of(FrameId::MAIN, [JournalFact::Aborted { error }]));
            output.turns.extend(turn);
            // A capture must not take in part of the work of a call that may yet be undone.
            let is_captured = output.touched.iter().any(|touched| *touched != TouchedFiles::Nothing);
            if let Some(turns) = turns.filter(|_| is_captured && output.turns.is_empty()) {
                output.turns.push(turns.shared().await);
            }
            output
        };
        output.instrument(info_span!("execution", execution_id = %self.execution)).boxed()
    }

    /// Returns `None` if the state lacks something that the effect names, which would be a bug.
    fn future_for(
        self: Arc<Self>,
        effect: &DriverEffect,
        worker_outcome: Option<WorkerCallOutcome>,
        state: &MachineState,
        workspace: &DriverWorkspace,
    ) -> Option<EffectFuture> {
        let acting_in = |frame| {
            let agent = state.frame(frame)?;
            let cache_notice = (frame == FrameId::MAIN || agent.own_fork.is_some()).then(|| workspace.cache_notice());
            Some(ActingAgent { frame, path: agent.agent.clone(), fork: agent.fork, cache_notice, head: state.head() })
        };
        Some(match *effect {
            DriverEffect::Prepare if self.must_take_in(state.current_execution()?) => {
                let inputs = StagingInputs::of(state)?;
                async move { self.take_in_before_start(inputs).await }.boxed()
            }
            DriverEffect::Prepare if !self.unmarked_secret_files.lock().is_empty() => {
                async move { self.mark_secret_files().await }.boxed()
            }
            DriverEffect::ReviewChanges => {
                let inputs = StagingInputs::of(state)?;
                async move { self.review_changes(inputs).await }.boxed()
            }
            DriverEffect::Prepare if self.is_seeding => {
                let request = state.current_execution()?.request.clone();
                let base = state.files_changed_at();
                async move { self.seed_thread(request, base).await }.boxed()
            }
            DriverEffect::Prepare => {
                let execution = state.current_execution()?.clone();
                let last_setup = state.setup(&[]).cloned();
                async move { self.start_execution(execution, last_setup).await }.boxed()
            }
            DriverEffect::AskModel { frame, ref retry } => {
                let retry = retry.clone();
                let acting = acting_in(frame)?;
                let frame_state = state.frame(frame)?.clone();
                let current = state.current_execution()?;
                // Only the main agent gets the client's tools and notes.
                let client = if frame == FrameId::MAIN { current.client.clone() } else { None };
                let client = client.unwrap_or_default();
                let allowance = SpendingAllowance::of(current);
                let given_up = current.given_up_sign_ins();
                let task_call = state.task_call_of(frame).map(String::from);
                async move {
                    if let Some(fact) = self.sign_in_before_request(&acting, &given_up).await? {
                        return Ok(self.output_of(frame, [fact]));
                    }
                    let checked = self.check_expectations(&acting, &frame_state, task_call.as_deref()).await?;
                    if !checked.entries.is_empty() {
                        return Ok(checked);
                    }
                    let facts = self.ask_model(&acting, &frame_state, &client, &retry, allowance).await?;
                    let has_reply = facts.iter().any(|fact| matches!(fact, JournalFact::ModelReplied { .. }));
                    if has_reply && let Some(notice) = &acting.cache_notice {
                        notice.note_reply();
                    }
                    Ok(EffectOutput { touched: checked.touched, ..self.output_of(frame, facts) })
                }
                .boxed()
            }
            DriverEffect::RunCall { frame, ref call_id } => {
                let acting = acting_in(frame)?;
                let call = state.open_call(frame, call_id)?.clone();
                if let Some(outcome) = worker_outcome {
                    return Some(async move { self.finish_worker_call(&acting, call, outcome).await }.boxed());
                }
                match call.child {
                    Some(child) => {
                        let report = SubagentReport::of(state, child)?;
                        async move { self.finish_delegation(&acting, call, report).await }.boxed()
                    }
                    None => {
                        let inputs = ToolCallInputs::of(state, &acting, workspace);
                        async move { self.run_call(&acting, call, inputs).await }.boxed()
                    }
                }
            }
            DriverEffect::CheckAnswer { frame } => {
                let acting = acting_in(frame)?;
                let output = state.frame(frame)?.unchecked_answer()?.to_owned();
                async move { self.check_answer(&acting, &output).await }.boxed()
            }
            DriverEffect::Pause => {
                let undecided: Vec<_> =
                    state.undecided_calls().map(|(frame, call)| (frame.agent.clone(), frame.fork, call)).collect();
                let already_asked = state.current_execution()?.pending_interrupts().to_vec();
                let tenant = state.current_execution()?.request.tenant.clone();
                async move {
                    let mut pending = Vec::new();
                    for (agent_path, fork, call) in undecided {
                        pending
                            .push(self.describe_undecided_call(agent_path, fork, call, &already_asked, &tenant).await?);
                    }
                    Ok(self
                        .output_of(FrameId::MAIN, [JournalFact::Paused { pending, topology: self.topology.clone() }]))
                }
                .boxed()
            }
        })
    }

    /// Writes the request's files, and only then reads the skills and the memory, which may be among those files.
    async fn start_execution(
        &self,
        execution: ExecutionState,
        last_setup: Option<Arc<AgentSetup>>,
    ) -> Result<EffectOutput, ExecutionError> {
        let ExecutionState { request, requested_at, has_written_files, .. } = execution;
        let environment = self.environment(&[], None).await?;
        let topology = self.topology.clone();
        let file_store = self.file_store();
        let prepare = move || {
            let written =
                if has_written_files { Vec::new() } else { environment.write_request_files(&request, &file_store)? };
            let prepared = environment.prepare_setup(topology, None)?;
            Ok::<_, ExecutionError>((written, prepared))
        };
        let (written, PreparedSetup { setup, mut warnings }) = run_blocking(prepare).await?;
        if let Some(mount) = last_setup.as_ref().and_then(|last| last.topology.first_changed_mount(&self.topology)) {
            warnings.push(format!("{mount} points to another place than in the thread's last execution"));
        }
        let changed_setup = (last_setup.as_ref() != Some(&setup)).then_some(setup);
        let mut facts = vec![JournalFact::Started { request: requested_at, setup: changed_setup }];
        facts.extend(warnings.into_iter().map(|message| JournalFact::Warned { message }));
        let touched = if written.is_empty() { Vec::new() } else { vec![TouchedFiles::Paths(written)] };
        let memory_files = &self.main_agent.definition.memory;
        let shown_files = memory_files.iter().filter_map(|path| AgentPath::parse(path).ok()).collect();
        Ok(EffectOutput { touched, shown_files, started_execution: true, ..self.output_of(FrameId::MAIN, facts) })
    }

    /// Describes a call for the person or client who must decide on it. The calls in `already_asked` outlasted an
    /// earlier pause in which other calls expired, and they keep their deadlines.
    async fn describe_undecided_call(
        &self,
        agent_path: Vec<String>,
        fork: Option<ForkId>,
        undecided: UndecidedCall,
        already_asked: &[PendingInterrupt],
        tenant: &Tenant,
    ) -> Result<PendingInterrupt, ExecutionError> {
        let UndecidedCall { call, allowed, question, client } = undecided;
        let environment = self.environment(&agent_path, fork).await?;
        if call.user_request.is_some() {
            return Ok(describe_user_request(&environment, agent_path, call, already_asked));
        }
        // A call that has begun asks about something new, such as a changed file, and the answer holds for it alone.
        let hosts = hosts_to_show(&call, &environment);
        let terms = if call.has_begun || !hosts.is_empty() { None } else { call.approval_terms.clone() };
        let reason = reason_to_show(&call, &environment);
        let OpenToolCall { id: call_id, name, args, reviewers, .. } = call;
        let AgentEnvironment { tool_executor, sandbox, agent, .. } = &*environment;
        // The target is read before the preview is made. If it changes in between, the person is only asked again.
        let target = {
            let name = name.clone();
            let args = tool_executor.convert_arguments(&name, &args).into_owned();
            let environment = environment.clone();
            run_blocking(move || approval_target::current_target(&name, &args, &environment)).await
        };
        let preview = tool_executor.preview(&name, &args, sandbox).await;
        let definition = tool_executor.definition_digest(&name).unwrap_or_default();
        let earlier = already_asked.iter().find(|earlier| earlier.call_id == call_id);
        // If the question is unchanged, it keeps its id, so that an answer which is on its way still counts.
        let unchanged = earlier.filter(|earlier| earlier.hosts == hosts).filter(|earlier| {
            earlier.preview == preview && earlier.target == target && earlier.definition == definition
        });
        let id = unchanged.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), |earlier| earlier.id.clone());
        let expires_at = match earlier {
            Some(earlier) => earlier.expires_at,
            // A client's call waits for no person, and new input closes it.
            None if client => None,
            None => agent
                .definition
                .approval_timeouts
                .for_tool(&name)
                .map(|timeout| Timestamp::from(SystemTime::now() + timeout).0),
        };
        Ok(PendingInterrupt {
            id,
            call_id,
            name,
            args,
            allowed,
            preview,
            hosts,
            target,
            question,
            client,
            agent: agent_path,
            definition,
            expires_at,
            reason,
            tenant: if reviewers.is_empty() { Tenant::new() } else { tenant.clone() },
            reviewers,
            terms,
            request: None,
            offer: None,
        })
    }
}
