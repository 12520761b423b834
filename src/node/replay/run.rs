//! Runs one test, and judges it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::confinement::{choose_workspace, confine, outside_tools, relocate_skills};
use super::host_copies::{FolderCopier, HostCopies};
use super::owner::RecordedOwner;
use super::player::Player;
use crate::agent::AgentDefinition;
use crate::config::{HostPaths, NodeOptions, default_database};
use crate::core::protocol::{ExecutionStatus, Owner, ThreadId};
use crate::engine::commands::{CreateThread, NewThread};
use crate::expectation::{ExpectationCheck, is_default};
use crate::node::folders::remove_data_dir;
use crate::node::prepared::PreparedNode;
use crate::recording::{Masks, RecordedTurn, Recording, Redactor, TurnStatus, compare};
use crate::task::run_blocking;

#[derive(Clone, Copy, PartialEq)]
pub enum ReplayMode {
    /// The record gives the replies, and each step is compared.
    Recorded,
    /// The agent's model gives the replies, and only `expect` is checked.
    Live,
}

/// One test, with the agent that it is run against.
pub struct TestRun {
    pub test: Recording,
    /// The canonical path of the test's file.
    pub file: PathBuf,
    pub agent: AgentDefinition,
    pub mode: ReplayMode,
    /// A folder to copy in place of the agent's workspace.
    pub workspace: Option<PathBuf>,
    /// The operator's paths. Only those that are read are used.
    pub paths: HostPaths,
}

pub struct TestFailure {
    /// The step that differs, or `expect`.
    pub place: String,
    pub detail: String,
    /// Whether the updated test no longer has this failure.
    pub can_be_accepted: bool,
}

#[derive(Default)]
pub struct TestOutcome {
    /// In the order of the steps, followed by those of `expect`.
    pub failures: Vec<TestFailure>,
    pub notes: Vec<String>,
    /// The test with the replay's results.
    pub updated: Option<Recording>,
}

impl TestRun {
    /// The error says why the test could not be run.
    pub async fn run(self, cancel: &CancellationToken) -> Result<TestOutcome, String> {
        let scratch = TempDir::with_prefix("holdfast-test-")
            .map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let outcome = self.run_in(scratch.path(), cancel).await;
        // Unlike `TempDir`, this also removes folders that are read-only.
        run_blocking(move || drop(remove_data_dir(scratch.path()))).await;
        outcome
    }

    async fn run_in(self, scratch: &Path, cancel: &CancellationToken) -> Result<TestOutcome, String> {
        let Self { mut test, file, mut agent, mode, workspace, paths } = self;
        let scratch = scratch.canonicalize().map_err(|error| error.to_string())?;
        let data_dir = scratch.join("data");
        let database = default_database(&data_dir);
        let options = NodeOptions::new(HostPaths { data_dir, workspace_dir: None, ..paths }, database);
        let original = Arc::new(agent.clone());
        choose_workspace(&mut agent, &test, workspace.as_deref())?;
        let copy_options = options.clone();
        let (mut agent, copies) = run_blocking(move || {
            let copies =
                FolderCopier::new(&scratch.join("folders"), &file, &copy_options)?.replace_folders(&mut agent)?;
            Ok::<_, String>((agent, copies))
        })
        .await?;

        let written = test.clone();
        relocate_skills(&agent, &mut test);
        let (cue_sender, cues) = mpsc::unbounded_channel();
        let outside = outside_tools(&agent, &test);
        let player = Arc::new(Player::new(&mut test, mode == ReplayMode::Live, outside, cue_sender));
        confine(&mut agent, &test, &player)?;
        // The first files are there before the agent looks for its skills.
        put_host_files(&copies, &test.turns[0]).await?;
        let agent_name = agent.name.clone();
        let node = PreparedNode::open(options, vec![agent]).await?.start_for_terminal("").await?;
        let mut owner = RecordedOwner {
            engine: node.engine(),
            thread_id: ThreadId::random(),
            player,
            copies: &copies,
            cues,
            approved_tools: &test.approve,
            times_asked: Default::default(),
            rejected: Default::default(),
        };
        let playing = async {
            let thread = NewThread { id: Some(owner.thread_id.clone()), agent: Some(agent_name), metadata: None };
            owner
                .engine
                .execute(CreateThread { owner: Owner::keyless(), thread })
                .await
                .map_err(|error| error.detail)?;
            let played = play(&mut owner, &test, &copies).await?;
            judge(&mut owner, written, played, original).await
        };
        let outcome = cancel.run_until_cancelled(playing).await;
        node.engine().drain(Duration::ZERO).await;
        outcome.unwrap_or_else(|| Err("the test was stopped".into()))
    }
}

