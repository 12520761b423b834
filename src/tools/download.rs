//! `download_files`: hands files to the user, as links to the files API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, listable_path, parse_arguments,
    run_blocking,
};
use super::schema::built_in_spec;
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox};
use crate::text::pluralize;

const MAX_PATHS: usize = 100;
/// The characters of a path that are percent-encoded in a link.
const ESCAPED_IN_LINKS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub(super) struct DownloadFilesTool;

#[derive(Deserialize)]
struct DownloadFilesArguments {
    paths: Vec<String>,
}

impl ToolHandler for DownloadFilesTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "download_files",
            "Hand files to the user. Returns a download link for each.",
            &["paths"],
            json!({"paths": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": MAX_PATHS}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let DownloadFilesArguments { paths } = parse_arguments(args)?;
        let mut paths = paths.iter().filter_map(|path| sandbox.parse_path(path).ok());
        Ok(paths.any(|path| sandbox.leads_to_guarded(&path, FileOperation::Read, FinalSymlinkPolicy::Follow)))
    }

    /// The call fails only if none of the paths yields a link.
    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: DownloadFilesArguments| {
            let mut lines = Vec::new();
            let mut linked = Vec::new();
            let mut first_error = None;
            for path in &args.paths {
                match describe_link(path, &context) {
                    Ok((path, line)) => {
                        linked.push(path);
                        lines.push(line);
                    }
                    Err(error) => {
                        first_error.get_or_insert(error.code.into());
                        lines.push(format!("Error: {}", context.sandbox.hide_host_paths(&error.message)));
                    }
                }
            }
            let error = if linked.is_empty() { first_error } else { None };
            Ok(ToolCallOutput { error, linked_files: linked, ..ToolCallOutput::text(lines.join("\n")) })
        })
    }
}

/// Returns the file's agent path, and the line of the result that holds its link.
fn describe_link(path: &str, context: &ToolCallContext) -> Result<(AgentPath, String)> {
    let path = context.sandbox.parse_path(path)?;
    let (_, size) = context.sandbox.open_named_file(&path)?;
    let encoded = utf8_percent_encode(path.as_str(), ESCAPED_IN_LINKS);
    let line = format!("{} ({}): {}{encoded}", listable_path(&path), pluralize(size, "byte"), context.files_url);
    Ok((path, line))
}
