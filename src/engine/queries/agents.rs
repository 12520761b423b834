//! Describes the agents that this node serves, with their tools and skills.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::stored_agents::visible_stored_agents;
use crate::agent::{AgentDefinition, HookDefinition, Isolation, ReviewMode, check_agent_name};
use crate::core::protocol::{
    ClientDeclaration, DecisionKind, ErrorCode, Owner, Page, PageRequest, RequestError, ToolSpec,
};
use crate::db::{AgentVersionRow, Db};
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
    /// What a person is asked about.
    pub review: ReviewMode,
    /// The names that `task` takes.
    pub subagents: Vec<String>,
    /// Absent where it has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub hooks: Vec<HookInfo>,
    /// The current version. Null unless the agent was made over the API.
    pub version: Option<i64>,
    /// The template of an agent that was made over the API.
    #[serde(rename = "use")]
    pub template: Option<String>,
    /// Why such an agent cannot start, after a change of its template. The other fields then describe the template.
    pub error: Option<String>,
}

/// What a request for a run has to agree with.
pub struct AgentRunRules {
    /// `provider:name`.
    pub model: String,
    /// The JSON Schema of the agent's context. An agent without a schema takes any context.
    pub context_schema: Option<serde_json::Value>,
}

impl AgentRunRules {
    /// Whether the context schema has a value of this name.
    pub fn declares(&self, name: &str) -> bool {
        self.context_schema.as_ref().is_some_and(|schema| schema["properties"].get(name).is_some())
    }
}

/// A hook, without its command or its address.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Hook)]
pub struct HookInfo {
    /// Such as `before_tool`.
    pub point: String,
    /// `command`, `url` or `worker`.
    pub kind: String,
    /// The tools whose calls it sees. Null where it names none.
    pub tools: Option<Vec<String>>,
}

impl HookInfo {
    fn of(hook: &HookDefinition) -> Self {
        Self { point: hook.point.as_str().into(), kind: hook.action.key().into(), tools: hook.tools.clone() }
    }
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
    /// Whether every call waits for a decision. Under `review: effects`, a call of any other tool asks if it reaches for the
    /// network or writes to a store mount.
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
            review: agent.definition.review,
            hooks: agent.definition.hooks.iter().map(HookInfo::of).collect(),
            version: None,
            template: None,
            error: None,
        }
    }

    /// Describes a stored agent without building it, so that a long list is cheap. `self` describes its template.
    fn derived(self, definition: &AgentDefinition, keeps_model: bool) -> Self {
        let mut subagents = Vec::from_iter(definition.subagents.iter().map(|subagent| subagent.name.clone()));
        subagents.sort();
        subagents.extend(definition.remotes.iter().map(|remote| remote.name.clone()));
        let no_shell = SandboxInfo { shell: false, isolation: None, notes: Vec::new() };
        Self {
            description: definition.description.clone(),
            model: if keeps_model { self.model.clone() } else { definition.model.label() },
            sandbox: if definition.sandbox.shell { self.sandbox.clone() } else { no_shell },
            subagents,
            hooks: definition.hooks.iter().map(HookInfo::of).collect(),
            ..self
        }
    }
}

/// Describes the agents that this node serves.
pub struct AgentQueries {
    pub(super) db: Arc<Db>,
    pub(super) agents: Arc<AgentDirectory>,
}

impl AgentQueries {
    /// Returns the names of all agents that were not made over the API, whomever they are for.
    pub fn configured_names(&self) -> Vec<String> {
        self.agents.configured_names()
    }

    /// Returns those of the configured agents' names that the user sees.
    pub fn configured_names_for(&self, owner: &Owner) -> Vec<String> {
        self.agents.for_user(owner).configured_names()
    }

    pub fn unknown_agent(&self, owner: &Owner, name: &str) -> RequestError {
        self.agents.for_user(owner).unknown_agent(name)
    }

    /// Lists the configured agents that the user sees, and the stored agents whose templates are among them.
    pub async fn list(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<AgentInfo>, RequestError> {
        let after =
            paging.cursor(|cursor| check_agent_name(cursor).ok().map(|()| cursor.to_owned()))?.unwrap_or_default();
        let configured = self.configured_names_for(owner);
        let stored = visible_stored_agents(&self.db, &self.agents, owner, &after, paging.limit()? as usize + 1).await?;
        let stored = stored.into_iter().map(|row| (row.name.clone(), Some(row)));
        let all = configured.iter().map(|name| (name.clone(), None)).chain(stored).collect();
        let Page { items: listed, next } = paging.page_by_name(all, |(name, _)| name)?;
        let mut items = Vec::new();
        for (name, row) in listed {
            items.push(match row {
                Some(row) => self.describe_stored(&row).await?,
                None => self.get(owner, &name).await?,
            });
        }
        Ok(Page { items, next })
    }

    pub async fn get(&self, owner: &Owner, name: &str) -> Result<AgentInfo, RequestError> {
        let agents = self.agents.for_user(owner);
        match agents.find_configured(name) {
            Some(lookup) => lookup.map(|agent| AgentInfo::of(&agent)),
            None => self.describe_stored(&agents.find_stored(name).await?).await,
        }
    }

    pub(in crate::engine) async fn describe_stored(&self, row: &AgentVersionRow) -> Result<AgentInfo, RequestError> {
        let template = self.agents.template_of(row)?;
        let info = AgentInfo {
            name: row.name.clone(),
            version: Some(row.version),
            template: Some(row.template.clone()),
            ..AgentInfo::of(&template.served)
        };
        Ok(match self.agents.derive(&template, row).await? {
            Ok(definition) => info.derived(&definition, definition.model == template.definition.model),
            Err(error) => AgentInfo { error: Some(error.detail), ..info },
        })
    }

    pub async fn run_rules(&self, owner: &Owner, name: &str) -> Result<AgentRunRules, RequestError> {
        let agent = self.agents.for_user(owner).find_even_if_deleted(name).await?;
        Ok(AgentRunRules {
            model: agent.model.label(Default::default()).into(),
            context_schema: agent.definition.context_schema.as_ref().map(|schema| schema.to_json_schema()),
        })
    }

    /// Lists the agent's tools by name, including the tools that are loaded on demand.
    pub async fn tools(&self, owner: &Owner, name: &str, paging: &PageRequest) -> Result<Page<ToolInfo>, RequestError> {
        let (executor, _) = self.agents.for_user(owner).find(name).await?.tool_provider.new_executor().await;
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
    pub async fn check_client_tools(
        &self,
        owner: &Owner,
        name: &str,
        client: Arc<ClientDeclaration>,
    ) -> Result<(), RequestError> {
        let agent = self.agents.for_user(owner).find_even_if_deleted(name).await?;
        if client.tools.is_empty() {
            return Ok(());
        }
        let (executor, _) = agent.tool_provider.new_executor().await;
        run_blocking(move || executor.check_client_tools(&client.tools)).await.map_err(RequestError::invalid)
    }

    /// Returns the skills that a new turn would find. Without a limit or a cursor, one page holds all the skills.
    pub async fn skills(&self, owner: &Owner, name: &str, paging: &PageRequest) -> Result<SkillList, RequestError> {
        let agent = self.agents.for_user(owner).find(name).await?;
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
