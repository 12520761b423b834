//! Sorts the entries of a thread's live branch into turns, steps and calls. It reads no file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use super::changes::RootChange;
use crate::core::journal::{
    ChunkId, ExecutionOutcome, ExecutionRequest, InputTurn, JournalFact, MountLocation, MountTopology,
    PendingInterrupt, RecordedEntry, StagingFact, ToolCallAccess, ToolCallPlan,
};
use crate::core::protocol::{
    AssistantReply, Content, Decision, ExecutionId, FrameId, InterruptKind, JournalPosition, Message, Role,
    ToolErrorCode, ToolResult, ToolSpec, join_text_blocks,
};
use crate::recording::{RecordedAsk, RecordedCall, RecordedStep, TurnStatus};

/// A thread, with positions in place of its files.
#[derive(Default)]
pub(super) struct ThreadOutline {
    pub turns: Vec<TurnOutline>,
    /// By id, which is unique in a thread.
    pub calls: HashMap<String, CallOutline>,
    pub topologies: Vec<MountTopology>,
    pub is_seeded: bool,
    /// The paths that the owner wrote, whichever mount holds them.
    pub uploaded_paths: Vec<String>,
    /// What the staged folders held when the thread began.
    pub first_base: Option<ChunkId>,
    /// What the staged folders last had in common with the thread.
    base: Option<ChunkId>,
    /// A person's edits to the staged folders that no turn has seen yet.
    folder_edits: Vec<RootChange>,
    /// Whether a rewind has come since the last turn began.
    is_rewound: bool,
    /// The execution of the last turn.
    execution: Option<ExecutionId>,
    /// The owner's changes that no turn has seen yet.
    uploads: Vec<JournalPosition>,
    /// The changes that were committed together with the entries that are being read.
    changes: Vec<JournalPosition>,
    /// The same for the forks of isolated subagents.
    fork_changes: Vec<RootChange>,
    /// The present root of each isolated subagent's fork.
    fork_roots: HashMap<FrameId, Option<ChunkId>>,
    requests: HashMap<JournalPosition, Arc<ExecutionRequest>>,
    steering: HashMap<JournalPosition, Vec<InputTurn>>,
    client_tools: Vec<ToolSpec>,
    /// The call of each interrupt so far, by their ids. A later pause may list an interrupt again.
    asking_calls: HashMap<String, String>,
}

pub(super) struct TurnOutline {
    pub request: Arc<ExecutionRequest>,
    pub started_at: JournalPosition,
    pub uploads: Vec<JournalPosition>,
    /// A person's edits to the staged folders, which were taken in as the turn began.
    pub folder_edits: Vec<RootChange>,
    pub follows_rewind: bool,
    pub client_tools: Vec<ToolSpec>,
    pub frames: BTreeMap<FrameId, Vec<StepOutline>>,
    pub status: TurnStatus,
    pub error: Option<String>,
    pub has_ended: bool,
    is_closing: bool,
}

#[derive(Default)]
pub(super) struct StepOutline {
    pub step: RecordedStep,
    pub at: JournalPosition,
    pub call_ids: Vec<String>,
    pub uploads: Vec<JournalPosition>,
    /// A person's edits to the staged folders, which were taken in when this answer's changes met a conflict.
    pub folder_edits: Vec<RootChange>,
}

#[derive(Default)]
pub(super) struct CallOutline {
    pub call: RecordedCall,
    pub access: Option<ToolCallAccess>,
    pub has_started: bool,
    /// Whether it was undone, to ask for the network or about a store mount.
    is_stopped: bool,
    /// The id of the standing approval that it ran under.
    approval: Option<String>,
    /// Whether a use of the network would have been recorded.
    pub is_undoable: bool,
    pub ended_at: Option<JournalPosition>,
    pub subagent: Option<FrameId>,
    /// Whether the subagent is isolated.
    pub has_fork: bool,
    pub changes: Vec<JournalPosition>,
    pub fork_changes: Vec<RootChange>,
}

