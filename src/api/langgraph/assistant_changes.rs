//! Makes and changes assistants, which are stored agents.
//!
//! An assistant's graph is the agent's template. The `model` and `system_prompt` of its `config.configurable` or `context`
//! become those keys of the agent, and the rest is context for each of its runs.

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::assistant_id::{Assistant, AssistantLabels, resolve_assistant};
use super::run_settings::{AGENT_SETTINGS, RunSettings};
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, StoreEtag};
use crate::engine::Engine;
use crate::engine::commands::{PutAgent, StorePrecondition};

/// An update starts again if another change has come between its reading and its writing.
const MAX_UPDATE_TRIES: usize = 10;

/// The fields of a new assistant, or those of an assistant that change.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AssistantFields {
    graph_id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    config: Option<Metadata>,
    context: Option<Metadata>,
    metadata: Option<Metadata>,
    assistant_id: Option<Uuid>,
    if_exists: Option<IfExists>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum IfExists {
    Raise,
    DoNothing,
}

/// The agent's name is the assistant's id, because an assistant's own name is free text and need not be unique.
pub async fn create_assistant(
    engine: &Engine,
    owner: &Owner,
    fields: AssistantFields,
) -> Result<Assistant, RequestError> {
    owner.require_service_or_admin("make an assistant")?;
    if fields.graph_id.is_none() {
        return Err(RequestError::invalid("graph_id is needed"));
    }
    let name = fields.assistant_id.unwrap_or_else(Uuid::new_v4).to_string();
    let if_exists = fields.if_exists;
    let labels = AssistantLabels { name: Some("Untitled".into()), ..AssistantLabels::default() };
    let existing = match resolve_assistant(engine, owner, &name).await {
        Err(error) if error.code == ErrorCode::UnknownAgent => {
            let draft = AssistantDraft { name: name.clone(), keys: Metadata::new(), labels };
            match draft.put(engine, owner, fields, StorePrecondition::Absent).await {
                Err(error) if error.code == ErrorCode::PreconditionFailed => {
                    resolve_assistant(engine, owner, &name).await?
                }
                created => return created,
            }
        }
        found => found?,
    };
    if if_exists == Some(IfExists::DoNothing) {
        return Ok(existing);
    }
    Err(RequestError::new(ErrorCode::AgentExists, format!("there is an assistant {name} already")))
}

/// Makes a version with the fields that are given. `metadata` is merged, and each other field is replaced.
pub async fn update_assistant(
    engine: &Engine,
    owner: &Owner,
    assistant: &str,
    fields: AssistantFields,
) -> Result<Assistant, RequestError> {
    owner.require_service_or_admin("change an assistant")?;
    for _ in 0..MAX_UPDATE_TRIES {
        let current = resolve_assistant(engine, owner, assistant).await?;
        let Assistant::Stored(stored) = &current else {
            let detail =
                format!("`{}` is a graph's default assistant; change its agent.yaml, or create one", current.agent());
            return Err(RequestError::new(ErrorCode::AgentExists, detail));
        };
        let keys = engine.stored_agents().definition(owner, &stored.name, stored.version).await?;
        let draft = AssistantDraft { name: stored.name.clone(), keys, labels: current.labels() };
        let is_unchanged = StorePrecondition::OneOf(vec![StoreEtag(stored.version.to_string())]);
        match draft.put(engine, owner, fields.clone(), is_unchanged).await {
            Err(error) if error.code == ErrorCode::PreconditionFailed => {}
            updated => return updated,
        }
    }
    Err(RequestError::new(ErrorCode::Unavailable, format!("assistant {assistant} keeps changing; try again")))
}

/// An assistant before a request's fields are applied to it.
struct AssistantDraft {
    name: String,
    keys: Metadata,
    labels: AssistantLabels,
}

impl AssistantDraft {
    async fn put(
        self,
        engine: &Engine,
        owner: &Owner,
        fields: AssistantFields,
        precondition: StorePrecondition,
    ) -> Result<Assistant, RequestError> {
        let Self { name, mut keys, labels: old } = self;
        keys.extend(fields.graph_id.map(|graph| ("use".to_owned(), graph.into())));
        keys.extend(fields.description.map(|description| ("description".to_owned(), description.into())));
        let graph = keys.get("use").and_then(Value::as_str).unwrap_or_default().to_owned();
        if !engine.agents().configured_names_for(owner).contains(&graph) {
            let graphs = engine.agents().configured_names_for(owner).join(", ");
            return Err(RequestError::not_found(format!("there is no graph `{graph:.100}`; this server has {graphs}")));
        }
        let labels = AssistantLabels {
            name: fields.name.or_else(|| old.name.clone()),
            config: fields.config.unwrap_or_else(|| old.config.clone()),
            context: fields.context.unwrap_or_else(|| old.context.clone()),
            metadata: old.metadata.clone().into_iter().chain(fields.metadata.unwrap_or_default()).collect(),
        };

        let rules = engine.agents().run_rules(owner, &graph).await?;
        let mut old_settings = RunSettings::of_assistant(&old)?;
        let mut settings = RunSettings::of_assistant(&labels)?;
        for key in AGENT_SETTINGS.into_iter().filter(|key| !rules.declares(key)) {
            // A key that the settings have not changed stays as it is, since it may have been put through another API.
            let value = settings.take(key);
            if value != old_settings.take(key) {
                keys.insert(key.into(), value.map_or(Value::Null, |value| as_agent_key(key, value)));
            }
        }
        settings.refuse_model_settings(&rules)?;

        let labels = json!(labels).as_object().cloned();
        let saved = engine.execute(PutAgent { owner: owner.clone(), name, keys, labels, precondition }).await?;
        Ok(Assistant::Stored(saved.stored))
    }
}

/// LangGraph's templates write a model as `provider/name`.
fn as_agent_key(key: &str, value: Value) -> Value {
    match value {
        Value::String(model) if key == "model" && !model.contains(':') => model.replacen('/', ":", 1).into(),
        value => value,
    }
}
