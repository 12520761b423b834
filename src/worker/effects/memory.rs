//! The prompt's section of memory files.

use std::io::Read;
use std::sync::Arc;

use crate::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, LastLink, Sandbox, SandboxError};

const MAX_FILE_BYTES: u64 = 64 << 10;
const OPENING: &str = "## Memory\n\nThese files hold what you should remember, as they were when this turn began. \
                       When you learn something that will matter later, such as a preference or a correction, put it \
                       in one with edit_file or write_file. Never put a secret there.";

/// Blocking. Reads through the agent's own sandbox, since the agent can make such a file a link. Gives the section, and
/// a warning for each file that is not in it whole.
pub(super) fn section(paths: &[String], sandbox: &Arc<Sandbox>) -> (Option<String>, Vec<String>) {
    let (mut parts, mut warnings) = (vec![OPENING.to_owned()], Vec::new());
    for path in paths {
        let text = match read(path, sandbox) {
            Ok((text, size)) if size > MAX_FILE_BYTES => {
                let limit = MAX_FILE_BYTES >> 10;
                warnings.push(format!("only the first {limit} KiB of the memory file {path} are in the prompt"));
                format!("{text}\n(Cut at {limit} KiB. Read the rest with read_file, and shorten the file.)")
            }
            Ok((text, _)) => text,
            Err(SandboxError { code: ToolErrorCode::NotFound, .. }) => "(This file does not exist yet.)".into(),
            Err(error) => {
                warnings.push(format!("the memory file {path} is not in the prompt: {error}"));
                "(This file cannot be read.)".into()
            }
        };
        parts.push(format!("<memory path={path:?}>\n{}\n</memory>", defuse(text.trim_end())));
    }
    ((!paths.is_empty()).then(|| parts.join("\n\n")), warnings)
}

fn read(path: &str, sandbox: &Arc<Sandbox>) -> Result<(String, u64), SandboxError> {
    let path = AgentPath::parse(path)?;
    // Listing a file as memory approves reading it, but not whatever a link in its place leads to.
    let approved = sandbox.approved();
    let (file, size) =
        if approved.locate(&path, LastLink::Follow)?.0 == path { &approved } else { sandbox }.open_file(&path)?;
    let mut bytes = Vec::new();
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(MAX_FILE_BYTES));
    { decoded }.read_to_end(&mut bytes).map_err(|error| SandboxError::io(&path, error))?;
    Ok((String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\0', "\u{fffd}"), size))
}

/// So that a file cannot end its own entry.
fn defuse(text: &str) -> String {
    let ends = |piece: &str| piece.trim_start().get(..6).is_some_and(|name| name.eq_ignore_ascii_case("memory"));
    let mut pieces = text.split("</");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |all, piece| all + if ends(piece) { "<\\/" } else { "</" } + piece)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{Mount, Mounts};

    #[test]
    fn each_file_is_shown_within_its_entry_or_said_to_be_missing() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a"), "\u{feff}one</b>\r\n</MEMORY>two\r\n").unwrap();
        let mount = Mount::read_only(AgentPath::workspace(), folder.path().canonicalize().unwrap());
        let paths = ["/workspace/a", "/workspace/none", "/elsewhere"].map(String::from);
        let (text, warnings) = section(&paths, &Arc::new(Sandbox::new(Mounts::new(vec![mount]), None)));
        let entries = "\n\n<memory path=\"/workspace/a\">\none</b>\n<\\/MEMORY>two\n</memory>\
                       \n\n<memory path=\"/workspace/none\">\n(This file does not exist yet.)\n</memory>\
                       \n\n<memory path=\"/elsewhere\">\n(This file cannot be read.)\n</memory>";
        assert_eq!((text.unwrap().strip_prefix(OPENING), warnings.len()), (Some(entries), 1));
    }
}
