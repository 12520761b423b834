//! Keeps what a call has made: the files in its own mounts, and its images.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::core::protocol::{TurnBlock, join_text_blocks};
use crate::files::snapshot;
use crate::sandbox::{AgentPath, Mount};

/// Returns the result's text. The executor cuts a long result for a model's sake, and saves the whole of it in a mount.
pub fn whole_text(content: &[TurnBlock], mounts: &[Mount]) -> String {
    let results = mounts.iter().find(|mount| mount.at == AgentPath::results());
    let saved = results.and_then(|mount| fs::read_to_string(mount.host.read_dir().ok()?.next()?.ok()?.path()).ok());
    saved.unwrap_or_else(|| join_text_blocks(content))
}

/// Moves each of the call's own mounts that has files to the top of `folder`, and writes the result's images and PDFs
/// there. Removes `scratch`, which held the mounts. Returns `folder`, or removes it if there is nothing to keep.
pub fn keep(folder: &Path, scratch: &Path, mounts: &[Mount], content: &[TurnBlock]) -> io::Result<Option<PathBuf>> {
    for mount in mounts.iter().filter(|mount| mount.thread_owned && mount.writable) {
        // `/tmp` is also the home folder, where programs leave their caches under names with a dot.
        let counts = |entry: &fs::DirEntry| {
            mount.at != AgentPath::tmp() || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let is_empty = mount.host.read_dir().is_ok_and(|entries| !entries.flatten().any(|entry| counts(&entry)));
        if !is_empty {
            fs::rename(&mount.host, folder.join(mount.at.components().collect::<Vec<_>>().join("-")))?;
        }
    }
    let attachments = content.iter().filter_map(|block| match block {
        TurnBlock::Text(_) => None,
        TurnBlock::Image { media_type, data } => Some((media_type.trim_start_matches("image/"), data)),
        TurnBlock::Pdf { data } => Some(("pdf", data)),
    });
    for (index, (ending, data)) in attachments.enumerate() {
        let bytes = BASE64_STANDARD.decode(data).map_err(io::Error::other)?;
        fs::write(folder.join(format!("result-{}.{ending}", index + 1)), bytes)?;
    }
    snapshot::remove_all(scratch)?;
    Ok(fs::remove_dir(folder).is_err().then(|| folder.to_owned()))
}
