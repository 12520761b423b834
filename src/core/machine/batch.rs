//! The tool calls of one reply, from the reply until every call has a result.
//!
//! Calls take effect in their order, though reads and subagents may run at the same time. No call starts while another
//! call of the reply awaits a decision. Each call gets exactly one result. A call that may have changed something runs
//! again only if all its changes were undone, or if a second run changes nothing more.

mod next_facts;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::driver_interface::TransitionResult;
use crate::core::journal::{ApprovalTerms, JournalFact, PreviewedFile, ToolCallAccess, ToolCallPlan, UserRequest};
use crate::core::protocol::{
    AssistantReply, CallId, ConversationTurn, Decision, DecisionKind, ExecutionId, FrameId, JournalPosition, ToolArgs,
    ToolError, ToolErrorCode, ToolResult, TurnBlock,
};

/// A tool call that has no result yet, with the arguments that it will run with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenToolCall {
    pub id: String,
    /// The position of the reply that made the call.
    pub reply: JournalPosition,
    pub name: String,
    pub args: ToolArgs,
    /// Whether the tool's schema converted the model's arguments.
    pub converted: bool,
    /// Whether a person replaced the model's arguments.
    pub edited: bool,
    /// Whether a person has changed the call's `file_path` since its last preview.
    pub redirected: bool,
    /// Whether a person approved or edited the call.
    pub approved: bool,
    /// Set if a standing approval may take the place of the first decision on the call.
    pub approval_terms: Option<ApprovalTerms>,
    /// The id of the standing approval that has done so.
    pub standing_approval: Option<String>,
    /// Whether the call has begun, even if it has been put to a person again since.
    pub has_begun: bool,
    /// Whether files were committed while this call and another may both have been changing them.
    pub has_overlapped: bool,
    /// Whether the call runs again after a crash although it writes, because a restore undoes its writes.
    pub undoable: bool,
    /// Why a hook wants a person to be asked about the call.
    pub reason_to_ask: Option<String>,
    /// Why the call was last stopped and undone.
    pub stop_cause: Option<String>,
    /// The entries of the network that the call's last interrupt showed, or that its next one is to show.
    pub hosts: Vec<String>,
    /// The groups that decide on the call, each time that it asks. If there are none, the thread's owner does.
    pub reviewers: Vec<String>,
    /// The file whose preview was shown to the person who approved the call.
    pub previewed_file: Option<PreviewedFile>,
    /// The frame of the subagent that the call began.
    pub child: Option<FrameId>,
    /// The result or error that the client sent, if this is a client's tool. Running the call then only passes that
    /// result through the tool boundary.
    pub client_result: Option<Result<String, String>>,
    /// What the call's MCP server last asked of the user.
    pub user_request: Option<Arc<UserRequest>>,
    /// The user's decision on that request, once there is one.
    pub user_decision: Option<Decision>,
}

impl OpenToolCall {
    /// Returns the id that names this call of `execution` in the whole database.
    pub fn call_id(&self, execution: ExecutionId) -> CallId {
        CallId::of_tool_call(execution, self.reply, &self.id)
    }
}

/// A tool call that waits for a person's decision, or for the client to run it.
#[derive(Clone, Debug, PartialEq)]
pub struct UndecidedCall {
    pub call: OpenToolCall,
    /// The decisions that may be given.
    pub allowed: Vec<DecisionKind>,
    /// Whether the call asks the person a question, rather than for approval.
    pub question: bool,
    /// Whether the call is of a tool that the client runs.
    pub client: bool,
}

impl UndecidedCall {
    /// Describes a call that waits for the user's decision on its `user_request`.
    pub(super) fn awaiting_user(call: &OpenToolCall) -> Self {
        let allowed = call.user_request.as_deref().map(UserRequest::allowed_decisions).unwrap_or_default();
        Self { call: call.clone(), allowed, question: false, client: false }
    }
}

/// The tool calls of one reply, and how far each has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CallBatch {
    slots: Vec<CallSlot>,
    /// Whether the results are the agent's answer, provided that all the calls succeed.
    direct: bool,
}

