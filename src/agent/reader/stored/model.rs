//! Reads a stored agent's `model`. It is a model of a provider that the template uses, and is reached as that one is.

use std::path::Path;

use super::keys;
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::model_names::provider_named;
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::reader::model;

const MAX_NAME_BYTES: usize = 256;

pub fn read(field: &YamlField, template: &AgentDefinition) -> FieldResult<ModelConfig> {
    let table = if field.is_map() { keys::table(field, keys::MODEL)? } else { YamlTable::empty(field) };
    if let Some(extra_body) = table.get("extra_body") {
        keys::table(extra_body, keys::EXTRA_BODY)?;
        if let Some((_, value)) = extra_body.entries()?.iter().find(|(_, value)| !value.node.to_json().is_number()) {
            return Err(value.expected("a number"));
        }
    }
    let provider = table.get("provider").unwrap_or(field).node.text().and_then(|text| text.split(':').next());
    if provider.is_some_and(|provider| matches!(provider_named(provider.trim()), Ok(None))) {
        return Err(field.error("a script is a file of the host; leave `model` out to have the template's"));
    }
    let asked = model::read(field, Path::new(""))?;
    check_name(&asked.name).map_err(|message| field.error(message))?;

    let offered = models_of(template);
    let of_provider = || offered.iter().copied().filter(|model| model.provider == asked.provider);
    let Some(base) = of_provider().find(|model| model.name == asked.name).or_else(|| of_provider().next()) else {
        return Err(field.error(format!(
            "the template `{}` has no address and key for the provider `{}`; its model is {}",
            template.name,
            asked.provider.as_str(),
            template.model.label()
        )));
    };
    let mut config = base.clone();
    if asked.name != base.name {
        // These settings describe the template's model, and not its provider.
        config = ModelConfig {
            name: asked.name,
            reasoning: None,
            context_window: None,
            max_tokens: None,
            vision: None,
            price: None,
            ..config
        };
    }
    config.reasoning = asked.reasoning.or(config.reasoning);
    config.context_window = table.get("context_window").and(asked.context_window).or(config.context_window);
    config.max_tokens = table.get("max_tokens").and(asked.max_tokens).or(config.max_tokens);
    config.vision = table.get("vision").and(asked.vision).or(config.vision);
    config.extra_body.extend(asked.extra_body);
    Ok(config.with_family_defaults())
}

/// Some providers have the model's name in the path of a request, so a name must not lead to another path.
fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/@+".contains(c));
    if !is_plain || name.len() > MAX_NAME_BYTES || name.contains("..") || name.contains("//") {
        return Err(format!(
            "a model's name is up to {MAX_NAME_BYTES} of A-Z, a-z, 0-9 and `._-:/@+`, with no `..` or `//`"
        ));
    }
    Ok(())
}

/// Returns the models of the agent and of its subagents, with their fallbacks. The agent's own model comes first.
fn models_of(agent: &AgentDefinition) -> Vec<&ModelConfig> {
    let chain = std::iter::successors(Some(&agent.model), |model| model.fallback.as_deref());
    // The first model of an agent whose provider is Rust code is not reached by its settings.
    let own = chain.skip(usize::from(agent.code.provider.is_some()));
    own.chain(agent.subagents.iter().flat_map(models_of)).collect()
}
