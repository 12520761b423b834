//! Takes from an agent all that one call does not need, so that the call needs no other key and starts no other server.

use crate::agent::{AgentDefinition, MountBacking, REMOTE_TOOLS, ReviewMode, WEB_SEARCH};
use crate::core::protocol::ToolArgs;
use crate::sandbox::AgentPath;

/// Refuses a call that makes sense only within an execution.
pub fn check_runs_alone(agent: &AgentDefinition, name: &str, args: &ToolArgs) -> Result<(), String> {
    let declared = agent.tools.iter().chain(&agent.catalog).find(|tool| tool.spec.name == name);
    let reason = match name {
        _ if !agent.runs_tools => "this agent's `features.run_tools` is false",
        _ if declared.is_some_and(|tool| tool.command.is_empty()) => "your application's worker runs it",
        _ if declared.is_some() => return Ok(()),
        "task" => "a subagent needs a model; use `holdfast run`",
        "ask_human" => "a person gives its result",
        "write_todos" | "load_tools" => "it changes only the state of a thread",
        "download_files" => "its links lead to a thread on a server",
        "process" => "a background process belongs to a thread",
        "execute" if args.get("background").is_some_and(|value| value == true) => {
            "a background process would end with this command; leave out `background`"
        }
        _ if REMOTE_TOOLS.contains(&name) => "a remote task belongs to a thread",
        _ => return Ok(()),
    };
    Err(format!("`{name}` cannot be called by itself, because {reason}"))
}

/// Trims the agent for a call of the tool `name`. Returns a note for each way in which its files differ from a thread's.
pub fn trim(agent: &mut AgentDefinition, name: &str) -> Vec<String> {
    agent.subagents.clear();
    agent.remotes.clear();
    agent.mcp_servers.retain(|server| name.strip_prefix(&server.name).is_some_and(|rest| rest.starts_with('_')));
    if name != WEB_SEARCH {
        agent.web.search = None;
    }
    let mut notes = Vec::new();
    if std::mem::replace(&mut agent.review, ReviewMode::Calls) == ReviewMode::Effects {
        notes.push(
            "`review: effects` does not apply to a single call, which counts as approved: it has the network, and writes \
             straight to host folders."
                .into(),
        );
    }
    if !std::mem::take(&mut agent.seed).is_empty() {
        notes.push(
            "The workspace is not copied, cloned or set up for a single call; --workspace names a folder.".into(),
        );
    }
    if agent.mounts.values().any(|mount| agent.stages(mount)) {
        notes.push("No folder is staged for a single call, so the call works in the folder itself.".into());
    }
    agent.review = ReviewMode::Calls;
    for (path, mount) in &mut agent.mounts {
        if matches!(mount.backing, MountBacking::Store(_)) {
            mount.backing = MountBacking::State;
            mount.writable &= path == AgentPath::workspace().as_str();
            notes.push(format!("{path} is empty, because a single call does not open the store."));
        }
    }
    notes
}
