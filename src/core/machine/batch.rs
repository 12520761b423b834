//! The tool calls of one reply.
//!
//! They take effect in their order, though reads and subagents may overlap. None starts while any awaits a decision.
//! Each gets exactly one result, and one that may have changed something runs again only where all of that was undone,
//! or where running again adds nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Applied, Circumstances, meter};
use crate::core::journal::{Access, Fact, FrameId, Outcome, Plan, Target};
use crate::core::protocol::{
    Args, Block, Decision, DecisionKind, Position, Reply, ToolError, ToolErrorCode, ToolResult, Turn,
};

const MAX_OVERLAP: usize = 16;
/// Of one reply, at once.
const MAX_SUBAGENTS: usize = 8;

/// A call to run, with the arguments in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenCall {
    pub id: String,
    pub name: String,
    pub args: Args,
    /// Whether the tool's schema converted the model's arguments.
    pub converted: bool,
    /// Whether a person replaced the model's arguments.
    pub edited: bool,
    /// Whether a person has changed its `file_path` since its last preview.
    pub redirected: bool,
    /// Whether a person approved or edited it.
    pub approved: bool,
    /// Whether it runs again if a crash cuts it, though it writes.
    pub undoable: bool,
    /// What the person who approved it was shown a preview of.
    pub previewed: Option<Target>,
    /// The subagent that it began.
    pub child: Option<FrameId>,
    /// What came of it at the client, whose tool it is. Running it only takes that through the door.
    pub brought: Option<Result<String, String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Undecided {
    pub call: OpenCall,
    pub allowed: Vec<DecisionKind>,
    pub question: bool,
    pub client: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Batch {
    reply: Position,
    calls: Vec<Slot>,
    /// Whether the results are the agent's answer, provided that they all succeed.
    direct: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    call: OpenCall,
    access: Access,
    stage: Stage,
    /// The decisions that were open to a person, in case they have to be asked again.
    allowed: Vec<DecisionKind>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Stage {
    Undecided {
        allowed: Vec<DecisionKind>,
        question: bool,
    },
    /// The client is to run it.
    Away,
    Ready,
    Running,
    /// Its result is settled without running it (again), and is yet to be recorded.
    Settled {
        text: String,
        error: Option<ToolError>,
    },
    Done(Arc<Turn>),
}

impl Stage {
    fn failed(code: ToolErrorCode, text: impl Into<String>) -> Self {
        Self::Settled { text: text.into(), error: Some(code.into()) }
    }
}

impl Slot {
    fn result(&self, text: &str, error: Option<ToolError>) -> ToolResult {
        let call_id = self.call.id.clone();
        let name = self.call.name.clone();
        ToolResult { call_id, name, content: vec![Block::Text(text.into())], error }
    }

    fn finished(&self, text: &str, error: Option<ToolError>) -> Fact {
        Fact::CallFinished { result: self.result(text, error) }
    }

    fn overlaps(&self) -> bool {
        matches!(self.access, Access::Reads | Access::Delegates)
    }

    fn may_run_again(&self) -> bool {
        self.overlaps() || self.call.undoable || self.access == Access::Repeatable
    }
}

impl Batch {
    pub fn new(
        position: Position,
        reply: &Reply,
        plans: &[Plan],
        converted: &BTreeMap<String, Args>,
        direct: bool,
    ) -> Result<Self, &'static str> {
        if reply.calls().count() != plans.len() {
            return Err("its calls and plans differ in number");
        }
        let calls = reply.calls().zip(plans).map(|(call, plan)| {
            let (access, stage) = match plan.clone() {
                Plan::Run(access) => (access, Stage::Ready),
                Plan::Ask { access, allowed, question } => (access, Stage::Undecided { allowed, question }),
                Plan::Client {} => (Access::Reads, Stage::Away),
                Plan::Refuse { error, message } => {
                    (Access::Reads, Stage::Settled { text: message, error: Some(error) })
                }
            };
            let call = OpenCall {
                id: call.id.clone(),
                name: call.name.clone(),
                args: converted.get(&call.id).unwrap_or(&call.args).clone(),
                converted: converted.contains_key(&call.id),
                ..OpenCall::default()
            };
            let allowed = if let Plan::Ask { allowed, .. } = plan { allowed.clone() } else { Vec::new() };
            Slot { call, access, stage, allowed }
        });
        Ok(Self { reply: position, calls: calls.collect(), direct })
    }

    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub fn open_call(&self, id: &str) -> Option<&OpenCall> {
        self.open().map(|slot| &slot.call).find(|call| call.id == id)
    }

    pub fn undecided(&self) -> impl Iterator<Item = Undecided> {
        self.calls.iter().filter_map(|slot| match &slot.stage {
            Stage::Undecided { allowed, question } => Some(Undecided {
                call: slot.call.clone(),
                allowed: allowed.clone(),
                question: *question,
                client: false,
            }),
            Stage::Away => {
                let allowed = vec![DecisionKind::Reject, DecisionKind::Respond];
                Some(Undecided { call: slot.call.clone(), allowed, question: false, client: true })
            }
            _ => None,
        })
    }

    pub fn running(&self) -> impl Iterator<Item = &OpenCall> {
        self.calls.iter().filter(|slot| slot.stage == Stage::Running).map(|slot| &slot.call)
    }

    pub fn take_decisions(&mut self, decisions: &BTreeMap<String, Decision>) -> Applied {
        for slot in &mut self.calls {
            // One whose result has not come stays away, and the execution pauses again.
            if let (Stage::Away, Some(decision)) = (&slot.stage, decisions.get(&slot.call.id)) {
                slot.call.brought = Some(match decision {
                    Decision::Respond { message } => Ok(message.clone()),
                    Decision::Reject { message } => Err(message.clone().unwrap_or_default()),
                    _ => return Err("only the client can run that call"),
                });
                slot.stage = Stage::Ready;
            }
            let Stage::Undecided { question, .. } = slot.stage else { continue };
            slot.stage = match decisions.get(&slot.call.id).ok_or("a pending call has no decision")? {
                Decision::Approve {} => Stage::Ready,
                Decision::Edit { args } => {
                    slot.call.redirected = args.get("file_path") != slot.call.args.get("file_path");
                    slot.call.args = args.clone();
                    slot.call.edited = true;
                    Stage::Ready
                }
                Decision::Reject { message } => Stage::failed(ToolErrorCode::Rejected, rejection(message.as_deref())),
                Decision::Respond { message } if question => Stage::Settled { text: message.clone(), error: None },
                Decision::Respond { message } => {
                    Stage::Settled { text: format!("The call did not run. A person answered:\n{message}"), error: None }
                }
            };
            slot.call.approved = slot.stage == Stage::Ready;
            // The model has to hear what the person said or changed.
            self.direct &= slot.call.approved && !slot.call.edited;
        }
        Ok(())
    }

    /// Settles those of the undecided calls that are among the `late`. The others go on waiting.
    pub fn expire(&mut self, late: &BTreeMap<String, Decision>) {
        for slot in self.calls.iter_mut().filter(|slot| late.contains_key(&slot.call.id)) {
            let Stage::Undecided { question, .. } = slot.stage else { continue };
            let text = match question {
                true => "Nobody answered this question in time. Go on without an answer, or say what you need.",
                false => {
                    "Nobody answered the request to approve this call in time, so it was rejected and nothing ran. Do \
                     not retry it unless you are asked to."
                }
            };
            slot.stage = Stage::failed(ToolErrorCode::Rejected, text);
        }
    }

    pub fn start(&mut self, id: &str, undoable: bool) -> Applied {
        let slot = self.calls.iter_mut().find(|slot| slot.call.id == id && slot.stage == Stage::Ready);
        let slot = slot.ok_or("the call is not ready")?;
        (slot.stage, slot.call.undoable) = (Stage::Running, undoable);
        Ok(())
    }

    /// Gives the subagent's task.
    pub fn delegate(&mut self, id: &str, child: FrameId) -> Result<&str, &'static str> {
        let begins = |slot: &&mut Slot| slot.call.id == id && slot.stage == Stage::Running && slot.call.child.is_none();
        let call = &mut self.calls.iter_mut().find(begins).ok_or("the call is not running")?.call;
        call.child = Some(child);
        call.args.get("description").and_then(|text| text.as_str()).ok_or("the call describes no task")
    }

    /// Notes what a call's preview stands for. The call may be another batch's.
    pub fn note_preview(&mut self, id: &str, target: Option<&Target>) {
        if let Some(slot) = self.calls.iter_mut().find(|slot| slot.call.id == id) {
            slot.call.previewed = target.cloned();
        }
    }

    /// The calls with a preview that are still to run.
    pub fn previewed(&self) -> impl Iterator<Item = &OpenCall> {
        let ready = self.calls.iter().filter(|slot| slot.stage == Stage::Ready).map(|slot| &slot.call);
        ready.filter(|call| call.previewed.is_some())
    }

    pub fn ask_again(&mut self, id: &str) -> Applied {
        let slot = self.calls.iter_mut().find(|slot| slot.call.id == id && slot.stage == Stage::Running);
        let slot = slot.ok_or("the call is not running")?;
        slot.stage = Stage::Undecided { allowed: slot.allowed.clone(), question: false };
        slot.call.approved = false;
        slot.call.redirected = false;
        Ok(())
    }

    pub fn forbid_undoing(&mut self) {
        self.calls.iter_mut().for_each(|slot| slot.call.undoable = false);
    }

    /// With the last result, gives them all in the order of the calls.
    pub fn finish(&mut self, result: &ToolResult) -> Result<Option<Vec<Arc<Turn>>>, &'static str> {
        let open = |slot: &&mut Slot| slot.call.id == result.call_id && !matches!(slot.stage, Stage::Done(_));
        let slot = self.calls.iter_mut().find(open).ok_or("the call is not open")?;
        slot.stage = Stage::Done(Arc::new(Turn::Tool(result.clone())));
        let results = self.calls.iter().map(|slot| match &slot.stage {
            Stage::Done(turn) => Some(turn.clone()),
            _ => None,
        });
        Ok(results.collect())
    }

    pub fn finished_results(self) -> impl Iterator<Item = Arc<Turn>> {
        self.calls.into_iter().filter_map(|slot| if let Stage::Done(turn) = slot.stage { Some(turn) } else { None })
    }

    /// The holder stopped. A call that may run again stays running, so that the next holder goes on with it.
    pub fn cut(&mut self) {
        for slot in self.calls.iter_mut().filter(|slot| slot.stage == Stage::Running && !slot.may_run_again()) {
            slot.stage = Stage::failed(
                ToolErrorCode::OutcomeUnknown,
                "The server stopped while this call ran, so it may have done all, part or none of its work. It was \
                 not run again. Check what it did before you repeat it.",
            );
        }
    }

    pub fn decide(&self, circumstances: Circumstances) -> Option<Fact> {
        if self.calls.iter().any(|slot| matches!(slot.stage, Stage::Undecided { .. } | Stage::Away)) {
            return None;
        }
        let mut subagents = 0;
        for (running_before, slot) in self.open().take(MAX_OVERLAP).enumerate() {
            subagents += usize::from(slot.access == Access::Delegates);
            let has_room = subagents <= MAX_SUBAGENTS && (running_before == 0 || slot.overlaps());
            match &slot.stage {
                Stage::Running if slot.overlaps() => {}
                Stage::Settled { text, error } => return Some(slot.finished(text, *error)),
                Stage::Ready if has_room && !circumstances.leaving => {
                    let undoable = circumstances.undoable && slot.access == Access::Writes;
                    let call_id = slot.call.id.clone();
                    let edited = (slot.call.edited || slot.call.converted).then(|| slot.call.args.clone());
                    return Some(Fact::CallStarted { reply: self.reply, call_id, edited, undoable });
                }
                _ => break,
            }
        }
        None
    }

    /// A result for the first open call, as the execution ends with none of them under way.
    pub fn close(&self, outcome: &Outcome) -> Option<Fact> {
        let slot = self.open().next()?;
        if let Stage::Settled { text, error } = &slot.stage {
            return Some(slot.finished(text, *error));
        }
        if slot.stage == Stage::Running && slot.access == Access::Repeatable {
            let text =
                "The execution ended while this call ran, so it may have taken effect. Check before you repeat it.";
            return Some(slot.finished(text, Some(ToolErrorCode::OutcomeUnknown.into())));
        }
        let what = if slot.call.child.is_some() {
            "The subagent was stopped half-way"
        } else if slot.stage == Stage::Away || slot.call.brought.is_some() {
            "The app may have run this call, but it has no result"
        } else {
            "This call did not run"
        };
        let (why, code) = match (meter::cause(outcome), outcome) {
            (Some(cause), _) => (cause.into(), ToolErrorCode::LimitExceeded),
            // The error's message is for the operator, and may name host paths.
            (_, Outcome::Failed { error }) => {
                (format!("failed with {}", serde_json::json!(error.code)), ToolErrorCode::Cancelled)
            }
            _ => ("was cancelled".into(), ToolErrorCode::Cancelled),
        };
        Some(slot.finished(&format!("{what}, because the execution {why}."), Some(code.into())))
    }

    /// A result for each open call, as the thread is taken back to this point.
    pub fn abandon(&self) -> impl Iterator<Item = ToolResult> {
        self.open().map(|slot| match &slot.stage {
            Stage::Settled { text, error } => slot.result(text, *error),
            _ => slot.result(
                "The thread was taken back to before this call finished. Make it again if it is still needed.",
                Some(ToolErrorCode::Cancelled.into()),
            ),
        })
    }

    fn open(&self) -> impl Iterator<Item = &Slot> {
        self.calls.iter().filter(|slot| !matches!(slot.stage, Stage::Done(_)))
    }
}

fn rejection(message: Option<&str>) -> String {
    let refusal = "A person refused this call, and nothing ran. Do not retry it unless they ask you to.";
    match message.filter(|message| !message.trim().is_empty()) {
        Some(message) => format!("{refusal} They said:\n{message}"),
        None => refusal.into(),
    }
}