/// Returns input as the API takes it.
pub(super) fn input_value(input: &[InputTurn]) -> Value {
    let messages = Vec::from_iter(input.iter().map(|turn| Message::from_turn(&turn.id, &turn.turn)));
    let written = |message: &Message| {
        let mut written = json!({"role": message.role, "content": message.content});
        if !message.tool_calls.is_empty() {
            written["tool_calls"] = json!(message.tool_calls);
        }
        if let Some(call_id) = &message.tool_call_id {
            written["tool_call_id"] = json!(call_id);
            written["status"] = json!(message.status);
        }
        written
    };
    match &messages[..] {
        [] => Value::Null,
        [Message { role: Role::User, content: Content::Text(text), .. }] => json!(text),
        messages => messages.iter().map(written).collect(),
    }
}

/// Gives a call that ran under a standing approval a decision of its own.
fn approve_singly(call: &mut RecordedCall) {
    if !call.asks.first().is_some_and(RecordedAsk::is_replayed) {
        call.asks.insert(0, RecordedAsk::default());
    }
    call.asks[0].decision.get_or_insert(Decision::Approve {});
}

impl ThreadOutline {
    /// Returns whether the thread works on its own copy of a host folder.
    pub fn is_staged(&self) -> bool {
        let mut places = self.topologies.iter().flat_map(|topology| topology.0.values());
        places.any(|place| matches!(place, MountLocation::Staged(_)))
    }

