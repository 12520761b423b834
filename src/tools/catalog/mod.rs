//! `search_tools` and `load_tools`, which give access to the catalog: the tools that a model is not sent until it asks.
//!
//! `load_tools` changes no state itself. It returns the new selection in its output.

mod ranking;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use self::ranking::CatalogMatch;
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, parse_arguments,
};
use super::registered_tool::{RegisteredTool, unmet_requirements_of_each};
use super::result_limit::shorten;
use super::schema::built_in_spec;
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

const MAX_SHOWN_MATCHES: usize = 10;
pub(super) const MAX_LOADED: usize = 32;
const MAX_QUERY_CHARS: usize = 1_000;
const MAX_DESCRIPTION_BYTES: usize = 300;

const SEARCH_TOOLS: &str = "search_tools";
pub(super) const LOAD_TOOLS: &str = "load_tools";
/// The names of the tools that an agent gets if it has a catalog.
pub(super) const TOOL_NAMES: [&str; 2] = [SEARCH_TOOLS, LOAD_TOOLS];

pub(super) fn build_search_tools(catalog: &[Arc<RegisteredTool>]) -> Arc<RegisteredTool> {
    RegisteredTool::built_in(CatalogSearchTool { catalog: catalog.to_vec() })
}

pub(super) fn build_load_tools(
    catalog: &[Arc<RegisteredTool>],
    attached: &[Arc<RegisteredTool>],
    free_slots: usize,
) -> Arc<RegisteredTool> {
    RegisteredTool::built_in(CatalogLoadTool { catalog: catalog.to_vec(), attached: attached.to_vec(), free_slots })
}

/// Returns a space and a sentence that suggests the most similar tool name, or nothing if no name is similar enough.
pub(super) fn suggest_name<'a>(name: &str, tools: impl Iterator<Item = &'a RegisteredTool>) -> String {
    let name = name.to_lowercase();
    let scored = tools.map(|tool| (strsim::jaro_winkler(&name, &tool.spec.name.to_lowercase()), &tool.spec.name));
    let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default()
}

struct CatalogSearchTool {
    catalog: Vec<Arc<RegisteredTool>>,
}

impl ToolHandler for CatalogSearchTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            SEARCH_TOOLS,
            "Find more tools in the catalog, by keywords. Load them with load_tools before you call them.",
            &["query"],
            json!({"query": {"type": "string", "maxLength": MAX_QUERY_CHARS}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn run(&self, args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let query = args["query"].as_str().unwrap_or_default();
            let matches = ranking::matching_tools(&self.catalog, query);
            if matches.is_empty() {
                return Ok(ToolCallOutput::text(
                    "No tool matches. Try other words, or an empty query to see the catalog.",
                ));
            }
            let unmet = unmet_requirements_of_each(&matches).await;
            let more = matches.len().saturating_sub(MAX_SHOWN_MATCHES);
            let found = matches.into_iter().zip(unmet).map(|(tool, unmet)| CatalogMatch { tool, unmet }).collect();
            let mut lines: Vec<_> =
                ranking::select_best(found, query, MAX_SHOWN_MATCHES).iter().map(describe_match).collect();
            if more > 0 {
                lines.push(format!("[{more} more. Narrow the query to see them.]"));
            }
            Ok(ToolCallOutput::text(lines.join("\n")))
        })
    }
}

fn describe_match(CatalogMatch { tool, unmet }: &CatalogMatch) -> String {
    let description = tool.spec.description.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut line = format!("{}: {}", tool.spec.name, shorten(&description, MAX_DESCRIPTION_BYTES));
    if !tool.attributes.tags.is_empty() {
        line += &format!(" [tags: {}]", tool.attributes.tags.join(", "));
    }
    if !unmet.is_empty() {
        line += &format!(" [{}]", tool.unavailable_message(unmet));
    }
    line
}

struct CatalogLoadTool {
    catalog: Vec<Arc<RegisteredTool>>,
    /// A call may name an attached tool, which has no effect.
    attached: Vec<Arc<RegisteredTool>>,
    /// How many more tools the model takes in one request.
    free_slots: usize,
}

#[derive(Deserialize)]
struct LoadToolsArguments {
    names: BTreeSet<String>,
}

impl ToolHandler for CatalogLoadTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            LOAD_TOOLS,
            "Make catalog tools callable from your next reply until the end of the turn. The list replaces those \
             loaded before; [] unloads all.",
            &["names"],
            json!({"names": {"type": "array", "items": {"type": "string"}, "maxItems": MAX_LOADED}}),
        )
    }

    /// Each call replaces the selection, so two calls must not overlap.
    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::SandboxFiles
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::NoChange
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        let LoadToolsArguments { names } = parse_arguments(args.clone())?;
        let count = self.catalog.iter().filter(|tool| names.contains(&tool.spec.name)).count();
        if count <= self.free_slots {
            return Ok(());
        }
        let message = format!(
            "The model's limit on tools leaves room to load {} at a time, and this call names {count}. The loaded \
             tools are unchanged.",
            self.free_slots
        );
        Err(SandboxError::new(ToolErrorCode::LimitExceeded, message))
    }

    fn run(&self, args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let LoadToolsArguments { mut names } = parse_arguments(args)?;
            names.retain(|name| !self.attached.iter().any(|tool| tool.spec.name == *name));
            let catalog = || self.catalog.iter().map(Arc::as_ref);
            let chosen: Vec<&RegisteredTool> = catalog().filter(|tool| names.remove(&tool.spec.name)).collect();
            let unmet = unmet_requirements_of_each(&chosen).await;
            let unknown = names.iter().map(|name| shorten(name, 100));
            let mut problems: Vec<String> = unknown
                .map(|name| format!("The catalog has no tool named {name:?}.{}", suggest_name(&name, catalog())))
                .collect();
            let unavailable = chosen.iter().zip(unmet).filter(|(_, unmet)| !unmet.is_empty());
            problems.extend(unavailable.map(|(tool, unmet)| tool.unavailable_message(&unmet)));
            if !problems.is_empty() {
                let code = if names.is_empty() { ToolErrorCode::Unavailable } else { ToolErrorCode::UnknownTool };
                return Err(SandboxError::new(code, format!("{} The loaded tools are unchanged.", problems.join(" "))));
            }
            let loaded: Vec<String> = chosen.iter().map(|tool| tool.spec.name.clone()).collect();
            let text = if loaded.is_empty() {
                "No catalog tool is loaded.".into()
            } else {
                format!("Loaded: {}.", loaded.join(", "))
            };
            Ok(ToolCallOutput { loaded: Some(loaded), ..ToolCallOutput::text(text) })
        })
    }
}
