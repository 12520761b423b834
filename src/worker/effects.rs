//! Carries out the machine's effects through the model and tool doors, and words the outcomes as journal entries.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::checkpoint::{Checkpoints, Unseen};
use super::equipment::{self, Equipment};
use super::{Agent, Feed, LiveKind, Node, Vault, blocking};
use crate::db::Claim;
use crate::journal::{Access, Entry, Fact, FrameId, Pending, Plan, Retry, Setup, Topology};
use crate::machine::{Effect, Execution, OpenCall, State, Undecided};
use crate::model::{self, Delta, Encodings};
use crate::protocol::{
    Block, ExecutionError, ExecutionErrorCode, ExecutionId, ModelCall, Position, ToolCall, ToolResult, Turn, new_id,
};
use crate::sandbox::{AgentPath, Sandbox};
use crate::tools::{self, Touched, Verdict};

/// The most of a person's edited arguments that is repeated to the model.
const MAX_EDIT_NOTE: usize = 16_000;

type Work = BoxFuture<'static, Result<Done, ExecutionError>>;

/// What came of effects.
#[derive(Default)]
pub(super) struct Done {
    pub entries: Vec<Entry>,
    pub touched: Vec<Touched>,
    /// The files that the model was shown.
    pub read: Vec<AgentPath>,
    /// Whether the execution began.
    pub began: bool,
}

impl Done {
    pub fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.touched.extend(other.touched);
        self.read.extend(other.read);
        self.began |= other.began;
    }
}

/// What the effects of one execution share, for as long as this node holds it.
pub(super) struct Run {
    pub execution: ExecutionId,
    pub cancel: CancellationToken,
    pub topology: Topology,
    node: Arc<Node>,
    agent: Arc<Agent>,
    claim: Claim,
    feed: Arc<Feed>,
    equipment: OnceCell<Equipment>,
    encodings: Encodings,
}

impl Run {
    /// `setup` is that of the last execution to start, which may be this one.
    pub fn new(
        node: &Arc<Node>,
        claim: &Claim,
        agent: Arc<Agent>,
        cancel: CancellationToken,
        execution: &Execution,
        setup: Option<&Arc<Setup>>,
    ) -> Result<Self, ExecutionError> {
        let kept = setup.map(|setup| &setup.topology);
        let topology = agent.view.topology(&execution.request.context, kept).map_err(equipment::misconfigured)?;
        if let Some(mount) = kept.filter(|_| execution.has_started()).and_then(|kept| kept.moved_in(&topology)) {
            let message = format!("{mount} points to another place than when the execution started");
            return Err(ExecutionError::lasting(ExecutionErrorCode::IncompatibleTopology, message));
        }
        let (feed, equipment, encodings) = (node.feed(claim.thread), OnceCell::new(), Encodings::default());
        let (node, claim) = (node.clone(), claim.clone());
        Ok(Self { execution: execution.id, cancel, topology, node, agent, claim, feed, equipment, encodings })
    }

