//! Takes from an agent every way to reach beyond the sandbox, and every need for a key.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;

use super::player::Player;
use crate::agent::{
    AgentDefinition, AgentOverrides, HookAction, HookPoint, Isolation, ModelConfig, MountBacking, ProviderKind,
    REMOTE_TOOLS, SearchProvider, SkillSourceLocation, ToolDefinition, WEB_FETCH, WEB_SEARCH, WorkspaceSource,
};
use crate::core::protocol::{ToolErrorCode, ToolSpec, WRITE_CHANGES};
use crate::expectation::compile_pattern;
use crate::extension::Tool;
use crate::recording::{RecordedTool, Recording, WorkspaceOrigin};
use crate::sandbox::AgentPath;
use crate::skills;

/// Gives the agent the workspace and the flags that the thread ran with. `folder` is the value of `--workspace`.
pub(super) fn choose_workspace(
    agent: &mut AgentDefinition,
    test: &Recording,
    folder: Option<&Path>,
) -> Result<(), String> {
    let mut overrides = AgentOverrides { workspace: folder.map(Into::into), ..AgentOverrides::default() };
    overrides.canonicalize_folders()?;
    overrides.auto_approve = test.auto_approve.then_some(true);
    let workspace = agent.mounts.get(AgentPath::workspace().as_str());
    let has_host_workspace = workspace.is_some_and(|config| matches!(config.backing, MountBacking::Host(_)));
    let is_host = has_host_workspace || test.workspace == Some(WorkspaceOrigin::Host);
    if let Some(folder) = overrides.workspace.take_if(|_| !is_host) {
        agent.seed.source = Some(WorkspaceSource::Folder(folder));
        agent.seed.setup = None;
    }
    if is_host && !has_host_workspace && folder.is_none() {
        return Err("the thread worked in a host folder, and the agent has none; name it with --workspace DIR".into());
    }
    overrides.apply(agent);
    if matches!(agent.seed.source, Some(WorkspaceSource::Git(_))) {
        return Err(
            "a test has no network, so it cannot clone `workspace.git`; name a checkout with --workspace DIR".into()
        );
    }
    Ok(())
}

/// Returns the names of the tools that never run in a replay.
pub(super) fn outside_tools(agent: &AgentDefinition, test: &Recording) -> BTreeSet<String> {
    let workers = agent.tools.iter().chain(&agent.catalog).filter(|tool| tool.worker);
    let mut names = BTreeSet::from_iter(workers.map(|tool| tool.spec.name.clone()));
    names.extend((!agent.web.fetch.is_empty()).then(|| WEB_FETCH.to_owned()));
    names.extend(agent.web.search.as_ref().map(|_| WEB_SEARCH.to_owned()));
    names.extend(REMOTE_TOOLS.into_iter().filter(|_| !agent.remotes.is_empty()).map(String::from));
    names.extend(mcp_stand_ins(agent, test).into_iter().map(|tool| tool.spec.name));
    names.extend(agent.subagents.iter().flat_map(|subagent| outside_tools(subagent, test)));
    names
}

