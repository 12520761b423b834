//! `glob`: finds files by name. Its patterns also pick the files for `grep`.

use std::ops::ControlFlow;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::scan::{Findings, Watch};
use super::schema::spec;
use super::tool::{Context, Reach, Result, Running, Tool, blocking, one_line};
use crate::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{AgentPath, EntryKind, Sandbox, SandboxError, Visit};

const MAX_RESULTS: usize = 1_000;
const MAX_PATTERN_BYTES: usize = 1_000;

pub(super) struct Glob;

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
}

impl Tool for Glob {
    fn spec(&self) -> ToolSpec {
        spec(
            "glob",
            "Find files by a pattern such as src/**/*.{c,h}. A pattern without a slash matches names at any depth.",
            &["pattern"],
            json!({"pattern": {"type": "string"}, "path": {"type": "string", "description": "Default: /workspace"}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let selection = Selection::new(&context.sandbox, &args.path, &args.pattern)?;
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

/// The entries below a path that a pattern matches.
pub(super) struct Selection<'a> {
    sandbox: &'a Sandbox,
    base: AgentPath,
    /// `base`, and then the folders that the pattern names outright, so that nothing beside them is walked.
    pub start: AgentPath,
    depth: usize,
    matcher: GlobSet,
}

impl<'a> Selection<'a> {
    /// An empty pattern matches everything.
    pub fn new(sandbox: &'a Sandbox, path: &str, pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(SandboxError::invalid(format!("the glob pattern is longer than {MAX_PATTERN_BYTES} bytes")));
        }
        let base = sandbox.parse_path(path)?;
        let plain = pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
        let (folders, rest) = pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));
        let start = if folders.starts_with('/') { sandbox.parse_path(folders)? } else { base.join(folders)? };
        let rest = match rest {
            "" => "**".into(),
            name if !pattern.contains('/') => format!("**/{name}"),
            rest => rest.to_owned(),
        };
        let depth = if rest.contains("**") { usize::MAX } else { rest.split('/').count() };
        let glob = GlobBuilder::new(&rest).literal_separator(true).empty_alternates(true).build();
        let matcher = glob
            .and_then(|glob| GlobSetBuilder::new().add(glob).build())
            .map_err(|error| SandboxError::invalid(format!("the glob pattern is invalid: {}", error.kind())))?;
        Ok(Self { sandbox, base, start, depth, matcher })
    }

    /// Calls `each` in the order of names, until the findings are full or the watch ends the search.
    pub fn search(
        &self,
        watch: &Watch<'_>,
        findings: &mut Findings,
        mut each: impl FnMut(&Visit<'_>, &mut Findings),
    ) -> Result<()> {
        let walked = self.sandbox.walk(&self.start, self.depth, &mut |visit| {
            if self.matcher.is_match(visit.relative) {
                each(visit, findings);
            }
            findings.flow(watch)
        });
        match walked {
            Ok(unlisted) => findings.skipped += unlisted,
            // A folder of the pattern that is not there is no match. A `path` that is not there is a mistake.
            Err(error) if error.code == ToolErrorCode::NotFound => {
                self.sandbox.walk(&self.base, 1, &mut |_| ControlFlow::Break(()))?;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
