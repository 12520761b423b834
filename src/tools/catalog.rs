//! `search_tools` and `load_tools`: the tools that a model is not told of until it asks.
//!
//! The selection is in the result of `load_tools`, and nothing else changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::entry::{Entry, lacking_of};
use super::oversize::shorten;
use super::roster::Roster;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Running, Tool, parse};
use crate::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::SandboxError;

const MAX_FOUND: usize = 10;
const MAX_LOADED: usize = 32;
const MAX_QUERY_LETTERS: usize = 1_000;
const DESCRIPTION_BYTES: usize = 300;
/// A word of at least this length also matches one that it begins, as `file` does `files`.
const MIN_STEM_BYTES: usize = 4;

pub(super) fn entries(roster: &Roster) -> [Arc<Entry>; 2] {
    let catalog: Arc<[_]> = roster.catalog.as_slice().into();
    let load = LoadTools { catalog: Arc::clone(&catalog), attached: roster.attached.clone() };
    [Entry::built_in(SearchTools { catalog }), Entry::built_in(load)]
}

/// A sentence that suggests the nearest name, after a space, or nothing.
pub(super) fn hint<'a>(name: &str, entries: impl Iterator<Item = &'a Entry>) -> String {
    let name = name.to_lowercase();
    let scored = entries.map(|entry| (strsim::jaro_winkler(&name, &entry.spec.name.to_lowercase()), &entry.spec.name));
    let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default()
}

struct SearchTools {
    catalog: Arc<[Arc<Entry>]>,
}

impl Tool for SearchTools {
    fn spec(&self) -> ToolSpec {
        spec(
            "search_tools",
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
            let mut found = self.rank(args["query"].as_str().unwrap_or_default());
            if found.is_empty() {
                return Ok(Output::text("No tool matches. Try other words, or an empty query to see the catalog."));
            }
            let more = found.len().saturating_sub(MAX_FOUND);
            found.truncate(MAX_FOUND);
            let lacking = lacking_of(&found).await;
            let mut lines: Vec<_> = found.iter().zip(lacking).map(|(entry, lacking)| line(entry, &lacking)).collect();
            lines.extend((more > 0).then(|| format!("[{more} more. Narrow the query to see them.]")));
            Ok(Output::text(lines.join("\n")))
        })
    }
}

impl SearchTools {
    /// The best first, and equals by name. A query with no words matches all.
    fn rank(&self, query: &str) -> Vec<&Entry> {
        let wanted = words(query);
        let scored = self.catalog.iter().map(|entry| {
            let Entry { spec, traits, .. } = entry.as_ref();
            let fields = [(4, words(&spec.name)), (2, words(&traits.tags.join(" "))), (1, words(&spec.description))];
            let hits = |field: &BTreeSet<String>| wanted.iter().filter(|a| field.iter().any(|b| alike(a, b))).count();
            let score: usize = fields.iter().map(|(weight, field)| weight * hits(field)).sum();
            (spec.name.eq_ignore_ascii_case(query.trim()), score, entry.as_ref())
        });
        let mut scored: Vec<_> = scored.filter(|(_, score, _)| *score > 0 || wanted.is_empty()).collect();
        scored.sort_by_key(|&(named, score, entry)| (!named, Reverse(score), &entry.spec.name));
        spread(scored.into_iter().map(|(.., entry)| entry))
    }
}

/// Tools with the same tags are a family. So that a large one leaves room for others, only its best keep their places.
fn spread<'a>(ranked: impl Iterator<Item = &'a Entry>) -> Vec<&'a Entry> {
    const KEEP_THEIR_PLACES: usize = 4;
    let mut counts = BTreeMap::<&[String], usize>::new();
    let (mut first, rest): (Vec<_>, Vec<_>) = ranked.partition(|&entry| {
        let count = counts.entry(&entry.traits.tags).or_default();
        *count += 1;
        entry.traits.tags.is_empty() || *count <= KEEP_THEIR_PLACES
    });
    first.extend(rest);
    first
}

/// In lower case. `countWords` gives `count`, `words` and `countwords`.
fn words(text: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for word in text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let letters: Vec<char> = word.chars().collect();
        let parts = letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
        words.extend(parts.map(|part| String::from_iter(part).to_lowercase()).chain([word.to_lowercase()]));
    }
    words
}

fn alike(a: &str, b: &str) -> bool {
    a == b || a.len().min(b.len()) >= MIN_STEM_BYTES && (a.starts_with(b) || b.starts_with(a))
}

fn line(entry: &Entry, lacking: &[String]) -> String {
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
    catalog: Arc<[Arc<Entry>]>,
    /// Naming one of these does no harm.
    attached: Vec<Arc<Entry>>,
}

#[derive(Deserialize)]
struct Selection {
    names: BTreeSet<String>,
}

impl Tool for LoadTools {
    fn spec(&self) -> ToolSpec {
        spec(
            "load_tools",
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