/// One call of a batch, with its progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct CallSlot {
    call: OpenToolCall,
    access: ToolCallAccess,
    stage: CallStage,
    /// The decisions that a person was allowed, in case the person has to be asked again.
    allowed: Vec<DecisionKind>,
}

/// How far a tool call has got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum CallStage {
    Undecided {
        allowed: Vec<DecisionKind>,
        question: bool,
    },
    /// The client must run the call and send its result.
    AwaitingClient,
    /// The call's MCP server has asked the user something.
    AwaitingUser,
    Ready,
    Running,
    /// The call is before the application's workers. No effect runs for it, so a crash does not touch it.
    AwaitingWorker,
    /// The call's result is known without running it, or without running it again. The result is not recorded yet.
    Settled {
        text: String,
        error: Option<ToolError>,
    },
    /// The call's result has been recorded.
    Done(Arc<ConversationTurn>),
}

impl CallStage {
    fn failed(code: ToolErrorCode, text: impl Into<String>) -> Self {
        Self::Settled { text: text.into(), error: Some(code.into()) }
    }
}

impl CallSlot {
    fn result(&self, text: &str, error: Option<ToolError>) -> ToolResult {
        let call_id = self.call.id.clone();
        let name = self.call.name.clone();
        ToolResult { call_id, name, content: vec![TurnBlock::Text(text.into())], error }
    }

    fn finished_fact(&self, text: &str, error: Option<ToolError>) -> JournalFact {
        JournalFact::CallFinished { result: self.result(text, error) }
    }

    fn may_overlap(&self) -> bool {
        matches!(self.access, ToolCallAccess::Reads | ToolCallAccess::Delegates)
    }

    fn may_be_writing(&self) -> bool {
        self.stage == CallStage::Running && !self.may_overlap()
    }

    fn may_run_again(&self) -> bool {
        self.may_overlap() || self.call.undoable || self.access == ToolCallAccess::Repeatable
    }
}

impl CallBatch {
    /// `position` is the position of the reply's entry. There must be one plan for each call.
    pub fn new(
        position: JournalPosition,
        reply: &AssistantReply,
        plans: &[ToolCallPlan],
        converted: &BTreeMap<String, ToolArgs>,
        direct: bool,
    ) -> TransitionResult<Self> {
        if reply.calls().count() != plans.len() {
            return Err("its calls and plans differ in number");
        }
        let slots = reply.calls().zip(plans).map(|(call, plan)| {
            let (access, stage) = match plan.clone() {
                ToolCallPlan::Run(access) => (access, CallStage::Ready),
                ToolCallPlan::Ask { access, allowed, question, .. } => {
                    (access, CallStage::Undecided { allowed, question })
                }
                ToolCallPlan::Client {} => (ToolCallAccess::Reads, CallStage::AwaitingClient),
                ToolCallPlan::Refuse { error, message } => {
                    (ToolCallAccess::Reads, CallStage::Settled { text: message, error: Some(error) })
                }
            };
            let call = OpenToolCall {
                id: call.id.clone(),
                reply: position,
                name: call.name.clone(),
                args: converted.get(&call.id).unwrap_or(&call.args).clone(),
                converted: converted.contains_key(&call.id),
                reason_to_ask: if let ToolCallPlan::Ask { reason, .. } = plan { reason.clone() } else { None },
                reviewers: if let ToolCallPlan::Ask { reviewers, .. } = plan { reviewers.clone() } else { Vec::new() },
                approval_terms: if let ToolCallPlan::Ask { terms, .. } = plan { terms.clone() } else { None },
                ..OpenToolCall::default()
            };
            let allowed = if let ToolCallPlan::Ask { allowed, .. } = plan { allowed.clone() } else { Vec::new() };
            CallSlot { call, access, stage, allowed }
        });
        Ok(Self { slots: slots.collect(), direct })
    }

    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub fn open_call(&self, id: &str) -> Option<&OpenToolCall> {
        self.open_slots().map(|slot| &slot.call).find(|call| call.id == id)
    }

    pub fn task_call_of(&self, subagent: FrameId) -> Option<&str> {
        self.slots.iter().find(|slot| slot.call.child == Some(subagent)).map(|slot| slot.call.id.as_str())
    }

