//! Lists what an archive unpacks to. It refuses an archive that is too large, or that reaches outside its folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::formats::visit_members;
use super::member::{ArchiveMember, MAX_ARCHIVE_ENTRIES, MAX_PATH_BYTES, MemberBody, bad_member, too_many_entries};
use crate::core::protocol::{ErrorCode, RequestError, Timestamp};
use crate::files::snapshot::{IMPLIED_FOLDER_MODE, MAX_CAPTURE_BYTES};

/// The limit is on all paths and all targets of links together.
const MAX_NAME_BYTES: usize = 64 << 20;
const DEFAULT_FILE_MODE: u32 = 0o644;
/// Some tools give a folder a file's mode, with which nobody could enter it.
const MIN_FOLDER_MODE: u32 = 0o500;
/// Set-id bits are not kept.
const KEPT_MODE_BITS: u32 = 0o777;

#[derive(Clone)]
pub(super) enum ListedNode {
    Folder { mode: u32 },
    File(ListedFile),
    Link { target: PathBuf },
}

#[derive(Clone, Copy)]
pub(super) struct ListedFile {
    pub mode: u32,
    /// In nanoseconds since 1970.
    pub modified: i64,
    pub size: u64,
    /// The index of the member that has the content. Hard links share it.
    pub member: usize,
}

/// The nodes by their paths below the archive's folder. The folder of each node is a node too, and comes before it.
pub(super) type ArchiveListing = BTreeMap<PathBuf, ListedNode>;

/// Lists the archive, without the first `strip_components` names of each path. Of two files at one path, the later stays.
pub(super) fn list_archive(
    archive: &File,
    strip_components: usize,
    quota_bytes: u64,
) -> Result<ArchiveListing, RequestError> {
    let mut lister = ArchiveLister {
        nodes: [(PathBuf::new(), ListedNode::Folder { mode: IMPLIED_FOLDER_MODE })].into(),
        strip_components,
        quota_bytes,
        now: Timestamp::now().0.saturating_mul(1_000_000),
        members: 0,
        file_bytes: 0,
        name_bytes: 0,
    };
    visit_members(archive, &mut |member| lister.add(member))?;
    Ok(lister.nodes)
}

struct ArchiveLister {
    nodes: ArchiveListing,
    strip_components: usize,
    quota_bytes: u64,
    /// The time of the files that have none of their own.
    now: i64,
    members: usize,
    file_bytes: u64,
    name_bytes: usize,
}

impl ArchiveLister {
    fn add(&mut self, member: ArchiveMember<'_, '_>) -> Result<(), RequestError> {
        let name = member.name;
        let path = self.path_of(name).map_err(|fault| bad_member(name, fault))?;
        let node = self.node_of(member)?;
        self.members += 1;
        if path.as_os_str().is_empty() && !matches!(node, ListedNode::Folder { .. }) {
            let fault = if self.strip_components > 0 { "has no name after `strip_components`" } else { "has no name" };
            return Err(bad_member(name, fault));
        }
        self.add_folders_above(&path, name)?;
        let is_folder = |node: &ListedNode| matches!(node, ListedNode::Folder { .. });
        if self.nodes.get(&path).is_some_and(|earlier| is_folder(earlier) != is_folder(&node)) {
            return Err(bad_member(name, "is both a folder and a file or a link"));
        }
        self.insert(path, node)
    }

    /// The error completes a sentence about the name.
    fn path_of(&self, name: &[u8]) -> Result<PathBuf, &'static str> {
        let names = || name.split(|byte| *byte == b'/');
        if name.len() > MAX_PATH_BYTES {
            Err("has too long a path")
        } else if name.contains(&0) {
            Err("has a NUL character in its path")
        } else if name.starts_with(b"/") {
            Err("is an absolute path, which leads outside the folder")
        } else if names().any(|name| name == b"..") {
            Err("has `..` in its path, which could lead outside the folder")
        } else {
            let names = names().filter(|name| !matches!(*name, b"" | b"."));
            Ok(names.skip(self.strip_components).map(OsStr::from_bytes).collect())
        }
    }

    fn node_of(&self, member: ArchiveMember<'_, '_>) -> Result<ListedNode, RequestError> {
        let ArchiveMember { name, mode, modified, body } = member;
        let mode = mode.map(|mode| mode & KEPT_MODE_BITS);
        Ok(match body {
            MemberBody::Folder => ListedNode::Folder { mode: mode.unwrap_or(IMPLIED_FOLDER_MODE) | MIN_FOLDER_MODE },
            MemberBody::File(bytes) => {
                let modified = modified.and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1_000_000_000));
                ListedNode::File(ListedFile {
                    mode: mode.unwrap_or(DEFAULT_FILE_MODE),
                    modified: modified.unwrap_or(self.now),
                    size: bytes.left,
                    member: self.members,
                })
            }
            MemberBody::Link { target }
                if target.is_empty() || target.len() > MAX_PATH_BYTES || target.contains(&0) =>
            {
                return Err(bad_member(name, "is a link with a target that no link can have"));
            }
            MemberBody::Link { target } => ListedNode::Link { target: OsStr::from_bytes(target).into() },
            MemberBody::HardLink { original } => match self.path_of(original).ok().and_then(|it| self.nodes.get(&it)) {
                Some(node @ (ListedNode::File(_) | ListedNode::Link { .. })) => node.clone(),
                _ => return Err(bad_member(name, "is a hard link to something outside the archive")),
            },
        })
    }

    fn add_folders_above(&mut self, path: &Path, name: &[u8]) -> Result<(), RequestError> {
        for folder in path.ancestors().skip(1) {
            match self.nodes.get(folder) {
                Some(ListedNode::Folder { .. }) => break,
                Some(ListedNode::File(_)) => return Err(bad_member(name, "goes through a file, not a folder")),
                Some(ListedNode::Link { .. }) => {
                    return Err(bad_member(name, "goes through a link, which could lead outside the folder"));
                }
                None => self.insert(folder.to_owned(), ListedNode::Folder { mode: IMPLIED_FOLDER_MODE })?,
            }
        }
        Ok(())
    }

    fn insert(&mut self, path: PathBuf, node: ListedNode) -> Result<(), RequestError> {
        self.name_bytes += path.as_os_str().len();
        match &node {
            ListedNode::File(file) => self.file_bytes = self.file_bytes.saturating_add(file.size),
            ListedNode::Link { target } => self.name_bytes += target.as_os_str().len(),
            ListedNode::Folder { .. } => {}
        }
        self.nodes.insert(path, node);
        // The archive's own folder is a node, and is no entry.
        if self.members.max(self.nodes.len() - 1) > MAX_ARCHIVE_ENTRIES {
            return Err(too_many_entries());
        }
        let detail = if self.file_bytes > MAX_CAPTURE_BYTES {
            format!("the archive unpacks to more than the limit of {} GiB", MAX_CAPTURE_BYTES >> 30)
        } else if self.file_bytes > self.quota_bytes {
            format!("the archive unpacks to more than the thread's quota of {} bytes", self.quota_bytes)
        } else if self.name_bytes > MAX_NAME_BYTES {
            format!("the archive's paths are longer than {} MiB together", MAX_NAME_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(RequestError::new(ErrorCode::TooLarge, detail))
    }
}
