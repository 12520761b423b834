//! Carries out the machine's effects through the model and tool doors, and words the outcomes as journal entries.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::{Agent, Feed, LiveKind, Node, blocking};
use crate::agent;
use crate::db::Claim;
use crate::journal::{Access, Entry, Fact, FrameId, Pending, Plan, Request, Retry, Setup};
use crate::machine::{Effect, Execution, OpenCall, State, Undecided};
use crate::model::{self, Delta, Encodings};
use crate::protocol::{
    Block, ExecutionError, ExecutionErrorCode, ExecutionId, ModelCall, Position, ToolCall, ToolResult, Turn, new_id,
};
use crate::sandbox::{AgentPath, Sandbox};
use crate::tools::{self, Verdict};

/// The most of a person's edited arguments that is repeated to the model.
const MAX_EDIT_NOTE: usize = 16_000;

type Facts = Result<Vec<Fact>, ExecutionError>;

/// What the effects of one execution share, for as long as this node holds it.
pub(super) struct Run {
    pub execution: ExecutionId,
    pub cancel: CancellationToken,
    agent: Arc<Agent>,
    claim: Claim,
    feed: Arc<Feed>,
    leaving: CancellationToken,
    equipment: OnceCell<Equipment>,
    encodings: Encodings,
}

struct Equipment {
    sandbox: Arc<Sandbox>,
    setup: Arc<Setup>,
    system: String,
}

