//! Streams a patch. Its slices take turns with those of archives, and each is written only when the client has taken
//! the last.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::binary::BinaryChange;
use super::changes::{PatchChanges, PatchedFile};
use super::header::{quote_path, write_name_and_modes};
use super::text::{MAX_TEXT_BYTES, is_text, write_text_change};
use crate::core::journal::ChunkedContent;
use crate::core::protocol::{Owner, RequestError};
use crate::db::ThreadRow;
use crate::engine::owner_files::archive_turns::{DownloadSlice, SLICE_BYTES, SlicedDownload, stream_in_turns};
use crate::engine::owner_files::baseline::Baseline;
use crate::engine::owner_files::view::OwnerFileView;
use crate::engine::owner_files::{OwnerFiles, unavailable};
use crate::files::ContentReader;
use crate::files::stored_tree::StoredNode;
use crate::sandbox::AgentPath;

/// Any file costs about as much as this many bytes of content more.
const FILE_COST_BYTES: u64 = 4 << 10;

/// Streams the change from the baseline to the workspace at the row's `head`.
pub async fn stream_patch(
    files: &OwnerFiles,
    owner: &Owner,
    row: ThreadRow,
    baseline: Baseline,
    keeps_ignored: bool,
) -> Result<BoxStream<'static, io::Result<Bytes>>, RequestError> {
    let agent = files.agent_of(owner, &row).await?;
    let files = files.clone();
    let begin = move || {
        let view = files.open(&row, agent.as_deref())?;
        view.check_has_checkpoints(&AgentPath::workspace())?;
        let old = baseline.tree(&view.file_store).map_err(unavailable)?;
        let changes = PatchChanges::since(&old, &view, keeps_ignored)?;
        let mut out = Vec::new();
        write_notes(&mut out, &changes, &view).map_err(unavailable)?;
        Ok(Box::new(PatchWriter { view, files: changes.files.into_iter(), current: None, out }))
    };
    stream_in_turns(owner, begin).await
}

/// Says what the patch lacks. Git passes over the lines that come before the first file.
fn write_notes(out: &mut Vec<u8>, changes: &PatchChanges, view: &OwnerFileView) -> io::Result<()> {
    for path in &changes.left_out {
        writeln!(out, "# Changed, and left out as ignored: {}", quote_path(path))?;
    }
    let unnamed = changes.left_out_count - changes.left_out.len();
    if unnamed > 0 {
        writeln!(out, "# And {unnamed} more like them.")?;
    }
    let workspace = AgentPath::workspace();
    for mount in view.agent_sandbox.mounts().iter().filter(|mount| mount.writable) {
        if let Some(inner) = mount.at.below(&workspace).filter(|inner| !inner.is_empty()) {
            writeln!(out, "# Not compared, since it is another mount: {}", quote_path(format!("{inner}/").as_bytes()))?;
        }
    }
    Ok(())
}

/// A patch that is being written. Its functions block.
struct PatchWriter {
    view: OwnerFileView,
    files: std::vec::IntoIter<PatchedFile>,
    current: Option<Box<BinaryChange>>,
    out: Vec<u8>,
}

impl SlicedDownload for PatchWriter {
    fn next_slice(mut self: Box<Self>) -> Result<DownloadSlice<Self>, RequestError> {
        let mut work = 0;
        while work < SLICE_BYTES {
            if let Some(change) = self.current.take() {
                work += change.next_piece_bytes();
                self.current = change.advance(&mut self.out).map_err(unavailable)?;
            } else if let Some(file) = self.files.next() {
                work += FILE_COST_BYTES + self.begin_file(file).map_err(unavailable)?;
            } else {
                return Ok(DownloadSlice { bytes: self.out.into(), rest: None });
            }
        }
        Ok(DownloadSlice { bytes: std::mem::take(&mut self.out).into(), rest: Some(self) })
    }
}

impl PatchWriter {
    /// Writes a file's whole section, unless the file is binary. Returns how many bytes of content it read.
    fn begin_file(&mut self, file: PatchedFile) -> io::Result<u64> {
        write_name_and_modes(&mut self.out, &file)?;
        let old = self.content_of(&file.old)?;
        let new = self.content_of(&file.new)?;
        if matches!((&file.old, &file.new), (Some(StoredNode::File(_)), Some(StoredNode::File(_)))) && old == new {
            return Ok(0);
        }
        let mut bytes_read = 0;
        if old.size.max(new.size) <= MAX_TEXT_BYTES {
            bytes_read = old.size + new.size;
            let old_bytes = self.bytes_of(&file.old, &old)?;
            let new_bytes = self.bytes_of(&file.new, &new)?;
            if is_text(&old_bytes) && is_text(&new_bytes) {
                return write_text_change(&mut self.out, &file, &old_bytes, &new_bytes).map(|()| bytes_read);
            }
        }
        self.current = Some(BinaryChange::new(file, &self.view.file_store, old, new));
        Ok(bytes_read)
    }

    /// Anything but a regular file has the empty content.
    fn content_of(&self, node: &Option<StoredNode>) -> io::Result<ChunkedContent> {
        if let Some(StoredNode::File(file)) = node { self.view.tree.content(file) } else { Ok(Default::default()) }
    }

    /// To git, a link is a text that holds the link's target.
    fn bytes_of(&self, node: &Option<StoredNode>, content: &ChunkedContent) -> io::Result<Vec<u8>> {
        match node {
            Some(StoredNode::Link { target }) => Ok(target.as_os_str().as_bytes().to_vec()),
            _ => ContentReader::new(&self.view.file_store, [content]).read_bytes(content.size),
        }
    }
}
