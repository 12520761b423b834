//! What this server's agents are and have.

use std::sync::Arc;

use serde::Serialize;
use tracing::{info, warn};
use utoipa::ToSchema;

use super::{Options, Paging, Runtime};
use crate::agent::{Definition, Isolation};
use crate::core::protocol::{DecisionKind, Error, ErrorCode, Page, ToolSpec};
use crate::skills::{Catalog, Skill, Warning};
use crate::tools::Listed;
use crate::worker::{Agent, SetupError, View, blocking};

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Agent)]
pub struct AgentInfo {
    pub name: String,
    pub description: Option<String>,
    /// `provider:name`.
    pub model: String,
    pub sandbox: SandboxInfo,
    /// The names that `task` takes.
    pub subagents: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct SandboxInfo {
    pub shell: bool,
    /// What confines the shell. Null where there is no shell.
    pub isolation: Option<Isolation>,
    /// What the operator should know of it, such as why a stronger tier was passed over.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Tool)]
pub struct ToolInfo {
    #[serde(flatten)]
    pub spec: ToolSpec,
    /// Whether a call waits for a decision.
    pub approval: bool,
    pub allowed_decisions: Vec<DecisionKind>,
    /// False for one in the catalog, which is loaded on demand.
    pub attached: bool,
    pub tags: Vec<String>,
    pub available: bool,
    /// What it needs and does not have, each with its remedy.
    pub lacking: Vec<String>,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct SkillList {
    pub items: Vec<Skill>,
    pub next: Option<String>,
    pub warnings: Vec<Warning>,
}

fn describe(agent: &Agent) -> AgentInfo {
    let notes = match &agent.shell {
        Ok(_) if agent.executor.is_some() => {
            vec!["commands go to a custom executor, and Holdfast does not confine them".into()]
        }
        Ok(shell) => shell.iter().flat_map(|shell| [shell.notes(), agent.view.notes(shell)].concat()).collect(),
        Err(unavailable) => vec![format!("the shell is off: {unavailable}")],
    };
    let isolation = agent.shell().map(|shell| shell.isolation());
    let remotes = agent.definition.remotes.iter().map(|remote| &remote.name);
    AgentInfo {
        name: agent.definition.name.clone(),
        description: agent.definition.description.clone(),
        model: agent.model.label(Default::default()).into(),
        sandbox: SandboxInfo { shell: isolation.is_some() || agent.executor.is_some(), isolation, notes },
        subagents: agent.subagents().map(|child| &child.definition.name).chain(remotes).cloned().collect(),
    }
}

pub(super) fn log(agent: &Agent) {
    let AgentInfo { name, model, sandbox, .. } = describe(agent);
    let otherwise = if sandbox.shell { "custom executor" } else { "no shell" };
    info!(agent = name, model, isolation = sandbox.isolation.map_or(otherwise, Isolation::as_str), "serving");
    for note in sandbox.notes {
        warn!(agent = name, "{note}");
    }
    for Warning { path, message } in agent.view.catalog().map(|catalog| catalog.warnings).unwrap_or_default() {
        warn!(agent = name, skill = path, warning = message);
    }
}

/// Blocking. Each agent's skills by its name, with no need for a model or a database.
pub fn skill_catalogs(options: &Options, definitions: Vec<Definition>) -> Result<Vec<(String, Catalog)>, String> {
    let layout = options.layout()?;
    let catalog = |definition: Definition| {
        let name = definition.name.clone();
        let failed = SetupError::of(&definition);
        let catalog = View::new(Arc::new(definition), layout.clone()).and_then(|view| view.catalog());
        catalog.map(|catalog| (name, catalog)).map_err(|setting| failed(setting).to_string())
    };
    definitions.into_iter().map(catalog).collect()
}

impl Runtime {
    pub(super) fn served(&self, name: &str) -> Result<&Arc<Agent>, Error> {
        self.node.agents.get(name).ok_or_else(|| {
            let detail = format!("there is no agent `{name:.100}`; this server has {}", self.agent_names());
            Error::new(ErrorCode::UnknownAgent, detail)
        })
    }

    pub fn served_names(&self) -> impl Iterator<Item = &str> {
        self.node.agents.keys().map(String::as_str)
    }

    pub(super) fn agent_names(&self) -> String {
        self.node.agents.keys().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
    }

    pub fn agents(&self, paging: &Paging) -> Result<Page<AgentInfo>, Error> {
        paging.by_name(self.node.agents.values().map(|agent| describe(agent)).collect(), |agent| &agent.name)
    }

    pub fn agent(&self, name: &str) -> Result<AgentInfo, Error> {
        self.served(name).map(|agent| describe(agent))
    }

    /// As a JSON Schema. Without one, any context is taken.
    pub fn context_schema(&self, name: &str) -> Result<Option<serde_json::Value>, Error> {
        Ok(self.served(name)?.definition.context_schema.as_ref().map(|schema| schema.to_json_schema()))
    }

    pub async fn tools(&self, name: &str, paging: &Paging) -> Result<Page<ToolInfo>, Error> {
        let (kit, _) = self.served(name)?.toolbox.open().await;
        let tools = kit.list().await.into_iter().map(|Listed { spec, attached, tags, ask, lacking }| ToolInfo {
            spec,
            approval: ask.is_some(),
            allowed_decisions: ask.unwrap_or_default(),
            attached,
            tags,
            available: lacking.is_empty(),
            lacking,
        });
        paging.by_name(tools.collect(), |tool| &tool.spec.name)
    }

    /// Those that a new turn would find. With no limit given, all of them.
    pub async fn skills(&self, name: &str, paging: &Paging) -> Result<SkillList, Error> {
        let agent = self.served(name)?.clone();
        let catalog = blocking(move || agent.view.catalog()).await;
        let catalog = catalog.map_err(|setting| Error::new(ErrorCode::ConfigurationError, setting.to_string()))?;
        let Page { items, next } = match paging {
            Paging { limit: None, cursor: None } => Page { items: catalog.skills, next: None },
            _ => paging.by_name(catalog.skills, |skill| &skill.name)?,
        };
        Ok(SkillList { items, next, warnings: catalog.warnings })
    }
}