impl Run {
    /// `None` where this node does not serve the execution's agent.
    pub fn new(node: &Node, claim: &Claim, feed: &Arc<Feed>, execution: &Execution) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            execution: execution.id,
            cancel: CancellationToken::new(),
            agent: node.agents.get(&execution.request.agent)?.clone(),
            claim: claim.clone(),
            feed: feed.clone(),
            leaving: node.leaving.clone(),
            equipment: OnceCell::new(),
            encodings: Encodings::default(),
        }))
    }

    /// Takes what the effect needs from the state. Whatever then goes wrong, the future gives entries that say so.
    pub fn perform(self: &Arc<Self>, effect: &Effect, state: &State) -> BoxFuture<'static, Vec<Entry>> {
        let (frame, work) = match effect {
            Effect::Prepare | Effect::Pause => (FrameId::MAIN, self.clone().work(effect, state)),
            Effect::AskModel { frame, .. } | Effect::RunCall { frame, .. } => {
                (*frame, self.clone().work(effect, state))
            }
        };
        let execution = self.execution;
        let outcome = async move {
            let facts = match work {
                Some(work) => AssertUnwindSafe(work).catch_unwind().await.ok(),
                None => None,
            };
            let facts = facts.unwrap_or_else(|| {
                let message = "the server met an unexpected error; its log has the cause";
                Err(ExecutionError::lasting(ExecutionErrorCode::InternalError, message))
            });
            let facts = facts.unwrap_or_else(|error| vec![Fact::Aborted { error }]);
            facts.into_iter().map(|fact| Entry { execution, frame, fact }).collect()
        };
        outcome.instrument(info_span!("execution", execution_id = %execution)).boxed()
    }

    fn work(self: Arc<Self>, effect: &Effect, state: &State) -> Option<BoxFuture<'static, Facts>> {
        let (head, setup) = (state.head(), state.setup().cloned());
        Some(match *effect {
            Effect::Prepare => {
                let Execution { request, requested_at, .. } = state.current()?.clone();
                async move { self.prepare(request, requested_at, setup).await }.boxed()
            }
            Effect::AskModel { frame, retry } => {
                let turns = state.turns(frame).to_vec();
                async move { self.ask(self.equip(setup).await?, &turns, retry, head).await }.boxed()
            }
            Effect::RunCall { frame, ref call_id } => {
                let call = state.open_call(frame, call_id)?;
                async move { Ok(self.call(self.equip(setup).await?, call, head).await) }.boxed()
            }
            Effect::Pause => {
                let undecided = state.undecided();
                async move { Ok(vec![self.pause(self.equip(setup).await?, undecided).await]) }.boxed()
            }
        })
    }

    /// An execution that has started keeps the setup that it `recorded`, on whichever node it goes on.
    async fn equip(&self, recorded: Option<Arc<Setup>>) -> Result<&Equipment, ExecutionError> {
        let equip = async || {
            let (agent, folder) = (self.agent.clone(), self.claim.folder.clone());
            let (sandbox, catalog) = blocking(move || agent.sandbox(&folder)).await?;
            let (definition, shell, topology) = (&self.agent.definition, self.agent.shell(), self.agent.topology());
            let setup = recorded.unwrap_or_else(|| {
                let instructions = agent::instructions(definition, shell.is_some(), &catalog);
                Arc::new(Setup { instructions, max_steps: definition.max_steps, topology: topology.clone() })
            });
            if let Some(mount) = setup.topology.moved_in(&topology) {
                let message = format!("{mount} points to another place than when the execution started");
                return Err(ExecutionError::lasting(ExecutionErrorCode::IncompatibleTopology, message));
            }
            let system = match shell {
                Some(shell) => format!("{}\n\n{}", setup.instructions, shell.prompt(sandbox.mounts())),
                None => setup.instructions.clone(),
            };
            Ok(Equipment { sandbox: Arc::new(sandbox), setup, system })
        };
        self.equipment.get_or_try_init(equip).await
    }

    async fn prepare(&self, request: Arc<Request>, requested_at: Position, last: Option<Arc<Setup>>) -> Facts {
        let Equipment { sandbox, setup, .. } = self.equip(None).await?;
        if !request.files.is_empty() {
            let sandbox = sandbox.clone();
            let write = move |(path, content): (&String, &String)| -> Result<(), Box<dyn std::error::Error>> {
                sandbox.write(&AgentPath::parse(path)?, &mut BASE64_STANDARD.decode(content)?.as_slice())?;
                Ok(())
            };
            let written = blocking(move || request.files.iter().try_for_each(write).map_err(|error| error.to_string()));
            written.await.map_err(|why| {
                let message = format!("cannot write the request's files: {why}");
                ExecutionError::lasting(ExecutionErrorCode::WorkspaceError, message)
            })?;
        }
        let setup = (last.as_ref() != Some(setup)).then(|| setup.clone());
        Ok(vec![Fact::Started { request: requested_at, setup }])
    }

    async fn ask(&self, equipment: &Equipment, turns: &[Arc<Turn>], retry: Retry, head: Position) -> Facts {
        if retry.delay_ms > 0 {
            tokio::select! {
                () = tokio::time::sleep(Duration::from_millis(retry.delay_ms)) => {}
                () = self.cancel.cancelled() => {}
                () = self.leaving.cancelled() => {}
            }
        }
        if self.cancel.is_cancelled() || self.leaving.is_cancelled() {
            return Ok(Vec::new());
        }
        let (message_id, began) = (new_id(), Instant::now());
        let mut text = self.feed.writer(self.execution, head, LiveKind::Message, &message_id);
        let mut reasoning = self.feed.writer(self.execution, head, LiveKind::Reasoning, &message_id);
        let mut on_delta = |delta: Delta<'_>| match delta {
            Delta::Text(piece) => text.push(piece),
            Delta::Reasoning(piece) => reasoning.push(piece),
        };
        let (system, tools) = (equipment.system.as_str(), self.agent.toolbox.specs());
        let request = model::Request { system, turns, tools, cache: &self.encodings };
        let attempt = self.agent.model.attempt(request, retry.at, &mut on_delta);
        let Some(model::Attempt { call, outcome }) = self.cancel.run_until_cancelled(attempt).await else {
            let models = std::iter::successors(Some(&self.agent.definition.model), |model| model.fallback.as_deref());
            let model = models.take(retry.at.model as usize + 1).last().map(|model| model.label()).unwrap_or_default();
            let call = ModelCall { model, duration_ms: milliseconds(began.elapsed()), ..ModelCall::default() };
            return Ok(vec![Fact::ModelStopped { message_id, text: text.text(), call }]);
        };
        Ok(match outcome {
            Ok(model::Answer { reply, warnings }) => {
                let plans = reply.calls().map(|call| self.plan(call, &equipment.sandbox)).collect();
                let warnings = warnings.into_iter().map(|message| Fact::Warned { message });
                [Fact::ModelReplied { message_id, reply, call, plans }].into_iter().chain(warnings).collect()
            }
            Err(model::Failure { message, retryable, next, .. }) => {
                let retry = next.map(|(at, delay)| Retry { at, delay_ms: milliseconds(delay) });
                vec![Fact::ModelFailed { call: Some(call), message, retryable, retry }]
            }
        })
    }

    fn plan(&self, call: &ToolCall, sandbox: &Sandbox) -> Plan {
        match self.agent.toolbox.review(call, sandbox) {
            Verdict::Refuse { error, message } => Plan::Refuse { error, message },
            Verdict::Allow { reads_only, ask } => {
                let access = if reads_only { Access::Reads } else { Access::Writes };
                ask.map_or(Plan::Run(access), |allowed| Plan::Ask { access, allowed })
            }
        }
    }

    async fn call(&self, equipment: &Equipment, call: OpenCall, head: Position) -> Vec<Fact> {
        let mut live = self.feed.writer(self.execution, head, LiveKind::ToolOutput, &call.id);
        let context = tools::Context {
            call_id: call.id.clone(),
            sandbox: equipment.sandbox.clone(),
            cancel: self.cancel.clone(),
            on_output: Box::new(move |piece| live.push(piece)),
            files_url: format!("/api/v1/threads/{}/files", self.claim.thread_id),
        };
        let tools::Output { mut content, error, todos, .. } =
            self.agent.toolbox.run(&call.name, &call.args, context).await;
        if call.edited {
            // The reply stays as the model made it, since a provider may have signed it.
            let mut args = serde_json::Value::Object(call.args).to_string();
            if args.len() > MAX_EDIT_NOTE {
                args.replace_range(args.floor_char_boundary(MAX_EDIT_NOTE).., "…");
            }
            content.insert(0, Block::Text(format!("A person changed this call's arguments to {args}. The result:")));
        }
        let result = ToolResult { call_id: call.id, name: call.name, content, error };
        todos.map(|todos| Fact::TodosUpdated { todos }).into_iter().chain([Fact::CallFinished { result }]).collect()
    }

    async fn pause(&self, equipment: &Equipment, undecided: Vec<Undecided>) -> Fact {
        let mut pending = Vec::new();
        for Undecided { call: OpenCall { id: call_id, name, args, .. }, allowed } in undecided {
            let preview = self.agent.toolbox.preview(&name, &args, &equipment.sandbox).await;
            let id = uuid::Uuid::new_v4().simple().to_string();
            pending.push(Pending { id, call_id, name, args, allowed, preview });
        }
        Fact::Paused { pending, topology: equipment.setup.topology.clone() }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
