//! `glob`: finds files by name.

use serde::Deserialize;
use serde_json::{Value, json};

use super::deadline::ReadDeadline;
use super::handler::{ToolCallContext, ToolEffectScope, ToolFuture, ToolHandler, listable_path, run_blocking};
use super::schema::built_in_spec;
use super::search::{FileSelection, SearchResults};
use crate::core::protocol::ToolSpec;
use crate::sandbox::DirEntryKind;

const MAX_RESULTS: usize = 1_000;

pub(super) struct GlobTool;

#[derive(Deserialize)]
struct GlobArguments {
    pattern: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    ignored: bool,
}

impl ToolHandler for GlobTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "glob",
            "Find files by a pattern such as src/**/*.{c,h}. A pattern without a slash matches names at any depth. \
             Commas part several, and ! excludes.",
            &["pattern"],
            json!({
                "pattern": {"type": "string"},
                "path": {"type": "string", "description": "Default: /workspace"},
                "ignored": {"type": "boolean", "description": "Also search node_modules and what .gitignore names"},
            }),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: GlobArguments| {
            let selection = FileSelection::new(&context.sandbox, &args.path, &args.pattern, args.ignored)?;
            let mut results = SearchResults::with_limit(MAX_RESULTS);
            selection.search(&ReadDeadline::start(&context.cancel), &mut results, |visit, results| {
                if matches!(visit.kind, DirEntryKind::File | DirEntryKind::Link) {
                    results.push(&listable_path(visit.path));
                }
            })?;
            Ok(results.report("No files match."))
        })
    }
}
