//! Records a thread for its owner. No secret that this node knows of is in the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use utoipa::ToSchema;

use super::changes::ChangeReader;
use super::steps::TurnWriter;
use super::turns::ThreadOutline;
use crate::agent::{SecretNeed, SecretPurpose};
use crate::core::journal::{
    ChunkId, JournalFact, JournalFactKind, JournalRange, MountLocation, StagingFact, ToolCallAccess,
};
use crate::core::protocol::{JournalPosition, Owner, RequestError, ThreadId};
use crate::db::ThreadKey;
use crate::engine::ServedAgent;
use crate::engine::journal_reader::{JournalReader, read_lineage};
use crate::engine::queries::FileQueries;
use crate::files::FileStore;
use crate::recording::{RecordedTool, Recording, Redactor, WorkspaceOrigin};
use crate::secrets::SecretStore;
use crate::task::run_blocking;

/// How long an agent's MCP servers have to list their tools.
const MCP_LISTING_TIMEOUT: Duration = Duration::from_secs(20);

/// A thread as a test.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ThreadRecording {
    /// What `holdfast test` reads, with every file's content in place.
    #[schema(value_type = Object)]
    pub test: Recording,
    /// What was removed as a secret. No item holds a value.
    pub removed: Vec<String>,
    /// What the test lacks, in sentences for the user.
    pub notes: Vec<String>,
}

pub struct RecordingQueries<'a> {
    pub(in crate::engine) files: &'a FileQueries,
    pub(in crate::engine) secrets: &'a SecretStore,
}

impl RecordingQueries<'_> {
    /// Records the turns that lead to the thread's present. What a rewind has left behind is no part of them.
    pub async fn record(&self, owner: &Owner, id: &ThreadId) -> Result<ThreadRecording, RequestError> {
        let FileQueries { threads, files } = self.files;
        let row = threads.row(owner, id).await?;
        let lineage = read_lineage(&mut threads.db.read().await?.conn(), row.key, row.head).await?;
        let kinds = JournalFactKind::VARIANTS.iter().copied();
        let mut reader = JournalReader::new(row.key, kinds, lineage.after(JournalPosition::default()));
        let mut outline = ThreadOutline::default();
        while !reader.is_done() {
            let page = reader.next_page(&mut threads.db.read().await?.conn()).await?;
            page.into_iter().for_each(|entry| outline.apply(entry));
        }
        let folder_states = if outline.is_staged() { self.folder_states(row.key, row.head).await? } else { Vec::new() };

        let mut served = Vec::from_iter(files.agent_of(owner, &row).await?);
        let mut visited = 0;
        while let Some(agent) = served.get(visited).cloned() {
            served.extend(agent.subagents().cloned());
            visited += 1;
        }
        let mcp_tools = mcp_tools(&served, &outline).await;
        let agents = Vec::from_iter(served.iter().map(|agent| agent.definition.clone()));
        let mut redactor = self.redactor_of_user(owner).await?;
        let store = FileStore::new(&files.contents, row.key, None);
        run_blocking(move || {
            let host_folders = host_folders(&outline);
            let workspace = workspace_origin(&outline);
            let is_staged = outline.is_staged();
            let notes = notes(&outline, is_staged);
            let mut reader = ChangeReader::new(store, outline.topologies.iter());
            let positions = Vec::from_iter(outline.turns.iter().map(|turn| turn.started_at).chain([row.head]));
            reader.learn_secret_files(&positions, &mut redactor)?;
            let places = outline.topologies.iter().flat_map(|topology| topology.0.values());
            let direct =
                places.filter_map(|place| if let MountLocation::Host(host) = place { Some(host) } else { None });
            BTreeSet::from_iter(direct).into_iter().for_each(|host| redactor.add_host_folder(host.as_ref()));
            let writer = TurnWriter::new(&mut outline, reader, &agents);
            let turns = writer.turns(std::mem::take(&mut outline.turns), outline.first_base, &folder_states)?;
            let mut test = Recording {
                version: Recording::VERSION,
                agent: row.thread.agent,
                workspace,
                turns,
                mcp_tools,
                ..Recording::default()
            };
            // Under Landlock, commands see the host's paths.
            test.visit_steps(&mut |step| {
                for call in &mut step.calls {
                    host_folders.iter().rev().for_each(|(host, at)| call.result = call.result.replace(host, at));
                }
            });
            redactor.add_environment(&agents);
            let removed = redactor.redact(&mut test);
            Ok(ThreadRecording { test, removed, notes })
        })
        .await
    }

    /// Returns all that the staged folders have held or were offered. A rewind does not take a write back, so this reads
    /// every branch.
    async fn folder_states(&self, thread: ThreadKey, head: JournalPosition) -> Result<Vec<ChunkId>, RequestError> {
        let everything = JournalRange { after: JournalPosition::default(), until: head };
        let mut reader = JournalReader::new(thread, [JournalFactKind::Staging, JournalFactKind::Paused], [everything]);
        let mut roots = Vec::new();
        while !reader.is_done() {
            let page = reader.next_page(&mut self.files.threads.db.read().await?.conn()).await?;
            for recorded in page {
                match recorded.entry.fact {
                    JournalFact::Staging(StagingFact::TakenIn { base, .. } | StagingFact::Written { base, .. }) => {
                        roots.push(base);
                    }
                    JournalFact::Paused { pending, .. } => {
                        roots.extend(pending.iter().filter_map(|it| it.offer.as_ref()).map(|offer| offer.offered));
                    }
                    _ => {}
                }
            }
        }
        Ok(roots)
    }

    async fn redactor_of_user(&self, owner: &Owner) -> Result<Redactor, RequestError> {
        let names = self.secrets.user_secret_names(owner).await?;
        let purpose = SecretPurpose::Commands { has_server_value: true };
        let needs =
            Vec::from_iter(names.into_iter().map(|row| SecretNeed { name: row.name, setting: String::new(), purpose }));
        let secrets = self.secrets.read_for_needs(owner, &needs).await?;
        let mut redactor = Redactor::default();
        for name in secrets.names() {
            redactor.add_value(format!("your secret {name}"), secrets.expose(name).unwrap_or_default());
        }
        Ok(redactor)
    }
}

