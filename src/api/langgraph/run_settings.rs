//! The `config` and `context` of a run or of an assistant, and what becomes of them.

use std::num::NonZeroU64;

use serde::Deserialize;
use serde_json::Value;

use super::assistant_id::AssistantLabels;
use super::errors::refuse_if_set;
use super::parse::parse_field;
use crate::core::protocol::{Metadata, RequestError};
use crate::engine::queries::AgentRunRules;

/// The settings of an assistant that become the keys of its agent.
pub const AGENT_SETTINGS: [&str; 2] = ["model", "system_prompt"];
/// The keys of `configurable` that say where a run goes, and are not part of its context.
const ROUTING_KEYS: [&str; 6] = ["thread_id", "checkpoint_id", "checkpoint_ns", "run_id", "assistant_id", "graph_id"];
/// The keys by which graphs usually let a run choose its model or its prompt, in lower case and with no `_`.
const MODEL_KEYS: [&str; 11] = [
    "model",
    "modelname",
    "modelid",
    "modelprovider",
    "llm",
    "temperature",
    "topp",
    "maxtokens",
    "reasoningeffort",
    "systemprompt",
    "systemmessage",
];

#[derive(Default, Deserialize)]
#[serde(expecting = "struct Config")]
pub struct RunnableConfig {
    configurable: Option<Metadata>,
    recursion_limit: Option<NonZeroU64>,
}

impl RunnableConfig {
    pub fn checkpoint_id(&self) -> Option<String> {
        self.configurable.as_ref()?.get("checkpoint_id")?.as_str().map(str::to_owned)
    }
}

/// What a run, or the assistant for all its runs, says about how the agent is to run.
pub struct RunSettings {
    configurable: Metadata,
    context: Metadata,
    recursion_limit: Option<NonZeroU64>,
}

impl RunSettings {
    pub fn new(config: RunnableConfig, context: Metadata) -> Self {
        let mut configurable = config.configurable.unwrap_or_default();
        configurable.retain(|name, _| !ROUTING_KEYS.contains(&name.as_str()));
        Self { configurable, context, recursion_limit: config.recursion_limit }
    }

    pub fn of_assistant(labels: &AssistantLabels) -> Result<Self, RequestError> {
        Ok(Self::new(parse_field("config", labels.config.clone().into())?, labels.context.clone()))
    }

    /// Removes whatever would become context.
    pub fn keep_only_agent_settings(&mut self, rules: &AgentRunRules) {
        for settings in [&mut self.configurable, &mut self.context] {
            settings.retain(|key, _| AGENT_SETTINGS.contains(&key.as_str()) && !rules.declares(key));
        }
    }

    /// Removes a setting, wherever it is, and returns it.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        let configured = self.configurable.shift_remove(key);
        self.context.shift_remove(key).or(configured).filter(|value| !value.is_null())
    }

    /// Lays these settings over those of the run's assistant. Those that have become keys of the agent are left out, also
    /// where the run repeats them, as UIs do.
    pub fn over_assistant(mut self, mut assistant: Self, rules: &AgentRunRules) -> Self {
        for key in AGENT_SETTINGS.into_iter().filter(|key| !rules.declares(key)) {
            let Some(applied) = assistant.take(key) else { continue };
            for settings in [&mut self.configurable, &mut self.context] {
                settings.retain(|name, value| name != key || *value != applied);
            }
        }
        assistant.context.retain(|name, _| !self.configurable.contains_key(name));
        assistant.configurable.extend(self.configurable);
        assistant.context.extend(self.context);
        Self { recursion_limit: self.recursion_limit.or(assistant.recursion_limit), ..assistant }
    }

    /// Refuses a choice of model or prompt, which would have no effect. A setting may repeat the agent's own model, and a
    /// key that the agent's context schema declares is context.
    pub fn refuse_model_settings(&self, rules: &AgentRunRules) -> Result<(), RequestError> {
        let model = &rules.model;
        let (provider, name) = model.split_once(':').unwrap_or_default();
        for (field, settings) in [("config.configurable", &self.configurable), ("context", &self.context)] {
            for (key, value) in settings.iter().filter(|(key, _)| !rules.declares(key)) {
                let normalized_key = key.to_lowercase().replace('_', "");
                let repeats_model = value.as_str().is_some_and(|given| match normalized_key.as_str() {
                    "modelprovider" => given == provider,
                    _ => given == model || given == name || given.split_once('/') == Some((provider, name)),
                });
                if MODEL_KEYS.contains(&normalized_key.as_str()) && !repeats_model {
                    let instead = format!(
                        "this agent uses {model}; set the model and the prompt in its agent.yaml, or as an assistant's \
                         `model` and `system_prompt`"
                    );
                    refuse_if_set(&format!("{field}.{key:.64}"), value, &instead)?;
                }
            }
        }
        Ok(())
    }

    /// In a graph, a reply is one step and the reply's tool calls are another step.
    pub fn max_replies(&self) -> Option<u64> {
        self.recursion_limit.map(|steps| steps.get().div_ceil(2))
    }

    /// Returns the run's context, which also has those of the `configurable` values that the agent can take.
    pub fn into_context(self, rules: &AgentRunRules) -> Metadata {
        let mut context = self.configurable;
        context.retain(|key, _| rules.context_schema.is_none() || rules.declares(key));
        context.extend(self.context);
        context
    }
}
