//! `download_files`: hands files to the caller, as links into the files API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, one_line, parse};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox};
use crate::text::count;

const MAX_PATHS: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub(super) struct DownloadFiles;

#[derive(Deserialize)]
struct Arguments {
    paths: Vec<String>,
}

impl Tool for DownloadFiles {
    fn spec(&self) -> ToolSpec {
        spec(
            "download_files",
            "Hand files to the user. Returns a download link for each.",
            &["paths"],
            json!({"paths": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": MAX_PATHS}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let Arguments { paths } = parse(args)?;
        let mut paths = paths.iter().filter_map(|path| sandbox.parse_path(path).ok());
        Ok(paths.any(|path| sandbox.leads_to_guarded(&path, Operation::Read, LastLink::Follow)))
    }

    /// The call fails only where no path gives a link.
    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let links: Vec<Result<_>> = args.paths.iter().map(|path| link(path, &context)).collect();
            let first_error = links.iter().find_map(|link| link.as_ref().err()).map(|error| error.code.into());
            let error = first_error.filter(|_| links.iter().all(Result::is_err));
            let handed = links.iter().flatten().map(|(path, _)| path.clone()).collect();
            let lines = links.into_iter().map(|link| match link {
                Ok((_, line)) => line,
                Err(error) => format!("Error: {}", context.sandbox.hide_host_paths(&error.message)),
            });
            Ok(Output { error, handed, ..Output::text(lines.collect::<Vec<_>>().join("\n")) })
        })
    }
}

fn link(path: &str, context: &Context) -> Result<(AgentPath, String)> {
    let path = context.sandbox.parse_path(path)?;
    let (_, size) = context.sandbox.open_named_file(&path)?;
    let encoded = utf8_percent_encode(path.as_str(), ESCAPED);
    let line = format!("{} ({}): {}{encoded}", one_line(&path), count(size, "byte"), context.files_url);
    Ok((path, line))
}