/// Returns the agent path of each host folder that has no checkpoints, by its host path.
fn host_folders(outline: &ThreadOutline) -> BTreeMap<String, String> {
    let places = outline.topologies.iter().flat_map(|topology| &topology.0);
    let hosts =
        places.filter_map(
            |(at, place)| if let MountLocation::Host(host) = place { Some((host.clone(), at.clone())) } else { None },
        );
    // A short path such as `/app` is also part of other paths.
    hosts.filter(|(host, at)| host.matches('/').count() > 1 && !at.starts_with("/holdfast/")).collect()
}

fn workspace_origin(outline: &ThreadOutline) -> Option<WorkspaceOrigin> {
    let is_host = host_folders(outline).values().any(|at| at == "/workspace") || outline.is_staged();
    if is_host { Some(WorkspaceOrigin::Host) } else { outline.is_seeded.then_some(WorkspaceOrigin::Seed) }
}

fn notes(outline: &ThreadOutline, is_staged: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if outline.turns.last().is_some_and(|turn| !turn.has_ended) {
        notes.push("The last turn has not ended, so the test cancels it at the point that it has reached.".into());
    }
    match workspace_origin(outline) {
        Some(WorkspaceOrigin::Host) if !is_staged => notes.push(
            "The workspace is a host folder, which has no checkpoints. A replay begins with a copy of that folder, so \
             take this thread's changes back there first. Only results are compared, and no files."
                .into(),
        ),
        Some(WorkspaceOrigin::Host) => notes.push(
            "The test has the first state of the files that the thread changed. A replay takes the rest from a copy of \
             the agent's folder."
                .into(),
        ),
        Some(WorkspaceOrigin::Seed) => {
            notes.push("The files from the workspace's source and `setup` are not in the test. A replay makes them again.".into());
        }
        None => {}
    }
    let places = outline.topologies.iter().flat_map(|topology| &topology.0);
    let elsewhere = BTreeMap::from_iter(
        places.filter(|(_, place)| matches!(place, MountLocation::Store(_) | MountLocation::Host(_))),
    );
    for at in elsewhere.into_keys() {
        if outline.uploaded_paths.iter().any(|path| path.starts_with(&format!("{at}/"))) {
            notes.push(format!("What was uploaded to {at} is not in the test, because that mount has no checkpoints."));
        }
    }
    notes
}

/// Returns the tools that the agents' servers list, and the names of any others that the thread has called.
async fn mcp_tools(agents: &[Arc<ServedAgent>], outline: &ThreadOutline) -> Vec<RecordedTool> {
    let mut tools = BTreeMap::new();
    for call in outline.calls.values().filter(|call| call.access == Some(ToolCallAccess::Outside)) {
        let name = &call.call.name;
        let is_declared = |agent: &Arc<ServedAgent>| agent.has_worker(name);
        if name.contains('_') && !name.starts_with("web_") && !agents.iter().any(is_declared) {
            let tool = RecordedTool { name: name.clone(), read_only: true, ..RecordedTool::default() };
            tools.entry(name.clone()).or_insert(tool).read_only &= call.call.asks.iter().all(|ask| ask.kind.is_some());
        }
    }
    for agent in agents {
        let Ok(listed) = tokio::time::timeout(MCP_LISTING_TIMEOUT, agent.tool_provider.mcp_servers().tools()).await
        else {
            break;
        };
        for tool in listed.tools {
            let recorded = RecordedTool {
                name: tool.spec.name.clone(),
                description: tool.spec.description.clone(),
                read_only: tool.read_only,
                parameters: Some(tool.spec.parameters.clone()),
            };
            tools.insert(recorded.name.clone(), recorded);
        }
    }
    tools.into_values().collect()
}
