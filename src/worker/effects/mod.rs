//! Carries out the machine's effects through the model and tool doors, and words the outcomes as journal entries.

mod answer;
mod ask;
mod call;
mod compaction;
mod continuation;
mod equipment;
mod judgement;
mod memory;
mod recovery;
mod reminder;
mod step;
mod target;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use equipment::{Equipment, misconfigured};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::checkpoint::Checkpoints;
use super::feed::{LiveWriter, Source};
use super::{Agent, Feed, LiveKind, Node, Vault, blocking};
use crate::core::journal::{Entry, Fact, FrameId, Pending, Setup, Topology};
use crate::core::machine::{Effect, Execution, OpenCall, State, Undecided};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, ExecutionId, Position, Timestamp};
use crate::db::Claim;
use crate::extension::Scope;
use crate::model::Encodings;
use crate::sandbox::AgentPath;
use crate::tools::Touched;

type Work = BoxFuture<'static, Result<Done, ExecutionError>>;

/// What came of effects.
#[derive(Default)]
pub(super) struct Done {
    pub entries: Vec<Entry>,
    pub touched: Vec<Touched>,
    /// The calls that touched them, by id.
    pub writers: Vec<String>,
    /// The files that a model was shown.
    pub read: Vec<AgentPath>,
    /// Whether the execution began.
    pub began: bool,
}

impl Done {
    pub fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.touched.extend(other.touched);
        self.writers.extend(other.writers);
        self.read.extend(other.read);
        self.began |= other.began;
    }
}

type EquipmentCell = Arc<OnceCell<Arc<Equipment>>>;

/// What the effects of one execution share, for as long as this node holds it.
pub(super) struct Run {
    pub execution: ExecutionId,
    pub cancel: CancellationToken,
    pub topology: Topology,
    /// Whether input waits for the main agent, which must then not be asked before it has joined.
    pub steered: AtomicBool,
    /// Held by a file tool that writes, since an edit reads first and subagents run side by side.
    writing: tokio::sync::Mutex<()>,
    /// That of the main agent.
    scope: Scope,
    node: Arc<Node>,
    main: Arc<Agent>,
    claim: Claim,
    feed: Arc<Feed>,
    /// By the names that lead to the agent.
    equipment: Mutex<HashMap<Vec<String>, EquipmentCell>>,
    encodings: Mutex<HashMap<FrameId, Arc<Encodings>>>,
}

/// The agent that an effect is for.
struct Seat {
    frame: FrameId,
    agent: Vec<String>,
    /// The last entry as the effect began.
    head: Position,
}

impl Run {
    /// `setup` is that of the last execution to start, which may be this one.
    pub fn new(
        node: &Arc<Node>,
        claim: &Claim,
        main: Arc<Agent>,
        cancel: CancellationToken,
        execution: &Execution,
        setup: Option<&Arc<Setup>>,
    ) -> Result<Self, ExecutionError> {
        let kept = setup.map(|setup| &setup.topology);
        let topology = main.view.topology(&execution.request.context, kept).map_err(misconfigured)?;
        if let Some(mount) = kept.filter(|_| execution.has_started()).and_then(|kept| kept.moved_in(&topology)) {
            return Err(incompatible(format!("{mount} points to another place than when the execution started")));
        }
        let feed = node.feed(claim.thread);
        let (equipment, encodings, steered, writing) = Default::default();
        let scope = Self::scope_of(claim, execution);
        let node = node.clone();
        let claim = claim.clone();
        let execution = execution.id;
        Ok(Self { execution, cancel, topology, steered, writing, scope, node, main, claim, feed, equipment, encodings })
    }

    pub fn scope_of(claim: &Claim, execution: &Execution) -> Scope {
        Scope {
            thread_id: claim.thread_id.to_string(),
            execution_id: execution.id.to_string(),
            subagent_name: None,
            context: Arc::new(execution.request.context.clone()),
        }
    }