    pub fn undecided_calls(&self) -> impl Iterator<Item = UndecidedCall> {
        self.slots.iter().filter_map(|slot| match &slot.stage {
            CallStage::Undecided { allowed, question } => Some(UndecidedCall {
                call: slot.call.clone(),
                allowed: allowed.clone(),
                question: *question,
                client: false,
            }),
            CallStage::AwaitingUser => Some(UndecidedCall::awaiting_user(&slot.call)),
            CallStage::AwaitingClient => {
                let allowed = vec![DecisionKind::Reject, DecisionKind::Respond];
                Some(UndecidedCall { call: slot.call.clone(), allowed, question: false, client: true })
            }
            _ => None,
        })
    }

    pub fn running_calls(&self) -> impl Iterator<Item = &OpenToolCall> {
        self.slots.iter().filter(|slot| slot.stage == CallStage::Running).map(|slot| &slot.call)
    }

    pub fn calls_awaiting_workers(&self) -> impl Iterator<Item = &OpenToolCall> {
        self.slots.iter().filter(|slot| slot.stage == CallStage::AwaitingWorker).map(|slot| &slot.call)
    }

    /// Applies a resume. A call that has no decision keeps waiting, since it may be for another person.
    pub fn apply_decisions(&mut self, decisions: &BTreeMap<String, Decision>) -> TransitionResult {
        for slot in &mut self.slots {
            // A client's call whose result has not come keeps waiting, and the execution pauses again.
            if let (CallStage::AwaitingClient, Some(decision)) = (&slot.stage, decisions.get(&slot.call.id)) {
                slot.call.client_result = Some(match decision {
                    Decision::Respond { message } => Ok(message.clone()),
                    Decision::Reject { message } => Err(message.clone().unwrap_or_default()),
                    _ => return Err("only the client can run that call"),
                });
                slot.stage = CallStage::Ready;
            }
            let CallStage::Undecided { question, .. } = slot.stage else { continue };
            let Some(decision) = decisions.get(&slot.call.id) else { continue };
            slot.stage = match decision {
                Decision::Approve {} | Decision::ApproveAlways { .. } => CallStage::Ready,
                Decision::Edit { args } => {
                    slot.call.redirected = args.get("file_path") != slot.call.args.get("file_path");
                    slot.call.args = args.clone();
                    slot.call.edited = true;
                    CallStage::Ready
                }
                Decision::Reject { message } => {
                    let cause = slot.call.stop_cause.as_ref().map(|cause| format!("{cause}\n")).unwrap_or_default();
                    CallStage::failed(ToolErrorCode::Rejected, cause + &rejection_text(message.as_deref()))
                }
                Decision::Respond { message } if question => CallStage::Settled { text: message.clone(), error: None },
                Decision::Respond { message } => CallStage::Settled {
                    text: format!("The call did not run. A person answered:\n{message}"),
                    error: None,
                },
            };
            slot.call.approved = slot.stage == CallStage::Ready;
            slot.call.standing_approval = None;
            // The model must see what the person said or changed, so the results can no longer be the answer.
            self.direct &= slot.call.approved && !slot.call.edited;
        }
        Ok(())
    }

    /// Lets each undecided call run for which `approval_for` returns the id of a standing approval.
    pub fn approve_covered_calls(&mut self, approval_for: impl Fn(&OpenToolCall) -> Option<String>) {
        for slot in self.slots.iter_mut().filter(|slot| matches!(slot.stage, CallStage::Undecided { .. })) {
            let Some(id) = approval_for(&slot.call) else { continue };
            slot.stage = CallStage::Ready;
            slot.call.standing_approval = Some(id);
            slot.call.previewed_file = None;
        }
    }

