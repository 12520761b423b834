//! Fills a thread's outline with its files, and decides which calls a replay answers from the record. Everything here
//! blocks.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::changes::{ChangeReader, FilePurpose, recorded_path};
use super::turns::{CallOutline, StepOutline, ThreadOutline, TurnOutline, input_value};
use crate::agent::{AgentDefinition, REMOTE_TOOLS, WEB_FETCH, WEB_SEARCH};
use crate::core::journal::{ChunkId, MountLocation, ToolCallAccess};
use crate::core::protocol::{FrameId, JournalPosition, RequestError, ToolErrorCode};
use crate::recording::{RecordedCall, RecordedFiles, RecordedStep, RecordedTurn};

const RESULTS_FOLDER: &str = "/holdfast/results/";
/// The folders in here are named after positions in the journal, which are others in a replay.
const CONFLICTS_FOLDER: &str = "/tmp/holdfast-conflicts";

pub(super) struct TurnWriter<'a> {
    reader: ChangeReader,
    calls: HashMap<String, CallOutline>,
    /// The thread's agent and its subagents, if this node has them.
    agents: &'a [Arc<AgentDefinition>],
    /// The agent paths whose files a replay does not have: store mounts, conflicts, and the saved results of outside calls.
    outside_paths: Vec<String>,
}

impl<'a> TurnWriter<'a> {
    pub fn new(outline: &mut ThreadOutline, reader: ChangeReader, agents: &'a [Arc<AgentDefinition>]) -> Self {
        let places = outline.topologies.iter().flat_map(|topology| &topology.0);
        let stores = places.filter(|(_, place)| matches!(place, MountLocation::Store(_)));
        let outside_paths = stores.map(|(at, _)| at.clone()).chain([CONFLICTS_FOLDER.to_owned()]).collect();
        Self { reader, calls: std::mem::take(&mut outline.calls), agents, outside_paths }
    }

    /// `first_base` is what the staged folders held at first. `folder_states` are all that they have held, or were
    /// offered, on any branch of the thread.
    pub fn turns(
        mut self,
        outlines: Vec<TurnOutline>,
        first_base: Option<ChunkId>,
        folder_states: &[ChunkId],
    ) -> Result<Vec<RecordedTurn>, RequestError> {
        let mut turns = Vec::new();
        let mut last_context = Default::default();
        for mut outline in outlines {
            let request = outline.request.clone();
            let mut files = RecordedFiles::new();
            for (path, content) in &request.files {
                files.insert(recorded_path(path), self.reader.read_content(content, false)?);
            }
            let host_files = self.reader.between_roots(&outline.folder_edits, FilePurpose::SupplyToHost)?;
            let mut steps = Vec::from_iter(self.undo_of_rewound_writes(&outline, &host_files)?);
            steps.extend(self.steps(&mut outline, FrameId::MAIN, None)?);
            turns.push(RecordedTurn {
                input: input_value(&request.input),
                context: (request.context != last_context).then(|| request.context.clone()),
                host_files,
                uploads: self.changes_at(&outline.uploads, FilePurpose::Supply)?,
                files,
                steps,
                client_tools: outline.client_tools,
                status: outline.status,
                error: outline.error,
            });
            last_context = request.context.clone();
        }
        if let Some(first_base) = first_base.filter(|_| !turns.is_empty()) {
            // The folder has changed since, not least by this thread. So the test keeps the first state of those files.
            let mut paths = self.reader.differing_paths(folder_states)?;
            for step in turns.iter().flat_map(|turn| &turn.steps) {
                let of_calls =
                    step.all_calls().into_iter().filter(|call| !call.outside).flat_map(|call| call.files.keys());
                paths.extend(of_calls.chain(step.files.keys()).cloned());
            }
            let mut host_files = self.reader.restoring(first_base, paths)?;
            host_files.append(&mut turns[0].host_files);
            turns[0].host_files = host_files;
        }
        Ok(turns)
    }

    /// After a rewind, the folder may hold writes that the thread's copy lacks. A replay takes those in like a person's
    /// edits, so an upload then gives the copy its own versions back.
    fn undo_of_rewound_writes(
        &mut self,
        turn: &TurnOutline,
        host_files: &RecordedFiles,
    ) -> Result<Option<RecordedStep>, RequestError> {
        let Some(edit) = turn.folder_edits.last().filter(|_| turn.follows_rewind) else { return Ok(None) };
        let folder = self.reader.open(edit.after);
        let copy = self.reader.tree_at(turn.started_at)?;
        let mut upload = self.reader.between_trees(&folder, &copy, FilePurpose::SupplyToHost)?;
        upload.retain(|path, _| host_files.keys().any(|edited| Path::new(edited).starts_with(path)));
        Ok((!upload.is_empty()).then(|| RecordedStep { upload, ..RecordedStep::default() }))
    }

    fn changes_at(
        &mut self,
        positions: &[JournalPosition],
        purpose: FilePurpose,
    ) -> Result<RecordedFiles, RequestError> {
        let mut files = RecordedFiles::new();
        for position in positions {
            files.extend(self.reader.between(position.previous(), *position, purpose)?);
        }
        Ok(files)
    }

