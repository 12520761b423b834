//! One tool call. A `task` call begins a subagent, and later words what that came to.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::{Done, Run, Seat, target};
use crate::core::journal::{Fact, FrameId, Outcome, RemoteTask, Setup, Topology};
use crate::core::machine::{OpenCall, State};
use crate::core::protocol::{Block, ExecutionError, ExecutionErrorCode, ToolError, ToolErrorCode, ToolResult};
use crate::extension::ToolRequest;
use crate::sandbox::SandboxError;
use crate::tools::{Context, Output, Reach, Tasks, Touched};
use crate::worker::checkpoint::{Checkpoints, Unseen};
use crate::worker::{LiveKind, blocking};

/// The most of a person's edited arguments that is repeated to the model.
const MAX_EDIT_NOTE: usize = 16_000;
const HAND_BACK: &str = "Your caller can read only the files that you hand back with download_files.";

/// What a call needs to know of the thread.
pub(super) struct Known {
    unseen: Option<Unseen>,
    /// The later calls of its reply that were approved with a preview.
    previewed: Vec<OpenCall>,
    handed: Arc<BTreeSet<String>>,
    remote_tasks: Arc<Vec<RemoteTask>>,
    /// The last setup of each of the agent's subagents, by name.
    setups: HashMap<String, Arc<Setup>>,
}

impl Known {
    pub fn of(state: &State, seat: &Seat, files: &Checkpoints) -> Self {
        let setups = state.setups().filter_map(|(names, setup)| {
            let (name, parent) = names.split_last()?;
            (parent == seat.agent).then(|| (name.clone(), setup.clone()))
        });
        Self {
            unseen: files.unseen(state),
            previewed: state.previewed_calls(seat.frame),
            handed: state.handed().clone(),
            remote_tasks: state.remote_tasks().clone(),
            setups: setups.collect(),
        }
    }
}

/// How a subagent finished.
pub(super) struct Report {
    frame: FrameId,
    agent: Vec<String>,
    outcome: Outcome,
    handed: BTreeSet<String>,
}

impl Report {
    pub fn of(state: &State, frame: FrameId) -> Option<Self> {
        let child = state.frame(frame)?;
        Some(Self {
            frame,
            agent: child.agent.clone(),
            outcome: child.outcome()?.clone(),
            handed: child.handed.iter().cloned().collect(),
        })
    }
}

impl Run {
    pub(super) async fn call(&self, seat: &Seat, mut call: OpenCall, known: Known) -> Result<Done, ExecutionError> {
        if let Some(brought) = call.brought.take() {
            let output = self.conclude(seat, &call, client_output(brought)).await?;
            return Ok(self.finish(seat, call, output, None));
        }
        let equipment = self.equip(&seat.agent).await?;
        if call.edited {
            call.args = equipment.kit.convert(&call.name, &call.args).into_owned();
        }
        let asked = known.unseen.map(|unseen| (unseen, call.clone()));
        let sandbox = equipment.sandbox.clone();
        let shown = match asked {
            Some((unseen, call)) => blocking(move || unseen.check(&call, &sandbox)).await,
            None => Ok(None),
        };
        let mut live = self.writer(seat, LiveKind::ToolOutput, &call.id);
        let context = Context {
            call_id: call.id.clone(),
            scope: self.scope(seat),
            sandbox: equipment.sandbox.clone(),
            approved: call.approved,
            readable: equipment.agent.definition.supervisor.then_some(known.handed),
            cancel: self.cancel.clone(),
            on_output: Box::new(move |piece| live.push(piece)),
            tasks: Tasks { all: known.remote_tasks, agent: seat.agent.clone(), leaving: self.node.leaving.clone() },
            files_url: format!("/api/v1/threads/{}/files", self.claim.thread_id),
        };
        // The call stays open, and so runs once this is durable. No task can then exist that the journal lacks.
        if let Some(task) = equipment.kit.announce(&call.name, &call.args, &context) {
            return Ok(self.done(seat.frame, [Fact::RemoteTaskOpened(task)]));
        }
        let alone = match call.name.as_str() {
            "write_file" | "edit_file" | "delete" => Some(self.writing.lock().await),
            _ => None,
        };
        let mut followers = Vec::new();
        if shown.is_ok() && alone.is_some() && (call.previewed.is_some() || !known.previewed.is_empty()) {
            let approved = call.clone();
            let later = known.previewed;
            let sandbox = equipment.sandbox.clone();
            let check = move || {
                (!target::is_outdated(&approved, &sandbox)).then(|| target::followers(&approved, later, &sandbox))
            };
            match blocking(check).await {
                Some(found) => followers = found,
                None => return Ok(self.done(seat.frame, [Fact::PreviewOutdated { call_id: call.id }])),
            }
        }
        let mut output = match &shown {
            Ok(_) if call.undoable && equipment.kit.reach(&call.name) == Some(Reach::Outside) => outgrown(),
            Ok(_) => equipment.kit.run(&call.name, &call.args, context).await,
            Err(conflict) => conflict.clone().into(),
        };
        let mut advanced = None;
        if !followers.is_empty() {
            let sandbox = equipment.sandbox.clone();
            advanced =
                Some(Fact::PreviewsAdvanced { targets: blocking(move || target::advance(&followers, &sandbox)).await });
        }
        drop(alone);
        if let Some(delegation) = output.delegate.take() {
            let last = known.setups.get(&delegation.subagent);
            match self.delegate(seat, &call, delegation.subagent, last).await {
                Ok(facts) => return Ok(self.done(seat.frame, facts)),
                Err(error) => output = self.conclude(seat, &call, misconfigured_child(&error)).await?,
            }
        }
        let read = shown.into_iter().flatten().filter(|_| output.error.is_none()).collect();
        Ok(Done { read, ..self.finish(seat, call, output, advanced) })
    }