    /// Takes what the effect needs from the state. Whatever then goes wrong, the future gives entries that say so.
    pub fn perform(self: &Arc<Self>, effect: &Effect, state: &State, files: &Checkpoints) -> BoxFuture<'static, Done> {
        let (this, work) = (self.clone(), self.clone().work(effect, state, files));
        let outcome = async move {
            let done = match work {
                Some(work) => AssertUnwindSafe(work).catch_unwind().await.ok(),
                None => None,
            };
            let done = done.unwrap_or_else(|| {
                let message = "the server met an unexpected error; its log has the cause";
                Err(ExecutionError::lasting(ExecutionErrorCode::InternalError, message))
            });
            done.unwrap_or_else(|error| this.done(FrameId::MAIN, vec![Fact::Aborted { error }]))
        };
        outcome.instrument(info_span!("execution", execution_id = %self.execution)).boxed()
    }

    fn work(self: Arc<Self>, effect: &Effect, state: &State, files: &Checkpoints) -> Option<Work> {
        let (head, setup) = (state.head(), state.setup().cloned());
        Some(match *effect {
            Effect::Prepare => {
                let execution = state.current()?.clone();
                async move { self.prepare(execution, setup).await }.boxed()
            }
            Effect::AskModel { frame, retry } => {
                let (turns, setup) = (state.turns(frame).to_vec(), setup?);
                async move { Ok(self.done(frame, self.ask(self.equip(setup).await?, &turns, retry, head).await)) }
                    .boxed()
            }
            Effect::RunCall { frame, ref call_id } => {
                let (call, setup) = (state.open_call(frame, call_id)?, setup?);
                let unseen = files.unseen(state);
                async move { Ok(self.call(self.equip(setup).await?, frame, call, unseen, head).await) }.boxed()
            }
            Effect::Pause => {
                let (undecided, setup) = (state.undecided(), setup?);
                async move { Ok(self.done(FrameId::MAIN, vec![self.pause(self.equip(setup).await?, undecided).await])) }
                    .boxed()
            }
        })
    }

    fn done(&self, frame: FrameId, facts: Vec<Fact>) -> Done {
        let entries = facts.into_iter().map(|fact| Entry { execution: Some(self.execution), frame, fact });
        Done { entries: entries.collect(), ..Done::default() }
    }

    async fn equip(&self, setup: Arc<Setup>) -> Result<&Equipment, ExecutionError> {
        let equip = || {
            let (agent, folder, topology) = (self.agent.clone(), self.claim.folder.clone(), self.topology.clone());
            blocking(move || Equipment::resume(&agent, &folder, &topology, setup))
        };
        self.equipment.get_or_try_init(equip).await
    }

    async fn prepare(&self, execution: Execution, last: Option<Arc<Setup>>) -> Result<Done, ExecutionError> {
        let Execution { request, requested_at, .. } = execution;
        let (agent, folder, topology) = (self.agent.clone(), self.claim.folder.clone(), self.topology.clone());
        let vault = Vault::new(&self.node, self.claim.thread, Some(self.cancel.clone()));
        let begun = blocking(move || Equipment::begin(&agent, &folder, topology, &request, &vault)).await;
        let equipment::Begun { equipment, written, mut warnings } = begun?;
        if let Some(mount) = last.as_ref().and_then(|last| last.topology.moved_in(&self.topology)) {
            warnings.push(format!("{mount} points to another place than in the thread's last execution"));
        }
        let setup = &self.equipment.get_or_init(async || equipment).await.setup;
        let started =
            Fact::Started { request: requested_at, setup: (last.as_ref() != Some(setup)).then(|| setup.clone()) };
        let facts = [started].into_iter().chain(warnings.into_iter().map(|message| Fact::Warned { message }));
        let touched = Vec::from_iter((!written.is_empty()).then_some(Touched::Paths(written)));
        let read = self.agent.definition.memory.iter().filter_map(|path| AgentPath::parse(path).ok()).collect();
        Ok(Done { touched, read, began: true, ..self.done(FrameId::MAIN, facts.collect()) })
    }

    async fn ask(&self, equipment: &Equipment, turns: &[Arc<Turn>], retry: Retry, head: Position) -> Vec<Fact> {
        if retry.delay_ms > 0 {
            tokio::select! {
                () = tokio::time::sleep(Duration::from_millis(retry.delay_ms)) => {}
                () = self.cancel.cancelled() => {}
                () = self.node.leaving.cancelled() => {}
            }
        }
        if self.cancel.is_cancelled() || self.node.leaving.is_cancelled() {
            return Vec::new();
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
            return vec![Fact::ModelStopped { message_id, text: text.text(), call }];
        };
        match outcome {
            Ok(model::Answer { reply, warnings }) => {
                let mut plans = Vec::new();
                for call in reply.calls() {
                    plans.push(self.plan(call, &equipment.sandbox).await);
                }
                let warnings = warnings.into_iter().map(|message| Fact::Warned { message });
                [Fact::ModelReplied { message_id, reply, call, plans }].into_iter().chain(warnings).collect()
            }
            Err(model::Failure { message, retryable, next, .. }) => {
                let retry = next.map(|(at, delay)| Retry { at, delay_ms: milliseconds(delay) });
                vec![Fact::ModelFailed { call: Some(call), message, retryable, retry }]
            }
        }
    }

    async fn plan(&self, call: &ToolCall, sandbox: &Arc<Sandbox>) -> Plan {
        match self.agent.toolbox.review(call, sandbox).await {
            Verdict::Refuse { error, message } => Plan::Refuse { error, message },
            Verdict::Allow { reads_only, ask } => {
                let access = if reads_only { Access::Reads } else { Access::Writes };
                ask.map_or(Plan::Run(access), |allowed| Plan::Ask { access, allowed })
            }
        }
    }

    async fn call(
        &self,
        equipment: &Equipment,
        frame: FrameId,
        call: OpenCall,
        unseen: Option<Unseen>,
        head: Position,
    ) -> Done {
        let mut live = self.feed.writer(self.execution, head, LiveKind::ToolOutput, &call.id);
        let context = tools::Context {
            call_id: call.id.clone(),
            sandbox: equipment.sandbox.clone(),
            approved: call.approved,
            cancel: self.cancel.clone(),
            on_output: Box::new(move |piece| live.push(piece)),
            files_url: format!("/api/v1/threads/{}/files", self.claim.thread_id),
        };
        let (asked, sandbox) = (unseen.map(|unseen| (unseen, call.clone())), equipment.sandbox.clone());
        let shown = match asked {
            Some((unseen, call)) => blocking(move || unseen.check(&call, &sandbox)).await,
            None => Ok(None),
        };
        let tools::Output { mut content, error, todos, touched } = match &shown {
            Ok(_) => self.agent.toolbox.run(&call.name, &call.args, context).await,
            Err(conflict) => conflict.clone().into(),
        };
        let read = shown.into_iter().flatten().filter(|_| error.is_none()).collect();
        if call.edited {
            // The reply stays as the model made it, since a provider may have signed it.
            let mut args = serde_json::Value::Object(call.args).to_string();
            if args.len() > MAX_EDIT_NOTE {
                args.replace_range(args.floor_char_boundary(MAX_EDIT_NOTE).., "…");
            }
            content.insert(0, Block::Text(format!("A person changed this call's arguments to {args}. The result:")));
        }
        let result = ToolResult { call_id: call.id, name: call.name, content, error };
        let facts = todos.map(|todos| Fact::TodosUpdated { todos }).into_iter().chain([Fact::CallFinished { result }]);
        Done { touched: vec![touched], read, ..self.done(frame, facts.collect()) }
    }

    async fn pause(&self, equipment: &Equipment, undecided: Vec<Undecided>) -> Fact {
        let mut pending = Vec::new();
        for Undecided { call: OpenCall { id: call_id, name, args, .. }, allowed } in undecided {
            let preview = self.agent.toolbox.preview(&name, &args, &equipment.sandbox).await;
            let id = uuid::Uuid::new_v4().simple().to_string();
            pending.push(Pending { id, call_id, name, args, allowed, preview });
        }
        Fact::Paused { pending, topology: self.topology.clone() }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
