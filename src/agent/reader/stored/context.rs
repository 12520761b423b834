//! Reads a stored agent's `context_schema`, which adds to its template's.

use super::keys;
use crate::agent::context::{ContextSchema, USER_ID};
use crate::agent::definition::{AgentDefinition, MountBacking};
use crate::agent::reader::context;
use crate::agent::reader::field::{FieldResult, YamlField};

/// A value of the template's keeps its type and its default. It may become required, but never optional.
pub fn read(field: &YamlField, template: Option<&ContextSchema>) -> FieldResult<ContextSchema> {
    let entries = field.entries()?;
    for (_, property) in entries.iter().filter(|(_, property)| property.is_map()) {
        keys::table(property, keys::CONTEXT_PROPERTY)?;
    }
    let mut schema = context::schema(field)?;
    for (name, bound) in template.iter().flat_map(|template| &template.0) {
        let own = schema.0.entry(name.clone()).or_insert_with(|| bound.clone());
        let written = entries.iter().find(|(key, _)| key == name).map_or(field, |(_, written)| written);
        if own.value_type != bound.value_type {
            return Err(written.error(format!("its type is {} in the template, and cannot change", bound.value_type)));
        }
        if own.default.is_some() && own.default != bound.default {
            return Err(written.error("the template declares this value, so only the template can give it a default"));
        }
        own.required |= bound.required;
        own.default.clone_from(&bound.default);
    }
    Ok(schema)
}

/// A template with no schema takes any value for its store mounts. A schema that lacks such a value would refuse every start.
pub fn check_mounts(field: &YamlField, schema: &ContextSchema, template: &AgentDefinition) -> FieldResult<()> {
    for (path, mount) in &template.mounts {
        if let MountBacking::Store(namespace) = &mount.backing
            && let Some(name) = namespace.names().find(|name| *name != USER_ID && !schema.has(name))
        {
            return Err(field.error(format!("the template's mount {path} needs `{name}`; add `{name}: string`")));
        }
    }
    Ok(())
}