    /// Makes the calls that have yet to begin under this approval wait for a person, unless another approval covers them.
    pub fn withdraw_approval(&mut self, id: &str, approval_for: impl Fn(&OpenToolCall) -> Option<String>) {
        for slot in self.slots.iter_mut().filter(|slot| slot.stage == CallStage::Ready && !slot.call.has_begun) {
            if slot.call.standing_approval.as_deref() != Some(id) {
                continue;
            }
            slot.call.standing_approval = approval_for(&slot.call);
            if slot.call.standing_approval.is_none() {
                slot.stage = CallStage::Undecided { allowed: slot.allowed.clone(), question: false };
            }
        }
    }

    /// Returns the running calls that may be changing the thread's files.
    pub fn writing_calls(&self) -> impl Iterator<Item = &OpenToolCall> {
        self.slots.iter().filter(|slot| slot.may_be_writing()).map(|slot| &slot.call)
    }

    /// Notes that the changes of the writing calls can no longer be told from those of another call.
    pub fn note_overlap(&mut self) {
        self.slots.iter_mut().filter(|slot| slot.may_be_writing()).for_each(|slot| slot.call.has_overlapped = true);
    }

    /// Rejects the undecided calls that are in `expired`. The other undecided calls keep waiting.
    pub fn expire(&mut self, expired: &BTreeMap<String, Decision>) {
        for slot in self.slots.iter_mut().filter(|slot| expired.contains_key(&slot.call.id)) {
            let CallStage::Undecided { question, .. } = slot.stage else { continue };
            let text = if question {
                "Nobody answered this question in time. Go on without an answer, or say what you need."
            } else {
                "Nobody answered the request to approve this call in time, so it was rejected and nothing ran. Do \
                 not retry it unless you are asked to."
            };
            slot.stage = CallStage::failed(ToolErrorCode::Rejected, text);
        }
    }