    /// Takes what the effect needs from the state. Whatever then goes wrong, the future gives entries that say so.
    pub fn perform(self: &Arc<Self>, effect: &Effect, state: &State, files: &Checkpoints) -> BoxFuture<'static, Done> {
        let this = self.clone();
        let work = self.clone().work(effect, state, files);
        let outcome = async move {
            let done = match work {
                Some(work) => AssertUnwindSafe(work).catch_unwind().await.ok(),
                None => None,
            };
            let done = done.unwrap_or_else(|| {
                let message = "the server met an unexpected error; its log has the cause";
                Err(ExecutionError::lasting(ExecutionErrorCode::InternalError, message))
            });
            done.unwrap_or_else(|error| this.done(FrameId::MAIN, [Fact::Aborted { error }]))
        };
        outcome.instrument(info_span!("execution", execution_id = %self.execution)).boxed()
    }

    fn work(self: Arc<Self>, effect: &Effect, state: &State, files: &Checkpoints) -> Option<Work> {
        let seat = |frame| Some(Seat { frame, agent: state.frame(frame)?.agent.clone(), head: state.head() });
        Some(match *effect {
            Effect::Prepare => {
                let execution = state.current()?.clone();
                let last = state.setup(&[]).cloned();
                async move { self.prepare(execution, last).await }.boxed()
            }
            Effect::AskModel { frame, ref retry } => {
                let retry = retry.clone();
                let seat = seat(frame)?;
                let standing = state.frame(frame)?.clone();
                let client = state.current()?.client.clone().filter(|_| frame == FrameId::MAIN).unwrap_or_default();
                let tokens_left = state.current()?.tokens_left();
                async move { Ok(self.done(frame, self.ask(&seat, &standing, &client, &retry, tokens_left).await?)) }
                    .boxed()
            }
            Effect::RunCall { frame, ref call_id } => {
                let seat = seat(frame)?;
                let call = state.open_call(frame, call_id)?.clone();
                match call.child {
                    Some(child) => {
                        let report = call::Report::of(state, child)?;
                        async move { self.collect(&seat, call, report).await }.boxed()
                    }
                    None => {
                        let known = call::Known::of(state, &seat, files);
                        async move { self.call(&seat, call, known).await }.boxed()
                    }
                }
            }
            Effect::Pause => {
                let undecided: Vec<_> = state.undecided().map(|(frame, call)| (frame.agent.clone(), call)).collect();
                let asked = state.current()?.asked().to_vec();
                async move { Ok(self.done(FrameId::MAIN, [self.pause(undecided, &asked).await?])) }.boxed()
            }
        })
    }

    fn done(&self, frame: FrameId, facts: impl IntoIterator<Item = Fact>) -> Done {
        let entries = facts.into_iter().map(|fact| Entry { execution: Some(self.execution), frame, fact });
        Done { entries: entries.collect(), ..Done::default() }
    }

    fn scope(&self, seat: &Seat) -> Scope {
        Scope { subagent_name: seat.agent.last().cloned(), ..self.scope.clone() }
    }

    fn writer(&self, seat: &Seat, kind: LiveKind, id: &str) -> LiveWriter {
        let frame = seat.frame;
        let subagent = seat.agent.last().cloned();
        let source = Source { execution: self.execution, frame, subagent, kind, id: id.into() };
        self.feed.writer(source, seat.head)
    }

    async fn equip(&self, names: &[String]) -> Result<Arc<Equipment>, ExecutionError> {
        let gone = || incompatible(format!("the subagent `{}` has been removed", names.join("/")));
        let cell = self.equipment.lock().entry(names.to_vec()).or_default().clone();
        if let Some(equipment) = cell.get() {
            return Ok(equipment.clone());
        }
        let open = async || {
            let scope = Scope { subagent_name: names.last().cloned(), ..self.scope.clone() };
            Equipment::open(self.main.find(names).ok_or_else(gone)?, &self.claim.folder, &self.topology, scope).await
        };
        // An MCP server that hangs as it starts must not hold up a cancel.
        let cancelled = || ExecutionError::lasting(ExecutionErrorCode::InternalError, "it was stopped");
        self.cancel.run_until_cancelled(cell.get_or_try_init(open)).await.ok_or_else(cancelled)?.cloned()
    }

    /// Writes the request's files, and then reads the skills and the memory, which may be among them.
    async fn prepare(&self, execution: Execution, last: Option<Arc<Setup>>) -> Result<Done, ExecutionError> {
        let Execution { request, requested_at, .. } = execution;
        let equipment = self.equip(&[]).await?;
        let topology = self.topology.clone();
        let vault = Vault::new(&self.node, self.claim.thread, Some(self.cancel.clone()));
        let begin = move || {
            Ok::<_, ExecutionError>((equipment.write_files(&request, &vault)?, equipment.brief(topology, None)?))
        };
        let (written, (setup, mut warnings)) = blocking(begin).await?;
        if let Some(mount) = last.as_ref().and_then(|last| last.topology.moved_in(&self.topology)) {
            warnings.push(format!("{mount} points to another place than in the thread's last execution"));
        }
        let started = Fact::Started { request: requested_at, setup: (last.as_ref() != Some(&setup)).then_some(setup) };
        let facts = [started].into_iter().chain(warnings.into_iter().map(|message| Fact::Warned { message }));
        let touched = Vec::from_iter((!written.is_empty()).then_some(Touched::Paths(written)));
        let read = self.main.definition.memory.iter().filter_map(|path| AgentPath::parse(path).ok()).collect();
        Ok(Done { touched, read, began: true, ..self.done(FrameId::MAIN, facts) })
    }

    /// The calls in `asked` outlasted a pause in which others expired, and keep their deadlines.
    async fn pause(&self, undecided: Vec<(Vec<String>, Undecided)>, asked: &[Pending]) -> Result<Fact, ExecutionError> {
        let mut pending = Vec::new();
        for (agent, Undecided { call: OpenCall { id: call_id, name, args, .. }, allowed, question, client }) in
            undecided
        {
            let Equipment { kit, sandbox, agent: caller, .. } = &*self.equip(&agent).await?;
            // The target is read first. If it changes before the preview is made, the person is only asked again.
            let target = {
                let name = name.clone();
                let args = kit.convert(&name, &args).into_owned();
                let sandbox = sandbox.clone();
                blocking(move || target::of(&name, &args, &sandbox)).await
            };
            let preview = kit.preview(&name, &args, sandbox).await;
            let definition = kit.definition(&name).unwrap_or_default();
            let earlier = asked.iter().find(|earlier| earlier.call_id == call_id);
            // An answer that is on its way still counts, if it is to the same thing.
            let same = earlier.filter(|earlier| {
                earlier.preview == preview && earlier.target == target && earlier.definition == definition
            });
            let id = same.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), |same| same.id.clone());
            let expires_at = match earlier {
                Some(earlier) => earlier.expires_at,
                // No person is waited for, and new input closes the call.
                None if client => None,
                None => caller.definition.patience.of(&name).map(|wait| Timestamp::from(SystemTime::now() + wait).0),
            };
            pending.push(Pending {
                id,
                call_id,
                name,
                args,
                allowed,
                preview,
                target,
                question,
                client,
                agent,
                definition,
                expires_at,
            });
        }
        Ok(Fact::Paused { pending, topology: self.topology.clone() })
    }
}

fn incompatible(message: String) -> ExecutionError {
    ExecutionError::lasting(ExecutionErrorCode::IncompatibleTopology, message)
}
