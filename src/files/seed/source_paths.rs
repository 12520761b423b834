//! Looks at single paths of a host folder, before changes to them are offered or written.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, FileType, Mode};

use super::copy_edits::CopyEdit;
use super::source_folder::{SourceFolder, at_path};
use super::source_tree::content_of;
use crate::core::journal::{FileNode, FileTreeChange};
use crate::files::snapshot::{ContentSink, IMPLIED_FOLDER_MODE, disk};
use crate::files::stored_tree::StoredTree;
use crate::files::{ContentPacker, NewContents, PieceIndex, StagedTrees};
use crate::folder_entry::read_link;

impl SourceFolder {
    /// Returns whether a copy lacks what the folder has at this relative path, or has it only in an edited form. A change
    /// to such a path would overwrite what the agent has never seen.
    pub fn withholds(&self, path: &Path) -> bool {
        let host_path = self.path.join(path);
        if self.layout.private_paths().iter().any(|it| it.starts_with(&self.path) && host_path.starts_with(it)) {
            return true;
        }
        match host_path.symlink_metadata() {
            Ok(metadata) if metadata.is_file() => {
                let is_venv = |folder: &Path| self.path.join(folder).join("pyvenv.cfg").symlink_metadata().is_ok();
                let is_edited = CopyEdit::for_file(path, false).is_some()
                    || CopyEdit::for_file(path, true).is_some() && path.ancestors().skip(1).any(is_venv);
                is_edited || self.is_secret(path) || rustix::fs::access(&host_path, Access::READ_OK).is_err()
            }
            Ok(metadata) => !metadata.is_dir() && !metadata.is_symlink(),
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
                path.parent().is_some_and(|it| self.withholds(it))
            }
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
    }

    /// Makes the tree hold what the folder holds at these relative paths, none of which is withheld. Where a parent is
    /// missing or is no folder, the tree gets that instead. No link is followed.
    pub fn update_paths(
        &self,
        tree: &mut StoredTree,
        stored_name: &Path,
        paths: &[PathBuf],
        trees: &StagedTrees,
    ) -> io::Result<()> {
        let root = disk::open_root(&self.path)?;
        let new = NewContents::new(&trees.store);
        for path in paths {
            let (found_path, folder) = deepest_entry(&root, path).map_err(at_path(path))?;
            let tree_path = stored_name.join(&found_path);
            let known = tree.get(&tree_path)?.map(|node| tree.file_node(&node, IMPLIED_FOLDER_MODE)).transpose()?;
            let node = read_node(&folder, &found_path, known.as_ref(), &new).map_err(at_path(&found_path))?;
            tree.apply(&FileTreeChange { path: tree_path, node })?;
        }
        trees.keep(new.writer)
    }
}

/// Goes towards `path` for as long as there are folders. Returns the path that it comes to, and that path's parent.
fn deepest_entry(root: &OwnedFd, path: &Path) -> io::Result<(PathBuf, OwnedFd)> {
    let mut reached = PathBuf::new();
    let mut folder = root.try_clone()?;
    for name in path {
        reached.push(name);
        if reached == path || !disk::status(&folder, name)?.is_some_and(|status| status.kind.is_dir()) {
            break;
        }
        folder = disk::open_folder(&folder, name)?;
    }
    Ok((reached, folder))
}

fn read_node(
    folder: &OwnedFd,
    path: &Path,
    known: Option<&FileNode>,
    new: &NewContents,
) -> io::Result<Option<FileNode>> {
    let name = path.file_name().unwrap_or_default();
    let Some(status) = disk::status(folder, name)? else { return Ok(None) };
    Ok(Some(match status.kind {
        FileType::Directory => FileNode::Folder { mode: status.mode },
        FileType::Symlink => FileNode::Link { target: read_link(folder, name)? },
        FileType::RegularFile => {
            let file = File::from(rustix::fs::openat(folder, name, disk::READ_FLAGS, Mode::empty())?);
            let size = file.metadata()?.len();
            let previous = known.and_then(content_of);
            let stored = PieceIndex::of(previous);
            let packer = ContentPacker { stored: &stored, new };
            let mut group = packer.begin_group();
            group.add(&mut file.take(size), previous)?;
            let content = group.finish()?.pop().unwrap_or_default();
            FileNode::File { mode: status.mode, modified: status.modified, content, link_group: None }
        }
        _ => return Err(io::Error::other("it is not a file, a link or a folder")),
    }))
}
