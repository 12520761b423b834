//! Does in a replay what the thread's owner did: sends the input, uploads files, steers, decides and cancels.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;

use super::host_copies::HostCopies;
use super::player::{OwnerCue, Player};
use crate::core::protocol::{
    Binary, ClientDeclaration, Decision, ErrorCode, Execution, ExecutionId, ExecutionStatus, FrameId, Interrupt,
    InterruptKind, OnBusy, Owner, RequestError, StartRequest, TextOr, ThreadId,
};
use crate::engine::Engine;
use crate::engine::commands::{Cancel, DeleteFile, Resume, Start, StartOptions, UploadArchive, UploadFile};
use crate::extension::ReplayedFile;
use crate::recording::{RecordedAsk, RecordedFiles, RecordedStep, RecordedTurn, TurnStatus, replayed_files};
use crate::sandbox::AgentPath;

/// How long one query waits for an execution to pause or end, before the query is repeated.
const POLL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct RecordedOwner<'a> {
    pub engine: &'a Engine,
    pub thread_id: ThreadId,
    pub player: Arc<Player>,
    pub copies: &'a HostCopies,
    pub cues: mpsc::UnboundedReceiver<OwnerCue>,
    /// The test's `approve`.
    pub approved_tools: &'a [String],
    /// How many times each call has asked, by its id.
    pub times_asked: HashMap<String, usize>,
    /// The names of the tools whose calls were rejected for want of a recorded decision.
    pub rejected: BTreeSet<String>,
}