    async fn delegate(
        &self,
        seat: &Seat,
        call: &OpenCall,
        name: String,
        last: Option<&Arc<Setup>>,
    ) -> Result<Vec<Fact>, ExecutionError> {
        let agent: Vec<_> = seat.agent.iter().cloned().chain([name]).collect();
        let equipment = self.equip(&agent).await?;
        let definition = &equipment.agent.definition;
        let hands_back = (definition.deep_agent || definition.download_files) && !definition.supervisor;
        let closing = (self.main.definition.supervisor && hands_back).then_some(HAND_BACK);
        let (setup, warnings) = blocking(move || equipment.brief(Topology::default(), closing)).await?;
        let delegated =
            Fact::Delegated { call_id: call.id.clone(), agent, setup: (last != Some(&setup)).then_some(setup) };
        Ok([delegated].into_iter().chain(warnings.into_iter().map(|message| Fact::Warned { message })).collect())
    }

    /// A subagent that failed gives an error result, and its siblings go on.
    pub(super) async fn collect(&self, seat: &Seat, call: OpenCall, report: Report) -> Result<Done, ExecutionError> {
        let Report { frame, agent, outcome, handed } = report;
        self.encodings.lock().remove(&frame);
        let captures = self.main.find(&agent).is_some_and(|child| child.definition.capture_output);
        let (mut text, error, captured) = match outcome {
            Outcome::Completed { output, structured } => {
                let text = structured.as_ref().map_or_else(|| output.clone(), ToString::to_string);
                (text, None, captures.then(|| structured.unwrap_or(output.into())))
            }
            Outcome::Failed { error: ExecutionError { message, retryable, .. } } => (
                format!("The subagent failed: {message}"),
                Some(ToolError { code: ToolErrorCode::SubagentFailed, retryable }),
                None,
            ),
            Outcome::Cancelled {} => {
                ("The subagent was cancelled.".into(), Some(ToolErrorCode::Cancelled.into()), None)
            }
        };
        if text.trim().is_empty() {
            text = "The subagent finished without saying anything.".into();
        }
        if !handed.is_empty() {
            text += &format!("\n\nIt handed back: {}", serde_json::json!(handed));
        }
        let output = self.conclude(seat, &call, Output { error, ..Output::text(text) }).await?;
        let captured = captured.map(|value| Fact::OutputCaptured { name: agent.join("/"), value });
        Ok(self.finish(seat, call, output, captured))
    }

    /// Takes what a delegation or a client came to through the rest of the door.
    async fn conclude(&self, seat: &Seat, call: &OpenCall, output: Output) -> Result<Output, ExecutionError> {
        let equipment = self.equip(&seat.agent).await?;
        let call = ToolRequest {
            scope: self.scope(seat),
            id: call.id.clone(),
            name: call.name.clone(),
            args: call.args.clone(),
        };
        Ok(equipment.kit.conclude(call, output, equipment.sandbox.clone(), &self.cancel).await)
    }

    /// `preceding` is a fact to record before the result.
    fn finish(&self, seat: &Seat, call: OpenCall, output: Output, preceding: Option<Fact>) -> Done {
        let Output { mut content, error, todos, loaded, handed, touched, .. } = output;
        if call.edited {
            // The reply stays as the model made it, since a provider may have signed it.
            let mut args = serde_json::Value::Object(call.args).to_string();
            if args.len() > MAX_EDIT_NOTE {
                args.replace_range(args.floor_char_boundary(MAX_EDIT_NOTE).., "…");
            }
            content.insert(0, Block::Text(format!("A person changed this call's arguments to {args}. The result:")));
        }
        let is_handed = self.main.definition.supervisor && !handed.is_empty();
        let writers = Vec::from_iter((touched != Touched::Nothing).then(|| call.id.clone()));
        let facts = [
            preceding,
            todos.map(|todos| Fact::TodosUpdated { todos }),
            loaded.map(|names| Fact::ToolsLoaded { names }),
            is_handed.then(|| Fact::FilesHanded { paths: handed.iter().map(ToString::to_string).collect() }),
            Some(Fact::CallFinished { result: ToolResult { call_id: call.id, name: call.name, content, error } }),
        ];
        Done { touched: vec![touched], writers, ..self.done(seat.frame, facts.into_iter().flatten()) }
    }
}

/// Providers refuse an empty result.
fn client_output(brought: Result<String, String>) -> Output {
    let or = |text: String, otherwise: &str| if text.trim().is_empty() { otherwise.into() } else { text };
    match brought {
        Ok(text) => Output::text(or(text, "The call succeeded, with no output.")),
        Err(text) => {
            SandboxError::new(ToolErrorCode::ToolFailed, or(text, "The app did not carry out the call.")).into()
        }
    }
}

/// For a call that was planned before a restart gave its tool a network. A crash would have it run twice.
fn outgrown() -> Output {
    let text = "The call did not run, because its tool has since been set to reach beyond the sandbox. Call it again.";
    Output { error: Some(ToolError { code: ToolErrorCode::ConfigurationError, retryable: true }), ..Output::text(text) }
}

/// The cause may name host paths, so it goes to the log.
fn misconfigured_child(error: &ExecutionError) -> Output {
    tracing::warn!(cause = error.message, "a subagent cannot start");
    let gone = error.code == ExecutionErrorCode::IncompatibleTopology;
    let message = if gone {
        "That subagent has been removed."
    } else {
        "That subagent cannot start; the server's log has the cause."
    };
    SandboxError::new(ToolErrorCode::ConfigurationError, message).into()
}
