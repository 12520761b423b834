//! Lists the files that a patch changes, and the changed paths that it leaves out. Everything here blocks.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::core::protocol::{ErrorCode, RequestError};
use crate::engine::owner_files::ignored_changes::{
    IgnoredChanges, KeptSides, MAX_NAMED_IGNORED_PATHS, has_changed_file,
};
use crate::engine::owner_files::unavailable;
use crate::engine::owner_files::view::OwnerFileView;
use crate::files::stored_mount_name;
use crate::files::stored_tree::{AfterDifference, StoredNode, StoredTree, TreeDifference};
use crate::sandbox::AgentPath;

const MAX_PATCH_FILES: usize = 200_000;
/// The limit is on the paths and the targets of links together.
const MAX_PATCH_NAME_BYTES: usize = 32 << 20;
/// The limit is on the old and the new contents together. Git refuses a patch of 1 GiB.
const MAX_PATCH_CONTENT_BYTES: u64 = 4 << 30;

/// One section of a patch. Each side is a regular file or a link, and if there are two, they are of the same kind.
pub(super) struct PatchedFile {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub old: Option<StoredNode>,
    pub new: Option<StoredNode>,
}

#[derive(Default)]
pub(super) struct PatchChanges {
    pub files: Vec<PatchedFile>,
    /// The first changed paths that were left out, relative to the workspace. The path of a folder ends in a slash.
    pub left_out: Vec<Vec<u8>>,
    pub left_out_count: usize,
    name_bytes: usize,
    content_bytes: u64,
}

impl PatchChanges {
    /// Compares the view's workspace with `old`. What git refuses to write is left out even with `keeps_ignored`.
    pub fn since(old: &StoredTree, view: &OwnerFileView, keeps_ignored: bool) -> Result<Self, RequestError> {
        let workspace = AgentPath::workspace();
        let root = stored_mount_name(&workspace);
        let new = &view.tree;
        let mut ignored = (!keeps_ignored).then(|| IgnoredChanges::new(old, new, &view.file_store, &workspace));
        let mut changes = Self::default();
        let visit = &mut |difference: &TreeDifference| {
            let relative = difference.path.strip_prefix(&root).unwrap_or(&difference.path);
            let kept = match &mut ignored {
                _ if is_refused_by_git(difference) => KeptSides { old: false, new: false },
                Some(ignored) => ignored.kept_sides(difference)?,
                None => KeptSides { old: true, new: true },
            };
            let side = |node: &Option<StoredNode>, is_wanted: bool| node.clone().filter(|_| is_wanted);
            let dropped = TreeDifference {
                path: difference.path.clone(),
                old: side(&difference.old, !kept.old),
                new: side(&difference.new, !kept.new),
            };
            if (dropped.old.is_some() || dropped.new.is_some()) && has_changed_file(old, new, &dropped)? {
                changes.leave_out(relative, dropped.new.as_ref().or(dropped.old.as_ref()));
            }
            let mut sides = [side(&difference.old, kept.old), side(&difference.new, kept.new)];
            let folders = sides.each_mut().map(|side| side.take_if(|node| node.entries().is_some()));
            let [old_node, new_node] = sides;
            changes.add(PatchedFile { path: relative.into(), old: old_node, new: new_node }, old, new)?;
            Ok(match folders {
                _ if changes.excess().is_some() => AfterDifference::Stop,
                [None, None] => AfterDifference::SkipBelow,
                _ => AfterDifference::Descend,
            })
        };
        new.compare_with(old, &root, "", visit).map_err(unavailable)?;
        match changes.excess() {
            None => Ok(changes),
            Some(excess) => Err(RequestError::new(
                ErrorCode::TooLarge,
                format!(
                    "the change is too large for a patch, with {excess}; ignore some paths, or download an archive"
                ),
            )),
        }
    }

    fn leave_out(&mut self, path: &Path, node: Option<&StoredNode>) {
        self.left_out_count += 1;
        if self.left_out.len() < MAX_NAMED_IGNORED_PATHS {
            let ending: &[u8] = if node.and_then(StoredNode::entries).is_some() { b"/" } else { b"" };
            self.left_out.push([path.as_os_str().as_bytes(), ending].concat());
        }
    }

    fn add(&mut self, file: PatchedFile, old_tree: &StoredTree, new_tree: &StoredTree) -> io::Result<()> {
        match (&file.old, &file.new) {
            (Some(old @ StoredNode::File(old_file)), Some(new @ StoredNode::File(new_file)))
                if git_mode(old) == git_mode(new) && old_tree.content(old_file)? == new_tree.content(new_file)? => {}
            // Git has no section that turns a file into a link, or a link into a file.
            (Some(StoredNode::File(_)), Some(StoredNode::Link { .. }))
            | (Some(StoredNode::Link { .. }), Some(StoredNode::File(_))) => {
                self.push(PatchedFile { path: file.path.clone(), old: file.old, new: None });
                self.push(PatchedFile { path: file.path, old: None, new: file.new });
            }
            (old, new) if old != new => self.push(file),
            _ => {}
        }
        Ok(())
    }

    fn push(&mut self, file: PatchedFile) {
        self.name_bytes += file.path.as_os_str().len();
        for node in file.old.iter().chain(&file.new) {
            self.content_bytes += node.size().bytes;
            if let StoredNode::Link { target } = node {
                self.name_bytes += target.as_os_str().len();
            }
        }
        self.files.push(file);
    }

    /// Names the limit that the changes have passed, if there is one.
    fn excess(&self) -> Option<String> {
        if self.files.len() > MAX_PATCH_FILES {
            Some(format!("more than {MAX_PATCH_FILES} files"))
        } else if self.name_bytes > MAX_PATCH_NAME_BYTES {
            Some(format!("more than {} MiB of paths", MAX_PATCH_NAME_BYTES >> 20))
        } else if self.content_bytes > MAX_PATCH_CONTENT_BYTES {
            Some(format!("more than {} GiB of old and new contents", MAX_PATCH_CONTENT_BYTES >> 30))
        } else {
            None
        }
    }
}

/// Of a file's mode, git keeps only whether the owner may run the file.
pub(super) fn git_mode(node: &StoredNode) -> u32 {
    match node {
        StoredNode::File(file) if file.mode & 0o100 != 0 => 0o100_755,
        StoredNode::File(_) => 0o100_644,
        StoredNode::Link { .. } => 0o120_000,
        StoredNode::Folder { .. } => 0o040_000,
    }
}

/// Git refuses a whole patch for one name that some file system takes for `.git`, or for a link named `.gitmodules`.
fn is_refused_by_git(difference: &TreeDifference) -> bool {
    let is_link = [&difference.old, &difference.new].iter().any(|node| matches!(node, Some(StoredNode::Link { .. })));
    let mut name = difference.path.file_name().map(OsStr::to_string_lossy).unwrap_or_default().to_lowercase();
    // macOS passes over these characters in a name.
    name.retain(|letter| {
        !matches!(letter, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}')
    });
    // Windows has backslashes between names, streams after a colon, and short forms of names. It drops final dots.
    name.split('\\').any(|name| {
        let name = name.split(':').next().unwrap_or(name).trim_end_matches([' ', '.']);
        let is_modules = name == ".gitmodules" || name.starts_with("gitmod~") || name.starts_with("gi7eba~");
        matches!(name, ".git" | "git~1") || is_link && is_modules
    })
}
