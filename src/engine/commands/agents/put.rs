//! Makes a stored agent, or its next version.

use std::sync::Arc;

use serde_json::Value;

use super::current_version::{check_precondition, lock_current_version, refuse_configured_name};
use super::uploads::{check_skills, take_skill_files};
use crate::agent::{AgentDefinition, BadSetting, check_agent_name};
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, check_metadata};
use crate::db::{AgentVersionRow, DbConnection, DbError, NewAgentVersion};
use crate::engine::MonthlyBudget;
use crate::engine::agents::{ConfiguredAgent, NewSkills, install_skills};
use crate::engine::commands::context::refuse;
use crate::engine::commands::{Command, CommandContext, StorePrecondition};
use crate::engine::queries::{AgentInfo, StoredAgentInfo};
use crate::task::run_blocking;

/// The limit of an agent's file. The files of skills do not count.
const MAX_DEFINITION_BYTES: usize = 1 << 20;

/// Stores an agent, after the same checks that an agent's file gets. The same definition again makes no new version.
pub struct PutAgent {
    pub owner: Owner,
    pub name: String,
    /// Keys of `agent.yaml`.
    pub keys: Metadata,
    /// What an API keeps with the version for its own clients. `None` keeps the labels of the current version.
    pub labels: Option<Metadata>,
    /// An agent's etag is the number of its current version.
    pub precondition: StorePrecondition,
}

/// A stored agent after it has been put.
pub struct SavedAgent {
    pub agent: AgentInfo,
    pub stored: StoredAgentInfo,
    /// Whether there was no such agent before.
    pub is_new: bool,
}

impl Command for PutAgent {
    type Output = SavedAgent;

    async fn execute(self, context: &CommandContext) -> Result<SavedAgent, RequestError> {
        let Self { owner, name, mut keys, labels, precondition } = self;
        owner.require_service_or_admin("make or change an agent")?;
        check_agent_name(&name).map_err(|cause| RequestError::invalid(format!("name: {cause}")))?;
        refuse_configured_name(context, &name)?;
        keys.retain(|_, value| !value.is_null());
        if keys.shift_remove("name").is_some_and(|given| given != name.as_str()) {
            return Err(RequestError::invalid(format!("name: differs from `{name}` in the path; remove it")));
        }
        labels.iter().try_for_each(|labels| check_metadata("the assistant", labels))?;
        let checked = CheckedAgent::of(context, &owner, &name, keys).await?;
        if owner.name().is_none() {
            checked.definition.check_runs_without_users().map_err(RequestError::invalid)?;
        }
        check_precondition_early(context, &precondition, &name).await?;
        checked.try_to_serve(context).await?;

        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        conn.reserve_agent_name(&name).await?;
        if !conn.lock_agent(&name).await? {
            let detail = format!("another agent has the id that follows from the name `{name}`; choose another name");
            return refuse(transaction, RequestError::new(ErrorCode::AgentExists, detail)).await;
        }
        let current = lock_current_version(&mut conn, &name).await?;
        if let Err(error) = check_precondition(&precondition, &name, current.as_ref()) {
            return refuse(transaction, error).await;
        }
        let labels = labels.or_else(|| Some(current.as_ref()?.labels.clone())).unwrap_or_default();
        if !checked.repeats(&mut conn, current.as_ref(), &labels).await? {
            for (digest, files) in &checked.new_skills {
                conn.add_skill_files(digest, &files.0).await?;
            }
            conn.add_agent_version(NewAgentVersion {
                name: &name,
                template: &checked.template.definition.name,
                description: checked.keys["description"].as_str(),
                labels: &labels,
                created_by: &owner,
                access_groups: checked.own_groups(),
                definition: &checked.json,
            })
            .await?;
        }
        let saved = conn.agent_version(&name, None).await?;
        let saved = saved.ok_or_else(|| RequestError::internal("an agent that was just stored has no row"))?;
        transaction.commit().await?;
        let agent = context.queries.agents.describe_stored(&saved).await?;
        Ok(SavedAgent { agent, stored: saved.into(), is_new: current.is_none() })
    }
}

