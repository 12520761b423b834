//! The format of a test. `docs/testing.md` describes each key for the people who edit it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::RecordedFiles;
use crate::core::protocol::{Decision, InterruptKind, Metadata, ToolArgs, ToolErrorCode, ToolSpec};
use crate::expectation::{Expectation, NamedCall, is_default};

/// A thread as a test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recording {
    pub version: u32,
    /// The name of the agent, which chooses among several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// Absent if the workspace began empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace: Option<WorkspaceOrigin>,
    /// Whether the agent runs as with `holdfast run --auto-approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_approve: bool,
    /// Regular expressions for what varies in results and files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masks: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub built_in_masks: Option<bool>,
    /// Globs for the files that are not compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_files: Vec<String>,
    /// The tools whose calls are approved where the record has no decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: Expectation,
    pub turns: Vec<RecordedTurn>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp_tools: Vec<RecordedTool>,
}

/// Where the files came from that a recording does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceOrigin {
    /// `workspace.from`, `workspace.git` or `setup`.
    Seed,
    /// A host folder, whether or not it was staged.
    Host,
}

/// One execution.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedTurn {
    /// The user's text, or a list of messages as the API takes them. A retry has none.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub context: Option<Metadata>,
    /// What is put in the private copies of host folders before the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub host_files: RecordedFiles,
    /// What the thread's owner wrote or removed before the turn.
    #[serde(skip_serializing_if = "is_default")]
    pub uploads: RecordedFiles,
    /// The files that came with the request.
    #[serde(skip_serializing_if = "is_default")]
    pub files: RecordedFiles,
    #[serde(skip_serializing_if = "is_default")]
    pub client_tools: Vec<ToolSpec>,
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<RecordedStep>,
    #[serde(skip_serializing_if = "is_default")]
    pub status: TurnStatus,
    /// Why the turn failed. It is not compared.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TurnStatus {
    #[default]
    Completed,
    Failed,
    Cancelled,
}

/// A model's reply, or else exactly one of `upload`, `steer`, `summary`, `check_failed` and `ask`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedStep {
    #[serde(skip_serializing_if = "is_default")]
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Vec<RecordedCall>,
    /// What the reply's subagents changed together, if several of them overlapped.
    #[serde(skip_serializing_if = "is_default")]
    pub files: RecordedFiles,
    /// What is put in the private copies of host folders before this reply is given.
    #[serde(skip_serializing_if = "is_default")]
    pub host_files: RecordedFiles,
    #[serde(skip_serializing_if = "is_default")]
    pub upload: RecordedFiles,
    /// Input that came while the turn ran, in the form of a turn's `input`.
    #[serde(skip_serializing_if = "is_default")]
    pub steer: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub summary: Option<String>,
    /// Why a `before_stop` hook refused the answer.
    #[serde(skip_serializing_if = "is_default")]
    pub check_failed: Option<String>,
    /// An interrupt that belongs to no call.
    #[serde(skip_serializing_if = "is_default")]
    pub ask: Option<RecordedAsk>,
    #[serde(skip_serializing_if = "is_default")]
    pub compare: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordedCall {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: ToolArgs,
    /// Kept only if the result was saved in a file that is named after it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// Among overlapping subagents, the place of this call in the order in which their calls ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: Option<usize>,
    /// Whether the call is answered from the record in place of running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compare: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub asks: Vec<RecordedAsk>,
    /// The steps of the subagent that the call began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<RecordedStep>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<ToolErrorCode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: RecordedFiles,
}

/// An interrupt and its decision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedAsk {
    /// Absent for an approval.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Option<InterruptKind>,
    /// Only an interrupt that belongs to no call has a name of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// Why a hook asked.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// Absent if the turn ended before anyone had decided.
    #[serde(skip_serializing_if = "is_default")]
    pub decision: Option<Decision>,
}

/// A tool of an MCP server, which a replay offers without that server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordedTool {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Option<Value>,
}

impl Recording {
    pub const VERSION: u32 = 1;

    /// Returns every call, each before the calls of its subagent.
    pub fn calls(&self) -> Vec<&RecordedCall> {
        self.turns.iter().flat_map(|turn| &turn.steps).flat_map(RecordedStep::all_calls).collect()
    }

    pub fn named_calls(&self) -> Vec<NamedCall> {
        self.calls().into_iter().map(|call| NamedCall { name: call.name.clone(), args: call.args.clone() }).collect()
    }

