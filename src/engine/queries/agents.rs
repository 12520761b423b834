//! Describes the agents that this node serves, with their tools and skills.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use crate::agent::Isolation;
use crate::core::protocol::{
    ClientDeclaration, DecisionKind, ErrorCode, Metadata, Page, PageRequest, RequestError, ToolSpec,
};
use crate::engine::{AgentDirectory, ServedAgent};
use crate::skills::{Skill, SkillWarning};
use crate::task::run_blocking;
use crate::tools::ToolSummary;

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
    pub warnings: Vec<SkillWarning>,
}

impl AgentInfo {
    pub(crate) fn of(agent: &ServedAgent) -> Self {
        let notes = match &agent.shell {
            Ok(_) if agent.executor.is_some() => {
                vec!["commands go to a custom executor, and Holdfast does not confine them".into()]
            }
            Ok(shell) => {
                shell.iter().flat_map(|shell| [shell.notes(), agent.file_view.notes(shell)].concat()).collect()
            }
            Err(unavailable) => vec![format!("the shell is off: {unavailable}")],
        };
        let isolation = agent.shell().map(|shell| shell.isolation());
        let remotes = agent.definition.remotes.iter().map(|remote| &remote.name);
        Self {
            name: agent.definition.name.clone(),
            description: agent.definition.description.clone(),
            model: agent.model.label(Default::default()).into(),
            sandbox: SandboxInfo { shell: isolation.is_some() || agent.executor.is_some(), isolation, notes },
            subagents: agent.subagents().map(|subagent| &subagent.definition.name).chain(remotes).cloned().collect(),
        }
    }
}

/// Describes the agents that this node serves.
pub struct AgentQueries {
    pub(super) agents: Arc<AgentDirectory>,
}

impl AgentQueries {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.agents.names()
    }

    pub fn list(&self, paging: &PageRequest) -> Result<Page<AgentInfo>, RequestError> {
        paging.page_by_name(self.agents.all().map(|agent| AgentInfo::of(agent)).collect(), |agent| &agent.name)
    }

    pub fn get(&self, name: &str) -> Result<AgentInfo, RequestError> {
        Ok(AgentInfo::of(self.agents.require(name)?))
    }

    /// Returns the JSON Schema of the agent's context. An agent without a schema takes any context.
    pub fn context_schema(&self, name: &str) -> Result<Option<serde_json::Value>, RequestError> {
        Ok(self.agents.require(name)?.definition.context_schema.as_ref().map(|schema| schema.to_json_schema()))
    }

    /// Returns the settings that the agent can take as context, and drops the other settings.
    pub fn context_among(&self, name: &str, mut settings: Metadata) -> Result<Metadata, RequestError> {
        if let Some(schema) = &self.agents.require(name)?.definition.context_schema {
            settings.retain(|key, _| schema.has(key));
        }
        Ok(settings)
    }

    /// Lists the agent's tools by name, including the tools that are loaded on demand.
    pub async fn tools(&self, name: &str, paging: &PageRequest) -> Result<Page<ToolInfo>, RequestError> {
        let (executor, _) = self.agents.require(name)?.tool_provider.new_executor().await;
        let tools = executor.list().await.into_iter().map(
            |ToolSummary { spec, attached, tags, allowed_decisions: ask, unmet_requirements: lacking }| ToolInfo {
                spec,
                approval: ask.is_some(),
                allowed_decisions: ask.unwrap_or_default(),
                attached,
                tags,
                available: lacking.is_empty(),
                lacking,
            },
        );
        paging.page_by_name(tools.collect(), |tool| &tool.spec.name)
    }

    /// Refuses tools that a client wants to add to the agent, if they are malformed or their names are taken.
    pub async fn check_client_tools(&self, name: &str, client: Arc<ClientDeclaration>) -> Result<(), RequestError> {
        let agent = self.agents.require(name)?;
        if client.tools.is_empty() {
            return Ok(());
        }
        let (executor, _) = agent.tool_provider.new_executor().await;
        run_blocking(move || executor.check_client_tools(&client.tools)).await.map_err(RequestError::invalid)
    }

    /// Returns the skills that a new turn would find. Without a limit or a cursor, one page holds all the skills.
    pub async fn skills(&self, name: &str, paging: &PageRequest) -> Result<SkillList, RequestError> {
        let agent = self.agents.require(name)?.clone();
        let catalog = run_blocking(move || agent.file_view.catalog()).await;
        let catalog =
            catalog.map_err(|setting| RequestError::new(ErrorCode::ConfigurationError, setting.to_string()))?;
        let Page { items, next } = match paging {
            PageRequest { limit: None, cursor: None } => Page { items: catalog.skills, next: None },
            _ => paging.page_by_name(catalog.skills, |skill| &skill.name)?,
        };
        Ok(SkillList { items, next, warnings: catalog.warnings })
    }
}
