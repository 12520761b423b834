//! `holdfast threads record`, which saves a thread as a test.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::agent::{self, AgentDefinition};
use crate::cli::client::ApiClient;
use crate::cli::thread_location::ThreadLocationFlags;
use crate::cli::{CliResult, agents};
use crate::core::protocol::ThreadId;
use crate::engine::queries::ThreadRecording;
use crate::recording::{Redactor, add_first_expectation, write_test_file};

/// Writes the test, and returns it with what the user must be told. `agent` is the value of `--agent`.
pub(super) async fn record(
    api: &ApiClient,
    id: &ThreadId,
    file: &Path,
    agent: Option<&Path>,
    location: &ThreadLocationFlags,
) -> CliResult<ThreadRecording> {
    let answer = api.get(&format!("/threads/{id}/recording")).await?;
    let mut recording: ThreadRecording = serde_json::from_value(answer)
        .map_err(|error| format!("cannot read the server's recording; is it a later Holdfast? {error}"))?;
    if recording.test.turns.is_empty() {
        return Err(format!("{id} has no turn to record"));
    }
    // The server has removed the secrets that it knows. This process may know others.
    let mut redactor = Redactor::default();
    redactor.add_environment(&local_agents(agent, location)?);
    recording.removed.extend(redactor.redact(&mut recording.test));
    recording.removed.sort();
    recording.removed.dedup();
    add_first_expectation(&mut recording.test);
    write_test_file(file, recording.test.clone())?;
    Ok(recording)
}

/// Returns the agents whose variables may be in the thread. They are only read, so they need no trust.
fn local_agents(named: Option<&Path>, location: &ThreadLocationFlags) -> CliResult<Vec<Arc<AgentDefinition>>> {
    let load = |path: &Path| agents::load(path, Some(&agents::scripted_model()), false).map(Arc::new);
    if let Some(path) = named {
        return Ok(vec![load(path)?]);
    }
    let mut paths = if location.server.is_none() { location.settings(None)?.agents } else { Vec::new() };
    paths.extend(agent::has_agent_file(Path::new(".")).then(|| PathBuf::from(".")));
    Ok(paths.iter().filter_map(|path| load(path).ok()).collect())
}