    /// Among overlapping subagents, `ends` has the positions at which all their calls ended, in order.
    fn steps(
        &mut self,
        turn: &mut TurnOutline,
        frame: FrameId,
        ends: Option<&[JournalPosition]>,
    ) -> Result<Vec<RecordedStep>, RequestError> {
        let mut steps = Vec::new();
        for StepOutline { mut step, at, call_ids, uploads, folder_edits } in
            turn.frames.remove(&frame).unwrap_or_default()
        {
            step.host_files = self.reader.between_roots(&folder_edits, FilePurpose::SupplyToHost)?;
            step.upload = self.changes_at(&uploads, FilePurpose::Supply)?;
            if !uploads.is_empty() && step.upload.is_empty() {
                continue;
            }
            let outlines = || call_ids.iter().filter_map(|id| self.calls.get(id));
            let mut own_ends = None;
            if ends.is_none() && outlines().filter(|call| call.subagent.is_some()).count() > 1 {
                // A checkpoint that is taken while several commands run cannot tell whose change is whose.
                let last_end = outlines().filter_map(|call| call.ended_at).max().unwrap_or(at);
                let mut all =
                    Vec::from_iter(self.calls.values().filter(|call| takes_turn(call)).flat_map(|call| call.ended_at));
                all.retain(|end| at < *end && *end <= last_end);
                all.sort();
                own_ends = Some(all);
                step.files = self.reader.between(at, last_end, FilePurpose::Compare)?;
            }
            for id in call_ids {
                let Some(outline) = self.calls.remove(&id) else { continue };
                step.calls.push(self.call(turn, id, outline, ends.or(own_ends.as_deref()))?);
            }
            steps.push(step);
        }
        Ok(steps)
    }

    fn call(
        &mut self,
        turn: &mut TurnOutline,
        id: String,
        outline: CallOutline,
        ends: Option<&[JournalPosition]>,
    ) -> Result<RecordedCall, RequestError> {
        let is_outside = self.is_outside(&outline);
        let order = ends
            .filter(|_| takes_turn(&outline))
            .zip(outline.ended_at)
            .and_then(|(ends, end)| ends.binary_search(&end).ok());
        let mut call = RecordedCall { outside: is_outside, order: order.map(|index| index + 1), ..outline.call };
        if outline.ended_at.is_none() {
            call.compare = Some(false);
            call.error = Some(ToolErrorCode::Cancelled);
            call.result = "The call had not ended.".into();
        }
        // The files of an isolated subagent that were not merged are saved under the id of its call too.
        let has_saved_files = outline.subagent.is_some() && call.result.contains(RESULTS_FOLDER);
        if has_saved_files || call.result.contains(&format!("saved at {RESULTS_FOLDER}")) {
            if is_outside {
                self.outside_paths.push(format!(
                    "{RESULTS_FOLDER}{}.txt",
                    id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
                ));
            }
            call.id = Some(id);
        }
        if is_outside {
            call.files = self.changes_at(&outline.changes, FilePurpose::Supply)?;
            call.files.extend(self.reader.between_roots(&outline.fork_changes, FilePurpose::Supply)?);
        } else if ends.is_none() {
            call.files = self.changes_at(&outline.changes, FilePurpose::Compare)?;
        }
        if let Some(frame) = outline.subagent {
            call.steps = self.steps(turn, frame, ends)?;
        }
        Ok(call)
    }

    fn is_outside(&self, outline: &CallOutline) -> bool {
        let CallOutline { call, access, .. } = outline;
        if outline.subagent.is_some() {
            return false;
        }
        let name = call.name.as_str();
        let texts = || {
            ["command", "file_path", "path", "cwd"]
                .into_iter()
                .filter_map(|key| call.args.get(key).and_then(Value::as_str))
        };
        let names_outside_path = self.outside_paths.iter().any(|path| texts().any(|text| names_path(text, path)));
        // Where a call cannot be undone anyway, as in a host folder, the journal does not say whether it used the network.
        let declared = self.agents.iter().flat_map(|agent| agent.tools.iter().chain(&agent.catalog));
        let has_hosts = declared.filter(|tool| tool.spec.name == name).any(|tool| tool.needs_network());
        let may_have_network =
            self.agents.is_empty() || self.agents.iter().any(|agent| !agent.sandbox.network.is_empty());
        let has_url = name == "execute" && may_have_network && texts().any(|text| text.contains("://"));
        let is_own_service = name == WEB_FETCH || name == WEB_SEARCH || REMOTE_TOOLS.contains(&name);
        call.outside
            || outline.ended_at.is_none()
            || outline.has_started
                && (*access == Some(ToolCallAccess::Outside)
                    || is_own_service
                    || !outline.is_undoable && (has_hosts || has_url))
            || names_outside_path && access.is_some()
    }
}

/// Returns whether the call ran by itself, so that a replay can run it at the same point.
fn takes_turn(call: &CallOutline) -> bool {
    // The order in which isolated subagents answer decides which of them meets a conflict.
    let has_answered = matches!(call.call.error, None | Some(ToolErrorCode::Conflict | ToolErrorCode::LimitExceeded));
    call.has_started && call.access.is_some() && (call.subagent.is_none() || call.has_fork && has_answered)
}

fn names_path(text: &str, path: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    text.match_indices(path)
        .any(|(start, _)| !text[..start].ends_with(is_in_name) && !text[start + path.len()..].starts_with(is_in_name))
}