    /// Visits every step, each before the steps of its subagents.
    pub fn visit_steps(&mut self, visit: &mut dyn FnMut(&mut RecordedStep)) {
        self.turns.iter_mut().flat_map(|turn| &mut turn.steps).for_each(|step| step.visit(visit));
    }

    pub(super) fn visit_files(&mut self, visit: &mut dyn FnMut(&mut RecordedFiles)) {
        for turn in &mut self.turns {
            [&mut turn.host_files, &mut turn.uploads, &mut turn.files].into_iter().for_each(&mut *visit);
        }
        self.visit_steps(&mut |step| {
            visit(&mut step.host_files);
            visit(&mut step.upload);
            visit(&mut step.files);
            step.calls.iter_mut().for_each(|call| visit(&mut call.files));
        });
    }

    /// Changes each text that a person, a model or a tool wrote. Names, paths and encoded bytes stay as they are.
    pub fn edit_texts(&mut self, edit: &mut dyn FnMut(&mut String)) {
        self.visit_files(&mut |files| files.values_mut().flat_map(|file| &mut file.0.text).for_each(&mut *edit));
        for turn in &mut self.turns {
            edit_value(&mut turn.input, edit);
            turn.context.iter_mut().flat_map(Metadata::values_mut).for_each(|value| edit_value(value, edit));
            turn.error.iter_mut().for_each(&mut *edit);
            turn.client_tools.iter_mut().for_each(|tool| edit(&mut tool.description));
        }
        for tool in &mut self.mcp_tools {
            edit(&mut tool.description);
            tool.parameters.iter_mut().for_each(|value| edit_value(value, edit));
        }
        self.visit_steps(&mut |step| {
            edit(&mut step.text);
            step.summary.iter_mut().chain(&mut step.check_failed).for_each(&mut *edit);
            step.steer.iter_mut().for_each(|value| edit_value(value, edit));
            step.ask.iter_mut().for_each(|ask| ask.edit_texts(edit));
            for call in &mut step.calls {
                edit(&mut call.result);
                call.args.values_mut().for_each(|value| edit_value(value, edit));
                call.asks.iter_mut().for_each(|ask| ask.edit_texts(edit));
            }
        });
    }
}

fn edit_value(value: &mut Value, edit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_value(item, edit)),
        Value::Object(fields) if fields.contains_key("media_type") && fields.contains_key("data") => {}
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_value(field, edit)),
        _ => {}
    }
}

impl RecordedTurn {
    /// Returns the text of the last reply.
    pub fn answer(&self) -> &str {
        self.steps.iter().rfind(|step| step.is_reply()).map_or("", |step| &step.text)
    }
}

impl RecordedStep {
    pub fn is_reply(&self) -> bool {
        self.count_other_kinds() == 0
    }

    pub(super) fn count_other_kinds(&self) -> usize {
        let Self { upload, steer, summary, check_failed, ask, .. } = self;
        let kinds = [!upload.is_empty(), steer.is_some(), summary.is_some(), check_failed.is_some(), ask.is_some()];
        kinds.into_iter().filter(|is_set| *is_set).count()
    }

    /// Returns the step's calls, each before the calls of its subagent.
    pub fn all_calls(&self) -> Vec<&RecordedCall> {
        let mut calls = Vec::new();
        for call in &self.calls {
            calls.push(call);
            calls.extend(call.steps.iter().flat_map(Self::all_calls));
        }
        calls
    }

    fn visit(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        visit(self);
        self.calls.iter_mut().flat_map(|call| &mut call.steps).for_each(|step| step.visit(visit));
    }
}

impl RecordedAsk {
    /// Returns whether a replay asks this again. The network and MCP servers are not reached, so they never ask.
    pub fn is_replayed(&self) -> bool {
        self.hosts.is_empty() && !matches!(self.kind, Some(InterruptKind::Authorization | InterruptKind::Elicitation))
    }

    fn edit_texts(&mut self, edit: &mut dyn FnMut(&mut String)) {
        self.reason.iter_mut().for_each(&mut *edit);
        match &mut self.decision {
            Some(Decision::Edit { args }) => args.values_mut().for_each(|value| edit_value(value, edit)),
            Some(Decision::Reject { message: Some(message) } | Decision::Respond { message }) => edit(message),
            _ => {}
        }
    }
}