/// Spares the disk the skills of a request that is going to be refused. The transaction checks again.
async fn check_precondition_early(
    context: &CommandContext,
    precondition: &StorePrecondition,
    name: &str,
) -> Result<(), RequestError> {
    if *precondition == StorePrecondition::None {
        return Ok(());
    }
    let current = context.agents.stored(name, None).await?.filter(|row| !row.is_deleted);
    check_precondition(precondition, name, current.as_ref())
}

/// An agent's keys in the form in which they are stored, with what they make of the template.
struct CheckedAgent {
    template: Arc<ConfiguredAgent>,
    keys: Value,
    json: String,
    definition: AgentDefinition,
    new_skills: NewSkills,
}

impl CheckedAgent {
    async fn of(context: &CommandContext, owner: &Owner, name: &str, mut keys: Metadata) -> Result<Self, RequestError> {
        let template = choose_template(context, owner, keys.get("use"))?;
        keys.insert("use".into(), template.definition.name.as_str().into());
        let name = name.to_owned();
        let uploads_folder = context.layout.uploaded_skills_folder();
        let checked = run_blocking(move || {
            let new_skills = take_skill_files(&mut keys)?;
            let keys = Value::Object(keys);
            let json = keys.to_string();
            if json.len() > MAX_DEFINITION_BYTES {
                let detail =
                    format!("an agent may take {MAX_DEFINITION_BYTES} bytes as JSON, besides the files of its skills");
                return Err(RequestError::new(ErrorCode::TooLarge, detail));
            }
            let definition = template.definition.derive(&name, &keys, &uploads_folder).map_err(invalid_setting)?;
            Ok(Self { template, keys, json, definition, new_skills })
        })
        .await?;
        let new_skills = check_skills(&context.db, &checked.definition, checked.new_skills).await?;
        Ok(Self { new_skills, ..checked })
    }

    /// Returns the groups that the keys list. Inherited groups are not stored, so that they follow the template.
    fn own_groups(&self) -> Option<&[String]> {
        self.keys.get("access").and(self.definition.access_groups.as_deref())
    }

    /// Builds the agent as a start would, so that no version is stored that cannot run.
    async fn try_to_serve(&self, context: &CommandContext) -> Result<(), RequestError> {
        install_skills(&context.db, &self.definition, &self.new_skills).await?.map_err(|error| {
            RequestError::new(ErrorCode::Unavailable, format!("cannot put the skills on the server's disk: {error}"))
        })?;
        let agent =
            context.agents.build(&self.template, self.definition.clone(), None).await.map_err(invalid_setting)?;
        if context.monthly_budget.is_some() {
            MonthlyBudget::check_prices(&agent).map_err(|why| RequestError::invalid(format!("model: {why}")))?;
        }
        Ok(())
    }

    /// Whether the current version says the same. The order of keys makes no difference.
    async fn repeats(
        &self,
        conn: &mut DbConnection<'_>,
        current: Option<&AgentVersionRow>,
        labels: &Metadata,
    ) -> Result<bool, DbError> {
        let Some(current) = current.filter(|current| current.labels == *labels) else { return Ok(false) };
        Ok(serde_json::from_str::<Value>(&conn.agent_definition(current).await?)? == self.keys)
    }
}

fn choose_template(
    context: &CommandContext,
    owner: &Owner,
    used: Option<&Value>,
) -> Result<Arc<ConfiguredAgent>, RequestError> {
    let agents = &context.agents;
    let template = match used {
        Some(used) => used.as_str().and_then(|name| agents.configured(name)),
        None => agents.only_configured(),
    };
    template.ok_or_else(|| {
        RequestError::invalid(format!(
            "use: expected an agent that the operator serves, and those are {}",
            agents.for_user(owner).quoted_names()
        ))
    })
}

fn invalid_setting(BadSetting { key, message }: BadSetting) -> RequestError {
    RequestError::invalid(if key.is_empty() { message } else { format!("{key:.500}: {message:.2000}") })
}