/// Returns a tool for each recorded tool of a server that the agent still has.
fn mcp_stand_ins(agent: &AgentDefinition, test: &Recording) -> Vec<Tool> {
    let mut known = test.mcp_tools.clone();
    // A server that was not there to be asked leaves only the calls to go by.
    for call in test.calls().into_iter().filter(|call| call.error != Some(ToolErrorCode::UnknownTool)) {
        if known.iter().all(|tool| tool.name != call.name) {
            known.push(RecordedTool {
                name: call.name.clone(),
                read_only: call.asks.is_empty(),
                ..RecordedTool::default()
            });
        }
    }
    let stand_in = |tool: RecordedTool| {
        let is_declared = agent
            .tools
            .iter()
            .chain(&agent.catalog)
            .any(|declared| declared.spec.name == tool.name && !declared.is_bundled());
        let server = agent.mcp_servers.iter().filter(|_| !is_declared).find(|server| {
            let Some(own_name) = tool.name.strip_prefix(&format!("{}_", server.name)) else { return false };
            let is_this = |kept: &String| {
                own_name.starts_with(&kept.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_"))
            };
            server.tools.as_ref().is_none_or(|kept| kept.iter().any(is_this))
        })?;
        let parameters = tool.parameters.unwrap_or_else(|| json!({"type": "object"}));
        Some(Tool {
            spec: ToolSpec { name: tool.name, description: tool.description, parameters },
            function: Arc::new(|_, _| async { Err("a test does not reach MCP servers".into()) }.boxed()),
            tags: Vec::new(),
            needs_approval: !tool.read_only,
            read_only: false,
            idempotent: false,
            return_direct: false,
            on_demand: server.on_demand,
        })
    };
    known.into_iter().filter_map(stand_in).collect()
}

/// A host folder of skills is mounted under a digest of its path, which is another on each machine. Rewrites such paths
/// in the test's calls to those that the agent has here.
pub(super) fn relocate_skills(agent: &AgentDefinition, test: &mut Recording) {
    let recorded = compile_pattern(r"(/holdfast/skills/[a-z0-9-]+-)[0-9a-f]{8}(/[\w.-]+)?").expect("it is a constant");
    let dirs = skill_folders(agent);
    test.edit_texts(&mut |text| {
        let relocate = |found: &regex::bytes::Captures<'_>| {
            let part = |index| found.get(index).map(|it| String::from_utf8_lossy(it.as_bytes())).unwrap_or_default();
            let alike = Vec::from_iter(dirs.iter().filter(|dir| skills::mount_point(dir).starts_with(&*part(1))));
            let holder = alike.iter().find(|dir| dir.join(part(2).trim_start_matches('/')).exists()).or(alike.first());
            holder.map_or_else(|| part(0).into_owned(), |dir| skills::mount_point(dir) + &part(2))
        };
        *text = String::from_utf8_lossy(&recorded.replace_all(text.as_bytes(), relocate)).into_owned();
    });
}

fn skill_folders(agent: &AgentDefinition) -> Vec<&Path> {
    let own = agent.skills.iter().filter_map(|source| match &source.location {
        SkillSourceLocation::Host { dir, .. } => Some(dir.as_path()),
        SkillSourceLocation::AgentPath(_) | SkillSourceLocation::Uploaded(_) => None,
    });
    own.chain(agent.subagents.iter().flat_map(skill_folders)).collect()
}

/// Confines the agent and its subagents, and puts the player in the place of all that they lose.
pub(super) fn confine(agent: &mut AgentDefinition, test: &Recording, player: &Arc<Player>) -> Result<(), String> {
    if agent.sandbox.isolation == Isolation::None && agent.sandbox.shell {
        return Err(
            "sandbox.isolation: with `none`, a test's commands could reach the network and your files; use `auto`"
                .into(),
        );
    }
    let has_remote_guard = agent
        .hooks
        .iter()
        .any(|hook| hook.point == HookPoint::BeforeModel && !matches!(hook.action, HookAction::Command(_)));
    if player.is_live && has_remote_guard && !matches!(agent.model.provider, ProviderKind::Scripted(_)) {
        return Err(
            "hooks.before_model: a test reaches no URL or worker, and the model is not asked without this hook".into(),
        );
    }
    let stand_ins = mcp_stand_ins(agent, test);
    agent.catalog.retain(|tool| stand_ins.iter().all(|stand_in| stand_in.spec.name != tool.spec.name));
    agent.code.tools.extend(stand_ins);
    agent.mcp_servers.clear();
    agent.sandbox.network = Default::default();
    agent.sandbox.secrets.clear();
    for tool in agent.tools.iter_mut().chain(&mut agent.catalog).filter(|tool| tool.network.is_some()) {
        *tool = Arc::new(ToolDefinition { network: None, ..ToolDefinition::clone(tool) });
    }
    if let Some(search) = &mut agent.web.search {
        // This provider needs no key. It is never asked.
        search.provider = SearchProvider::Searxng;
        search.api_key_env = None;
    }
    for remote in &mut agent.remotes {
        remote.api_key_env = None;
        remote.headers.clear();
    }
    agent.access_groups = None;
    // A test has no users, so its recorded decision stands in for the reviewers.
    if let Some(reviewers) = agent.reviewers.get_mut(WRITE_CHANGES) {
        reviewers.groups.clear();
    }
    agent.code.replay = Some(player.clone());
    if !player.is_live {
        // The window and the vision of a model shape the results of tools.
        let ModelConfig { context_window, max_tokens, vision, .. } = agent.model;
        let keyless = ModelConfig::new(ProviderKind::Scripted(String::new()), "record");
        agent.model = ModelConfig { context_window, max_tokens, vision, ..keyless };
        agent.code.provider = Some(player.clone());
        agent.budget = Default::default();
    }
    agent.subagents.iter_mut().try_for_each(|subagent| confine(subagent, test, player))
}