    pub fn start(&mut self, id: &str, undoable: bool) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Ready);
        let slot = slot.ok_or("the call is not ready")?;
        slot.stage = CallStage::Running;
        slot.call.undoable = undoable;
        slot.call.has_begun = true;
        Ok(())
    }

    pub fn await_worker(&mut self, id: &str) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Running);
        slot.ok_or("the call is not running")?.stage = CallStage::AwaitingWorker;
        Ok(())
    }

    /// Links a `task` call to its subagent's frame, and returns the task's description.
    pub fn delegate(&mut self, id: &str, child: FrameId) -> TransitionResult<&str> {
        let can_delegate =
            |slot: &&mut CallSlot| slot.call.id == id && slot.stage == CallStage::Running && slot.call.child.is_none();
        let call = &mut self.slots.iter_mut().find(can_delegate).ok_or("the call is not running")?.call;
        call.child = Some(child);
        call.args.get("description").and_then(|text| text.as_str()).ok_or("the call describes no task")
    }

    /// Notes which file a call's preview was made from. A call of another batch is ignored.
    pub fn note_preview(&mut self, id: &str, target: Option<&PreviewedFile>) {
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.call.id == id) {
            slot.call.previewed_file = target.cloned();
        }
    }

    /// Returns the calls that have a preview and have not started.
    pub fn previewed_calls(&self) -> impl Iterator<Item = &OpenToolCall> {
        let ready = self.slots.iter().filter(|slot| slot.stage == CallStage::Ready).map(|slot| &slot.call);
        ready.filter(|call| call.previewed_file.is_some())
    }

    /// Makes a running call wait for a new decision, because its preview is out of date.
    pub fn ask_again(&mut self, id: &str) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Running);
        let slot = slot.ok_or("the call is not running")?;
        slot.stage = CallStage::Undecided { allowed: slot.allowed.clone(), question: false };
        slot.call.approved = false;
        slot.call.redirected = false;
        Ok(())
    }

    /// Makes a running call wait for a decision, because it has been stopped and undone. The call keeps any reviewers and
    /// allowed decisions that it had.
    pub fn stop(&mut self, id: &str, cause: &str, hosts: &[String]) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Running);
        let slot = slot.ok_or("the call is not running")?;
        if slot.allowed.is_empty() {
            slot.allowed = DecisionKind::all();
        }
        // No standing approval covers what the call has tried to do.
        slot.call.approval_terms = None;
        slot.call.standing_approval = None;
        slot.call.stop_cause = Some(cause.into());
        slot.call.hosts = hosts.to_vec();
        self.ask_again(id)
    }

    /// Notes which hosts the interrupt of a call has shown. A call of another batch is ignored.
    pub fn note_hosts(&mut self, id: &str, hosts: &[String]) {
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.call.id == id) {
            slot.call.hosts = hosts.to_vec();
        }
    }

    /// Makes a running call wait for the user's decision on its server's request.
    pub fn ask_user(&mut self, id: &str, request: &Arc<UserRequest>) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Running);
        let slot = slot.ok_or("the call is not running")?;
        slot.stage = CallStage::AwaitingUser;
        slot.call.user_request = Some(request.clone());
        slot.call.user_decision = None;
        Ok(())
    }

    /// Applies the decisions on servers' requests. A rejected elicitation goes on too, since its server must be told.
    pub fn answer_user_requests(&mut self, decisions: &BTreeMap<String, Decision>) {
        for slot in self.slots.iter_mut().filter(|slot| slot.stage == CallStage::AwaitingUser) {
            let Some(decision) = decisions.get(&slot.call.id) else { continue };
            slot.call.user_decision = Some(decision.clone());
            slot.stage = match (slot.call.user_request.as_deref(), decision) {
                (Some(UserRequest::SignIn { server, .. }), Decision::Reject { message }) => {
                    let said = message.as_ref().map(|message| format!(" They said:\n{message}")).unwrap_or_default();
                    let text = format!("The user did not sign in to {server}, so the call did not run.{said}");
                    CallStage::failed(ToolErrorCode::Rejected, text)
                }
                _ => CallStage::Ready,
            };
        }
    }

    /// Notes that a running call may have had effects on another host, so it must not run again.
    pub fn note_network_use(&mut self, id: &str) -> TransitionResult {
        let slot = self.slots.iter_mut().find(|slot| slot.call.id == id && slot.stage == CallStage::Running);
        slot.ok_or("the call is not running")?.call.undoable = false;
        Ok(())
    }

    /// Notes that a restore would no longer undo the calls that have started, so they must not run again.
    pub fn forbid_undoing(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.call.undoable = false);
    }

    /// Records a call's result. If that was the last open call, returns all the results in the order of the calls.
    pub fn finish(&mut self, result: &ToolResult) -> TransitionResult<Option<Vec<Arc<ConversationTurn>>>> {
        let is_open =
            |slot: &&mut CallSlot| slot.call.id == result.call_id && !matches!(slot.stage, CallStage::Done(_));
        let slot = self.slots.iter_mut().find(is_open).ok_or("the call is not open")?;
        slot.stage = CallStage::Done(Arc::new(ConversationTurn::Tool(result.clone())));
        let results = self.slots.iter().map(|slot| match &slot.stage {
            CallStage::Done(turn) => Some(turn.clone()),
            _ => None,
        });
        Ok(results.collect())
    }

    /// Returns the results that have been recorded, in the order of the calls.
    pub fn finished_results(self) -> impl Iterator<Item = Arc<ConversationTurn>> {
        self.slots.into_iter().filter_map(|slot| if let CallStage::Done(turn) = slot.stage { Some(turn) } else { None })
    }

    /// Notes that the lease holder stopped. A call that may run again stays running, so that the next lease holder
    /// continues it. The outcome of any other running call is unknown.
    pub fn note_crash(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| slot.stage == CallStage::Running && !slot.may_run_again()) {
            slot.stage = CallStage::failed(
                ToolErrorCode::OutcomeUnknown,
                "The server stopped while this call ran, so it may have done all, part or none of its work. It was \
                 not run again. Check what it did before you repeat it.",
            );
        }
    }

    fn open_slots(&self) -> impl Iterator<Item = &CallSlot> {
        self.slots.iter().filter(|slot| !matches!(slot.stage, CallStage::Done(_)))
    }
}

fn rejection_text(message: Option<&str>) -> String {
    let refusal = "A person refused this call, and nothing ran. Do not retry it unless they ask you to.";
    match message.filter(|message| !message.trim().is_empty()) {
        Some(message) => format!("{refusal} They said:\n{message}"),
        None => refusal.into(),
    }
}
