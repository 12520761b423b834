//! `search_tools` and `load_tools`: the tools that a model is not told of until it asks.
//!
//! The selection is in the result of `load_tools`, and nothing else changes.

mod ranking;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use self::ranking::Found;
use super::entry::{Entry, lacking_of};
use super::oversize::shorten;
use super::roster::Roster;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, parse};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

const MAX_FOUND: usize = 10;
pub(super) const MAX_LOADED: usize = 32;
const MAX_QUERY_LETTERS: usize = 1_000;
const DESCRIPTION_BYTES: usize = 300;

const SEARCH_TOOLS: &str = "search_tools";
pub(super) const LOAD_TOOLS: &str = "load_tools";
/// The tools that an agent has if it has a catalog.
pub(super) const TOOL_NAMES: [&str; 2] = [SEARCH_TOOLS, LOAD_TOOLS];

/// For a roster that does not have them yet.
pub(super) fn entries(roster: &Roster) -> [Arc<Entry>; 2] {
    let search_tools = Entry::built_in(SearchTools { catalog: roster.catalog.clone() });
    [search_tools, load_tools(roster, roster.free_slots().saturating_sub(TOOL_NAMES.len()))]
}

pub(super) fn load_tools(roster: &Roster, free_slots: usize) -> Arc<Entry> {
    Entry::built_in(LoadTools { catalog: roster.catalog.clone(), attached: roster.attached.clone(), free_slots })
}

/// A sentence that suggests the nearest name, after a space, or nothing.
pub(super) fn hint<'a>(name: &str, entries: impl Iterator<Item = &'a Entry>) -> String {
    let name = name.to_lowercase();
    let scored = entries.map(|entry| (strsim::jaro_winkler(&name, &entry.spec.name.to_lowercase()), &entry.spec.name));
    let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default()
}

struct SearchTools {
    catalog: Vec<Arc<Entry>>,
}

impl Tool for SearchTools {
    fn spec(&self) -> ToolSpec {
        spec(
            SEARCH_TOOLS,
            "Find more tools in the catalog, by keywords. Load them with load_tools before you call them.",
            &["query"],
            json!({"query": {"type": "string", "maxLength": MAX_QUERY_LETTERS}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn run(&self, args: Value, _context: Context) -> Running<'_> {
        Box::pin(async move {
            let query = args["query"].as_str().unwrap_or_default();
            let matches = ranking::matches(&self.catalog, query);
            if matches.is_empty() {
                return Ok(Output::text("No tool matches. Try other words, or an empty query to see the catalog."));
            }
            let lacking = lacking_of(&matches).await;
            let more = matches.len().saturating_sub(MAX_FOUND);
            let found = matches.into_iter().zip(lacking).map(|(entry, lacking)| Found { entry, lacking }).collect();
            let mut lines: Vec<_> = ranking::best(found, query, MAX_FOUND).iter().map(line).collect();
            lines.extend((more > 0).then(|| format!("[{more} more. Narrow the query to see them.]")));
            Ok(Output::text(lines.join("\n")))
        })
    }
}

fn line(Found { entry, lacking }: &Found) -> String {
    let description = entry.spec.description.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut line = format!("{}: {}", entry.spec.name, shorten(&description, DESCRIPTION_BYTES));
    if !entry.traits.tags.is_empty() {
        line += &format!(" [tags: {}]", entry.traits.tags.join(", "));
    }
    if !lacking.is_empty() {
        line += &format!(" [{}]", entry.unavailable(lacking));
    }
    line
}

struct LoadTools {
    catalog: Vec<Arc<Entry>>,
    /// Naming one of these does no harm.
    attached: Vec<Arc<Entry>>,
    /// How many more tools the model takes in one request.
    free_slots: usize,
}

#[derive(Deserialize)]
struct Selection {
    names: BTreeSet<String>,
}

impl Tool for LoadTools {
    fn spec(&self) -> ToolSpec {
        spec(
            LOAD_TOOLS,
            "Make catalog tools callable from your next reply until the end of the turn. The list replaces those \
             loaded before; [] unloads all.",
            &["names"],
            json!({"names": {"type": "array", "items": {"type": "string"}, "maxItems": MAX_LOADED}}),
        )
    }

    /// Each replaces the selection, so two must not overlap.
    fn reach(&self) -> Reach {
        Reach::Files
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        let Selection { names } = parse(args.clone())?;
        let count = self.catalog.iter().filter(|entry| names.contains(&entry.spec.name)).count();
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

    fn run(&self, args: Value, _context: Context) -> Running<'_> {
        Box::pin(async move {
            let Selection { mut names } = parse(args)?;
            names.retain(|name| !self.attached.iter().any(|entry| entry.spec.name == *name));
            let catalog = || self.catalog.iter().map(Arc::as_ref);
            let chosen: Vec<&Entry> = catalog().filter(|entry| names.remove(&entry.spec.name)).collect();
            let lacking = lacking_of(&chosen).await;
            let unknown = names.iter().map(|name| shorten(name, 100));
            let mut faults: Vec<String> = unknown
                .map(|name| format!("The catalog has no tool named {name:?}.{}", hint(&name, catalog())))
                .collect();
            let unavailable = chosen.iter().zip(lacking).filter(|(_, lacking)| !lacking.is_empty());
            faults.extend(unavailable.map(|(entry, lacking)| entry.unavailable(&lacking)));
            if !faults.is_empty() {
                let code = if names.is_empty() { ToolErrorCode::Unavailable } else { ToolErrorCode::UnknownTool };
                return Err(SandboxError::new(code, format!("{} The loaded tools are unchanged.", faults.join(" "))));
            }
            let loaded: Vec<String> = chosen.iter().map(|entry| entry.spec.name.clone()).collect();
            let text = if loaded.is_empty() {
                "No catalog tool is loaded.".into()
            } else {
                format!("Loaded: {}.", loaded.join(", "))
            };
            Ok(Output { loaded: Some(loaded), ..Output::text(text) })
        })
    }
}
