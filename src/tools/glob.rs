//! `glob`: finds files by name.

use serde::Deserialize;
use serde_json::{Value, json};

use super::scan::{Findings, Watch};
use super::schema::spec;
use super::search::Selection;
use super::tool::{Context, Reach, Running, Tool, blocking, one_line};
use crate::core::protocol::ToolSpec;
use crate::sandbox::EntryKind;

const MAX_RESULTS: usize = 1_000;

pub(super) struct Glob;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
    #[serde(default)]
    ignored: bool,
}

impl Tool for Glob {
    fn spec(&self) -> ToolSpec {
        spec(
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

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let selection = Selection::new(&context.sandbox, &args.path, &args.pattern, args.ignored)?;
            let mut findings = Findings::up_to(MAX_RESULTS);
            selection.search(&Watch::start(&context.cancel), &mut findings, |visit, findings| {
                if matches!(visit.kind, EntryKind::File | EntryKind::Link) {
                    findings.push(&one_line(visit.path));
                }
            })?;
            Ok(findings.report("No files match."))
        })
    }
}