impl RecordedOwner<'_> {
    /// Runs a turn to its end.
    pub async fn run_turn(&mut self, turn: &RecordedTurn) -> Result<Execution, RequestError> {
        self.upload(&turn.uploads).await?;
        // A live model takes its own steps, so it gets at the start whatever came between the recorded ones.
        let is_live = self.player.is_live;
        let early = Vec::from_iter(turn.steps.iter().take_while(|step| is_live || !step.is_reply()));
        let mut steps = VecDeque::new();
        for &step in &early {
            self.copies.put(&step.host_files).await?;
            // The start takes in the folder's edits, which this upload must follow.
            if !is_live && !turn.host_files.is_empty() && !step.upload.is_empty() {
                steps.push_back(step.clone());
            } else {
                self.upload(&step.upload).await?;
            }
        }
        let later = if is_live { &[][..] } else { &turn.steps[early.len()..] };
        steps.extend(later.iter().cloned());
        self.player.state.lock().steps = [(FrameId::MAIN, steps)].into();

        let inputs = [&turn.input].into_iter().chain(early.iter().flat_map(|step| &step.steer));
        let contents = turn
            .files
            .iter()
            .filter_map(|(path, file)| Some((path.clone(), TextOr::Other(Binary::encode(&file.bytes()?)))));
        let request =
            StartRequest { files: Some(contents.collect()), context: turn.context.clone(), ..self.request(inputs)? };
        let client = ClientDeclaration { tools: turn.client_tools.clone(), notes: String::new() };
        let client = (!client.tools.is_empty()).then(|| Arc::new(client));
        let options = StartOptions { allow_empty_input: true, client, ..StartOptions::default() };
        let id = self.engine.execute(Start { owner: Owner::keyless(), request, options }).await?.execution;

        let asks = later.iter().flat_map(|step| &step.ask).filter(|ask| ask.is_replayed());
        let execution = self.follow(id, turn.status, asks.collect()).await?;
        let left = self.player.state.lock().steps.remove(&FrameId::MAIN).unwrap_or_default();
        for step in left {
            self.upload(&step.upload).await?;
        }
        Ok(execution)
    }

    fn request<'a>(&self, inputs: impl Iterator<Item = &'a Value>) -> Result<StartRequest, RequestError> {
        let mut messages = Vec::new();
        for input in inputs {
            match input {
                Value::Null => {}
                Value::Array(items) => messages.extend_from_slice(items),
                text => messages.push(serde_json::json!({"role": "user", "content": text})),
            }
        }
        let input = serde_json::from_value(messages.into())
            .map_err(|error| RequestError::invalid(format!("input: {error}")))?;
        Ok(StartRequest { thread_id: Some(self.thread_id.clone()), ..StartRequest::new(input) })
    }

    /// `asks` are the turn's interrupts that belong to no call.
    async fn follow(
        &mut self,
        id: ExecutionId,
        recorded: TurnStatus,
        mut asks: VecDeque<&RecordedAsk>,
    ) -> Result<Execution, RequestError> {
        let engine = self.engine;
        let owner = Owner::keyless();
        let cancel = || engine.execute(Cancel { owner: Owner::keyless(), execution: id });
        loop {
            let execution = tokio::select! {
                execution = engine.executions().get(&owner, id, POLL_TIMEOUT) => execution?,
                Some(OwnerCue { step, done }) = self.cues.recv() => {
                    match step {
                        Some(step) => self.act(&step).await?,
                        None if recorded == TurnStatus::Cancelled => cancel().await?,
                        None => {}
                    }
                    drop(done);
                    continue;
                }
            };
            if execution.status.has_ended() {
                return Ok(execution);
            }
            if execution.status != ExecutionStatus::Interrupted {
                continue;
            }
            let decide =
                |interrupt: &Interrupt| Some((interrupt.id.clone(), self.decision(interrupt, recorded, &mut asks)?));
            let Some(decisions) = execution.interrupts.iter().map(decide).collect::<Option<BTreeMap<_, _>>>() else {
                cancel().await?;
                continue;
            };
            match engine.execute(Resume::new(Owner::keyless(), id, decisions)).await {
                // The agent no longer allows the decision. The comparison then names the call that did not run.
                Err(error) if error.code == ErrorCode::InvalidDecisions => cancel().await?,
                resumed => drop(resumed?),
            }
        }
    }

    async fn act(&self, step: &RecordedStep) -> Result<(), RequestError> {
        if step.steer.is_some() {
            let request = StartRequest { on_busy: Some(OnBusy::Steer), ..self.request(step.steer.iter())? };
            self.engine.execute(Start::new(Owner::keyless(), request)).await?;
        }
        self.copies.put(&step.host_files).await?;
        self.upload(&step.upload).await
    }

    /// Returns `None` if the recorded turn ended at this interrupt.
    fn decision(
        &mut self,
        interrupt: &Interrupt,
        turn: TurnStatus,
        asks: &mut VecDeque<&RecordedAsk>,
    ) -> Option<Decision> {
        let Interrupt { tool_call_id, name, args, kind, .. } = interrupt;
        let times_asked = self.times_asked.entry(tool_call_id.clone()).or_default();
        let recorded = match self.player.find_call(tool_call_id, name, args) {
            Some((_, call)) => call.asks.iter().filter(|ask| ask.is_replayed()).nth(*times_asked),
            None => asks.pop_front_if(|ask| ask.name.as_ref() == Some(name)),
        };
        *times_asked += 1;
        if let Some(decision) = recorded.and_then(|ask| ask.decision.clone()) {
            return Some(decision);
        }
        if recorded.is_some() && turn != TurnStatus::Completed && !self.player.is_live {
            return None;
        }
        if self.approved_tools.contains(name) && !matches!(kind, InterruptKind::Question | InterruptKind::ClientTool) {
            return Some(Decision::Approve {});
        }
        self.rejected.insert(name.clone());
        Some(Decision::Reject { message: Some("This is a test, and it has no decision for this call.".into()) })
    }

    async fn upload(&self, files: &RecordedFiles) -> Result<(), RequestError> {
        // Removals go first, so that a file can take the place of a folder.
        let mut files = replayed_files(files);
        files.sort_by_key(|(_, file)| !matches!(file, ReplayedFile::Absent));
        for (path, file) in files {
            let owner = Owner::keyless();
            let thread_id = self.thread_id.clone();
            let as_stream = |bytes: Vec<u8>| stream::iter([Ok(Bytes::from(bytes))]).boxed();
            match file {
                ReplayedFile::Absent => match self.engine.execute(DeleteFile { owner, thread_id, path }).await {
                    Err(error) if error.code != ErrorCode::NotFound => return Err(error),
                    _ => {}
                },
                ReplayedFile::File { bytes, is_executable: false } => {
                    self.engine.execute(UploadFile { owner, thread_id, path, content: as_stream(bytes) }).await?;
                }
                // Only an archive can bring a mode or a link.
                file => {
                    let path = AgentPath::parse(&path)?;
                    let content = as_stream(
                        archive_of(path.name(), &file)
                            .map_err(|error| RequestError::invalid(format!("{path}: {error}")))?,
                    );
                    let folder = path.join("..")?.to_string();
                    self.engine
                        .execute(UploadArchive { owner, thread_id, folder, strip_components: Some(0), content })
                        .await?;
                }
            }
        }
        Ok(())
    }
}

fn archive_of(name: &str, file: &ReplayedFile) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o755);
    header.set_size(0);
    match file {
        ReplayedFile::Absent => {}
        ReplayedFile::Link(target) => {
            header.set_entry_type(tar::EntryType::Symlink);
            archive.append_link(&mut header, name, target)?;
        }
        ReplayedFile::File { bytes, .. } => {
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes.as_slice())?;
        }
    }
    archive.into_inner()
}