async fn put_host_files(copies: &HostCopies, turn: &RecordedTurn) -> Result<(), String> {
    copies.put(&turn.host_files).await.map_err(|error| error.detail)
}

/// What the turns of a test have led to.
#[derive(Default)]
struct PlayedTurns {
    output: String,
    /// The turns of a live run that did not complete.
    failures: Vec<TestFailure>,
}

async fn play(owner: &mut RecordedOwner<'_>, test: &Recording, copies: &HostCopies) -> Result<PlayedTurns, String> {
    let mut played = PlayedTurns::default();
    for (index, turn) in test.turns.iter().enumerate() {
        let place = format!("turn {}", index + 1);
        if index > 0 {
            put_host_files(copies, turn).await?;
        }
        // A retry has nothing to do once a live model has completed the turn before it.
        if owner.player.is_live && turn.input.is_null() && !played.output.is_empty() {
            continue;
        }
        let execution = owner.run_turn(turn).await.map_err(|error| format!("{place}: {error}"))?;
        let error = execution.error.map(|error| error.message).unwrap_or_default();
        if index == 0 && execution.status == ExecutionStatus::Failed && record(owner).await?.turns.is_empty() {
            return Err(format!("the agent cannot start, and a test has no network: {error}"));
        }
        if owner.player.is_live
            && execution.status != ExecutionStatus::Completed
            && turn.status == TurnStatus::Completed
        {
            let detail = format!("it is {}: {error}", execution.status.as_str());
            played.failures.push(TestFailure { place, detail, can_be_accepted: false });
            break;
        }
        played.output = execution.output.unwrap_or_default();
    }
    Ok(played)
}

async fn record(owner: &RecordedOwner<'_>) -> Result<Recording, String> {
    let recording = owner.engine.recordings().record(&Owner::keyless(), &owner.thread_id).await;
    recording.map(|recording| recording.test).map_err(|error| error.detail)
}

/// `agent` is the agent as its file has it, with all the variables that it names.
async fn judge(
    owner: &mut RecordedOwner<'_>,
    test: Recording,
    played: PlayedTurns,
    agent: Arc<AgentDefinition>,
) -> Result<TestOutcome, String> {
    let mut replay = record(owner).await?;
    let redact = |text: &mut Recording| {
        let mut redactor = Redactor::default();
        redactor.add_environment(std::slice::from_ref(&agent));
        redactor.redact(text);
    };
    redact(&mut replay);
    let mut outcome = TestOutcome { failures: played.failures, ..TestOutcome::default() };
    let has_ended_early = !outcome.failures.is_empty();
    if !owner.player.is_live {
        let (differences, updated) = compare(&test, &replay, &Masks::of(&test)?);
        outcome.updated = Some(updated);
        outcome.failures.extend(differences.into_iter().map(|difference| TestFailure {
            place: difference.place,
            detail: difference.detail,
            can_be_accepted: difference.can_be_accepted,
        }));
    } else {
        let rejected = owner
            .rejected
            .iter()
            .map(|name| format!("A call of {name} was rejected, because `approve` does not list that tool."));
        outcome.notes.extend(rejected);
        let unanswered = std::mem::take(&mut owner.player.state.lock().unanswered);
        outcome.notes.extend(
            unanswered.iter().map(|name| format!("A call of {name} failed, because the record has no answer for it.")),
        );
    }
    if has_ended_early || is_default(&test.expect) {
        return Ok(outcome);
    }

    // The files are checked in the agent's own sandbox, by one more turn that asks no model.
    let check = ExpectationCheck { expect: test.expect, output: played.output, calls: replay.named_calls() };
    owner.player.state.lock().final_check = Some(check);
    let last_turn = RecordedTurn { input: "Check the expectations.".into(), ..RecordedTurn::default() };
    let execution = owner.run_turn(&last_turn).await.map_err(|error| format!("expect: {error}"))?;
    let failures = owner.player.state.lock().final_failures.take();
    let why =
        || format!("`expect` could not be checked: {}", execution.error.map(|error| error.message).unwrap_or_default());
    // A failure quotes files and output, and a report is kept by CI.
    let as_turn = |detail| RecordedTurn { error: Some(detail), ..RecordedTurn::default() };
    let mut details =
        Recording { turns: failures.ok_or_else(why)?.into_iter().map(as_turn).collect(), ..Recording::default() };
    redact(&mut details);
    for text in details.turns.into_iter().flat_map(|turn| turn.error) {
        let (place, detail) = text.split_once(": ").unwrap_or(("expect", &text));
        outcome.failures.push(TestFailure { place: place.into(), detail: detail.into(), can_be_accepted: false });
    }
    Ok(outcome)
}