    pub fn apply(&mut self, RecordedEntry { position: at, entry, .. }: RecordedEntry) {
        let frame = entry.frame;
        match entry.fact {
            JournalFact::Requested(request) => drop(self.requests.insert(at, request)),
            JournalFact::ClientDeclared(client) => {
                let running = self.turns.last_mut().filter(|turn| !turn.has_ended);
                running.map_or(&mut self.client_tools, |turn| &mut turn.client_tools).clone_from(&client.tools);
            }
            JournalFact::Seeded { .. } => {
                self.is_seeded = true;
                self.changes.clear();
            }
            JournalFact::Started { request, setup } => {
                self.topologies.extend(setup.map(|setup| setup.topology.clone()));
                self.execution = entry.execution;
                self.start_turn(request, at);
            }
            JournalFact::Steered { input } => drop(self.steering.insert(at, input)),
            JournalFact::InputTaken { steered } => {
                if let Some(input) = self.steering.remove(&steered) {
                    self.add_step(frame, at, RecordedStep { steer: Some(input_value(&input)), ..Default::default() });
                }
            }
            JournalFact::ModelReplied { reply, plans, .. } => self.add_reply(frame, at, &reply, &plans),
            JournalFact::Compacted { summary, .. } => {
                self.add_step(frame, at, RecordedStep { summary: Some(summary), ..Default::default() });
            }
            JournalFact::CheckFailed { text, .. } => {
                let reason = text.split_once('\n').map_or(text.as_str(), |(_, reason)| reason);
                self.add_step(frame, at, RecordedStep { check_failed: Some(reason.into()), ..Default::default() });
            }
            JournalFact::CallStarted { call_id, undoable, approval, .. } => {
                self.start_call(&call_id, undoable, approval)
            }
            JournalFact::CallStopped { call_id, .. } => self.edit_call(&call_id, |call| {
                call.is_stopped = true;
                call.call.outside = true;
            }),
            JournalFact::ApprovalEnded { id } => self.end_approval(&id),
            // A replay has nobody else who changes the file, so it asks only once.
            JournalFact::PreviewOutdated { call_id } => self.edit_call(&call_id, |call| drop(call.call.asks.pop())),
            JournalFact::Delegated { call_id, fork, .. } => {
                self.fork_roots.extend(fork.map(|root| (FrameId(at.0), root.page)));
                self.edit_call(&call_id, |call| {
                    call.subagent = Some(FrameId(at.0));
                    call.has_fork = fork.is_some();
                });
            }
            JournalFact::ForkChanged { root } => {
                let before = self.fork_roots.insert(frame, root.page).flatten();
                self.fork_changes.push(RootChange { before, after: root.page });
            }
            JournalFact::RemoteTaskOpened(task) => self.edit_call(&task.call_id, |call| call.call.outside = true),
            JournalFact::NetworkUsed { call_id } | JournalFact::WorkerCallQueued { call_id } => {
                self.edit_call(&call_id, |call| call.call.outside = true);
            }
            JournalFact::CallFinished { result } => self.finish_call(result, at),
            JournalFact::FilesChanged {} if entry.execution.is_none() => self.add_upload(at),
            JournalFact::FilesChanged {} => self.changes.push(at),
            JournalFact::Uploaded { path } => self.uploaded_paths.push(path),
            JournalFact::Paused { pending, .. } => pending.iter().for_each(|pending| self.add_ask(pending, at)),
            JournalFact::Decided { decisions, expired, .. } => {
                decisions.into_iter().for_each(|(call_id, decision)| self.decide(&call_id, decision, expired));
            }
            JournalFact::CancelRequested {} | JournalFact::Aborted { .. } => {
                // The entry may be about an execution that waits in the queue.
                if entry.execution == self.execution
                    && let Some(turn) = self.turns.last_mut()
                {
                    turn.is_closing = true;
                }
            }
            JournalFact::Ended(outcome) if entry.execution == self.execution => self.end_turn(outcome),
            JournalFact::Rewound { approvals, .. } => {
                let ended = Vec::from_iter(self.asking_calls.keys().filter(|id| !approvals.contains(*id)).cloned());
                for id in ended {
                    self.end_approval(&id);
                }
                self.is_rewound = true;
                self.end_turn(ExecutionOutcome::Cancelled {});
            }
            JournalFact::Staging(StagingFact::TakenIn { base, .. }) => self.take_in(base),
            JournalFact::Staging(StagingFact::Written { base, .. }) => self.base = Some(base),
            JournalFact::Ended(_)
            | JournalFact::ModelCut { .. }
            | JournalFact::LoopDetected { .. }
            | JournalFact::CheckPassed {}
            | JournalFact::ModelFailed { .. }
            | JournalFact::ModelStopped { .. }
            | JournalFact::UserAsked { .. }
            | JournalFact::PreviewsAdvanced { .. }
            | JournalFact::ProcessStarted { .. }
            | JournalFact::ProcessEnded { .. }
            | JournalFact::ToolsLoaded { .. }
            | JournalFact::FilesHanded { .. }
            | JournalFact::OutputCaptured { .. }
            | JournalFact::StoreSeen { .. }
            | JournalFact::TodosUpdated { .. }
            | JournalFact::Warned { .. }
            | JournalFact::Staging(_)
            | JournalFact::ChangesReturned { .. }
            | JournalFact::Reverted(_)
            | JournalFact::ForkSetAside { .. }
            | JournalFact::Recovered { .. } => {}
        }
    }

    fn take_in(&mut self, base: ChunkId) {
        let Some(before) = self.base.replace(base) else {
            self.first_base = Some(base);
            return;
        };
        let edit = RootChange { before: Some(before), after: Some(base) };
        let running = self.turns.last_mut().filter(|turn| !turn.has_ended);
        let steps = running.and_then(|turn| turn.frames.get_mut(&FrameId::MAIN));
        match steps.and_then(|steps| steps.iter_mut().rfind(|it| it.step.is_reply() && it.uploads.is_empty())) {
            Some(answer) => answer.folder_edits.push(edit),
            None => self.folder_edits.push(edit),
        }
    }

    fn start_turn(&mut self, request: JournalPosition, at: JournalPosition) {
        self.changes.clear();
        self.turns.push(TurnOutline {
            request: self.requests.remove(&request).unwrap_or_default(),
            started_at: at,
            uploads: std::mem::take(&mut self.uploads),
            folder_edits: std::mem::take(&mut self.folder_edits),
            follows_rewind: std::mem::take(&mut self.is_rewound),
            client_tools: std::mem::take(&mut self.client_tools),
            frames: BTreeMap::new(),
            status: TurnStatus::Cancelled,
            error: None,
            has_ended: false,
            is_closing: false,
        });
    }

    fn end_turn(&mut self, outcome: ExecutionOutcome) {
        self.changes.clear();
        let Some(turn) = self.turns.last_mut().filter(|turn| !turn.has_ended) else { return };
        turn.has_ended = true;
        match outcome {
            ExecutionOutcome::Completed { .. } => turn.status = TurnStatus::Completed,
            ExecutionOutcome::Failed { error } => {
                turn.status = TurnStatus::Failed;
                turn.error = Some(error.message);
            }
            ExecutionOutcome::Cancelled {} => {}
        }
    }

    /// Returns the steps of an agent in the turn that is under way.
    fn open_steps(&mut self, frame: FrameId) -> Option<&mut Vec<StepOutline>> {
        Some(self.turns.last_mut().filter(|turn| !turn.has_ended)?.frames.entry(frame).or_default())
    }

    fn add_step(&mut self, frame: FrameId, at: JournalPosition, step: RecordedStep) {
        if let Some(steps) = self.open_steps(frame) {
            steps.push(StepOutline { step, at, ..StepOutline::default() });
        }
    }

    fn add_reply(&mut self, frame: FrameId, at: JournalPosition, reply: &AssistantReply, plans: &[ToolCallPlan]) {
        // What a hook or a background process has changed belongs to no call.
        if frame == FrameId::MAIN {
            self.changes.clear();
            self.fork_changes.clear();
        }
        for (call, plan) in reply.calls().zip(plans) {
            let access = match plan {
                ToolCallPlan::Run(access) | ToolCallPlan::Ask { access, .. } => Some(*access),
                ToolCallPlan::Client {} | ToolCallPlan::Refuse { .. } => None,
            };
            let recorded = RecordedCall {
                name: call.name.clone(),
                args: call.args.clone(),
                // Arguments that were not JSON are not kept, so a replay would fail in another way.
                compare: call.malformed.is_some().then_some(false),
                ..RecordedCall::default()
            };
            self.calls.insert(call.id.clone(), CallOutline { call: recorded, access, ..CallOutline::default() });
        }
        if let Some(steps) = self.open_steps(frame) {
            let step = RecordedStep { text: reply.text(), ..RecordedStep::default() };
            let call_ids = reply.calls().map(|call| call.id.clone()).collect();
            steps.push(StepOutline { step, at, call_ids, ..StepOutline::default() });
        }
    }

    /// An upload during a pause comes before the calls that were waiting.
    fn add_upload(&mut self, at: JournalPosition) {
        let Some(turn) = self.turns.last_mut().filter(|turn| !turn.has_ended) else { return self.uploads.push(at) };
        let steps = turn.frames.entry(FrameId::MAIN).or_default();
        let is_waiting = |id: &String| self.calls.get(id).is_some_and(|call| !call.has_started);
        let is_paused =
            steps.last().is_some_and(|last| !last.call_ids.is_empty() && last.call_ids.iter().all(is_waiting));
        let index = steps.len() - usize::from(is_paused);
        match steps[..index].last_mut().filter(|step| !step.uploads.is_empty()) {
            Some(step) => step.uploads.push(at),
            None => steps.insert(index, StepOutline { at, uploads: vec![at], ..StepOutline::default() }),
        }
    }

    fn edit_call(&mut self, id: &str, edit: impl FnOnce(&mut CallOutline)) {
        if let Some(call) = self.calls.get_mut(id) {
            edit(call);
        }
    }

    fn start_call(&mut self, call_id: &str, is_undoable: bool, approval: Option<String>) {
        let Some(outline) = self.calls.get_mut(call_id) else { return };
        outline.has_started = true;
        outline.is_undoable = is_undoable;
        let Some(approval) = approval else { return };
        // A replay asks if the approval came in this call's own pause, or on a branch that a rewind has left.
        if !outline.call.asks.is_empty() || !self.asking_calls.contains_key(&approval) {
            approve_singly(&mut outline.call);
        }
        outline.approval = Some(approval);
    }

    /// A test cannot end a standing approval, so it approves each of that approval's calls singly.
    fn end_approval(&mut self, id: &str) {
        let Some(granting) = self.asking_calls.get(id).and_then(|call_id| self.calls.get_mut(call_id)) else { return };
        let is_standing = |ask: &&mut RecordedAsk| matches!(ask.decision, Some(Decision::ApproveAlways { .. }));
        let Some(ask) = granting.call.asks.iter_mut().find(is_standing) else { return };
        ask.decision = Some(Decision::Approve {});
        for outline in self.calls.values_mut().filter(|outline| outline.approval.as_deref() == Some(id)) {
            approve_singly(&mut outline.call);
        }
    }

    fn finish_call(&mut self, result: ToolResult, at: JournalPosition) {
        let is_closing = self.turns.last().is_some_and(|turn| turn.is_closing);
        let Some(outline) = self.calls.get_mut(&result.call_id) else { return };
        if outline.access != Some(ToolCallAccess::Reads) {
            outline.changes = std::mem::take(&mut self.changes);
            outline.fork_changes = std::mem::take(&mut self.fork_changes);
        }
        outline.ended_at = Some(at);
        let call = &mut outline.call;
        // The note about a person's edit is added again by a replay.
        let is_edited = call.asks.iter().any(|ask| matches!(ask.decision, Some(Decision::Edit { .. })));
        call.result = join_text_blocks(&result.content[usize::from(is_edited && result.content.len() > 1)..]);
        call.error = result.error.map(|error| error.code);
        // A cancel or a crash cut the call off at a moment that no replay can meet again.
        if is_closing || matches!(call.error, Some(ToolErrorCode::Cancelled | ToolErrorCode::OutcomeUnknown)) {
            call.outside = outline.subagent.is_none();
            call.compare = Some(false);
        }
        if call.error == Some(ToolErrorCode::SubagentFailed) {
            call.compare = Some(false);
        }
    }

    fn add_ask(&mut self, pending: &PendingInterrupt, at: JournalPosition) {
        if self.asking_calls.insert(pending.id.clone(), pending.call_id.clone()).is_some() {
            return;
        }
        let interrupt = pending.to_interrupt();
        let mut ask = RecordedAsk {
            kind: Some(interrupt.kind).filter(|kind| *kind != InterruptKind::Approval),
            name: None,
            paths: interrupt.paths,
            hosts: interrupt.hosts,
            reason: interrupt.reason,
            decision: None,
        };
        if let Some(CallOutline { call, is_stopped, .. }) = self.calls.get_mut(&pending.call_id) {
            if !*is_stopped {
                // A rule asks before the command runs, and so it does in a replay, which has no hosts to show.
                ask.hosts.clear();
            } else if ask.is_replayed() {
                // The call is answered from the record, so nothing stops it at a store mount.
                return;
            }
            call.outside |= !ask.is_replayed();
            call.asks.pop_if(|earlier| earlier.decision.is_none());
            return call.asks.push(ask);
        }
        ask.name = Some(interrupt.name);
        self.add_step(FrameId::MAIN, at, RecordedStep { ask: Some(ask), ..RecordedStep::default() });
    }

    fn decide(&mut self, call_id: &str, decision: Decision, is_expired: bool) {
        let ask = if self.calls.contains_key(call_id) {
            self.calls.get_mut(call_id).and_then(|CallOutline { call, .. }| {
                // A replay rejects such a call at once, and the result has other words for that.
                call.compare = call.compare.or(is_expired.then_some(false));
                call.asks.last_mut().filter(|ask| ask.decision.is_none())
            })
        } else {
            let steps = self.open_steps(FrameId::MAIN).into_iter().flatten();
            steps.filter_map(|step| step.step.ask.as_mut()).find(|ask| ask.decision.is_none())
        };
        if let Some(ask) = ask {
            ask.decision = Some(decision);
        }
    }
}
