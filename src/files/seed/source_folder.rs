//! Lists what a copy of a host folder will hold. Nothing here changes the folder, or follows a link in it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustix::fs::FileType;

use crate::config::Quota;
use crate::files::DiskLayout;
use crate::files::snapshot::disk::{self, DirEntryStat};
use crate::files::snapshot::{MAX_DEPTH, TreeSize};
use crate::folder_write::is_scratch_name;
use crate::sandbox::{AgentPath, GitLink, Mount, Mounts, Permissions, Sandbox};
use crate::text::read_text;

/// A file that changed less than this long ago can change again without a change to its `stat`.
const CLOCK_TICK: Duration = Duration::from_secs(2);
const MAX_GIT_FILE_BYTES: u64 = 1 << 20;
/// The entries of a repository that belong to one checkout of it.
const CHECKOUT_ENTRIES: [&str; 2] = ["HEAD", "index"];

/// A host folder that threads get copies of.
pub struct SourceFolder {
    pub(super) path: PathBuf,
    pub(super) layout: Arc<DiskLayout>,
    /// Where the copy is mounted.
    at: AgentPath,
    /// Whether a folder that the server may not read is left out. Otherwise it is an error.
    skips_unreadable: bool,
    /// Shows the folder where its copy is, only to tell which of its files are secret.
    view: Sandbox,
    pub(super) last_read: Mutex<Option<SourceDigests>>,
}

/// The digest of a folder's contents, with the digest of the listing that they were read for.
#[derive(Clone, Copy)]
pub(super) struct SourceDigests {
    pub listing: blake3::Hash,
    pub contents: blake3::Hash,
}

/// A file, link or folder to copy.
pub(super) struct SourceEntry {
    pub name: OsString,
    pub status: DirEntryStat,
    /// The entry's path, if it is a part of a repository that lies outside the folder.
    pub elsewhere: Option<PathBuf>,
    pub children: Vec<Self>,
}

/// What a folder held at one moment.
pub struct SourceListing {
    pub(super) path: PathBuf,
    pub(super) entries: Vec<SourceEntry>,
    /// Covers each entry's name and `stat`.
    pub digest: blake3::Hash,
    /// Whether any later change will give another digest.
    pub is_settled: bool,
    /// The secret files, which are left out. Their paths are relative.
    pub secret_files: Vec<PathBuf>,
    /// What is left out because the server may not read it. Only a staged folder has any.
    pub unreadable: Vec<PathBuf>,
    /// Why the copy has no repository although the folder has a `.git` file.
    pub git_note: Option<String>,
    pub has_virtual_environment: bool,
}

impl SourceListing {
    pub fn has_repository(&self) -> bool {
        self.entries.iter().any(|entry| entry.name == ".git")
    }
}

/// Says which path an error is about.
pub(super) fn at_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", Path::new(".").join(path).display()))
}

impl SourceFolder {
    /// `path` is canonical. `permissions` decide which secret files are copied after all.
    pub fn new(path: PathBuf, layout: Arc<DiskLayout>, permissions: Permissions) -> Self {
        Self { skips_unreadable: false, ..Self::staged(AgentPath::workspace(), path, layout, Arc::new(permissions)) }
    }

    /// Returns a folder that is staged at `at`. It is read for every turn, so what cannot be read in it stops none.
    pub fn staged(at: AgentPath, path: PathBuf, layout: Arc<DiskLayout>, permissions: Arc<Permissions>) -> Self {
        let mounts = Mounts::new(vec![Mount::read_only(at.clone(), path.clone())]);
        let view = Sandbox::new(mounts, None).with_permissions(permissions);
        Self { path, layout, at, skips_unreadable: true, view, last_read: Mutex::default() }
    }

    /// Lists the folder, without the server's own data. Fails as soon as it is known not to fit the quota.
    pub fn list(&self, quota: Quota) -> io::Result<SourceListing> {
        let settled_before = SystemTime::now() - CLOCK_TICK;
        let mut lister = SourceLister {
            source: self,
            private: self.layout.private_paths(),
            quota,
            size: TreeSize::default(),
            hasher: blake3::Hasher::new(),
            last_change: 0,
            secret_files: Vec::new(),
            unreadable: Vec::new(),
            has_virtual_environment: false,
        };
        let mut entries = lister.list_folder(&disk::open_root(&self.path)?, Path::new(""))?;
        let mut git_note = None;
        if let Some(index) = entries.iter().position(|entry| entry.name == ".git" && !entry.status.kind.is_dir()) {
            match self.linked_repository() {
                Ok(Some(link)) => entries[index] = lister.list_linked_repository(&link)?,
                Ok(None) => {}
                Err(reason) => {
                    entries.remove(index);
                    git_note = Some(reason);
                }
            }
        }
        let settled_before = settled_before.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(SourceListing {
            path: self.path.clone(),
            entries,
            digest: lister.hasher.finalize(),
            is_settled: lister.last_change < settled_before.as_nanos().cast_signed(),
            secret_files: lister.secret_files,
            unreadable: lister.unreadable,
            git_note,
            has_virtual_environment: lister.has_virtual_environment,
        })
    }

    /// Returns the repository of a linked worktree, or of a submodule's checkout.
    fn linked_repository(&self) -> Result<Option<GitLink>, String> {
        let mount = Mount::read_only(AgentPath::workspace(), self.path.clone());
        let link = GitLink::find(&mount, &[], &self.layout.git_stand_ins())?;
        link.iter().try_for_each(|link| self.layout.check_visible(link.repository(), false))?;
        Ok(link)
    }

    pub(super) fn is_secret(&self, path: &Path) -> bool {
        // A branch may have any name.
        let is_in_history = path.ancestors().skip(2).any(|folder| folder.ends_with(".git"));
        !is_in_history && self.at.join(&path.to_string_lossy()).is_ok_and(|at| self.view.is_secret(&at))
    }
}

struct SourceLister<'a> {
    source: &'a SourceFolder,
    private: Vec<PathBuf>,
    quota: Quota,
    size: TreeSize,
    hasher: blake3::Hasher,
    /// The latest change time, in nanoseconds.
    last_change: i128,
    secret_files: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
    has_virtual_environment: bool,
}

impl SourceLister<'_> {
    fn list_folder(&mut self, folder: &OwnedFd, path: &Path) -> io::Result<Vec<SourceEntry>> {
        let mut names: Vec<_> = disk::list(folder).map_err(at_path(path))?.into_iter().map(|(name, _)| name).collect();
        names.sort();
        names.iter().filter_map(|name| self.list_entry(folder, name, &path.join(name)).transpose()).collect()
    }

    /// Returns `None` for an entry that is left out.
    fn list_entry(&mut self, folder: &OwnedFd, name: &OsStr, path: &Path) -> io::Result<Option<SourceEntry>> {
        let Some(status) = disk::status(folder, name).map_err(at_path(path))? else { return Ok(None) };
        let host_path = || self.source.path.join(path);
        let is_kept = matches!(status.kind, FileType::RegularFile | FileType::Directory | FileType::Symlink);
        if !is_kept
            || is_scratch_name(name)
            || self.private.iter().any(|private| private.file_name() == Some(name) && *private == host_path())
        {
            return Ok(None);
        }
        if status.kind.is_file() && self.source.is_secret(path) {
            self.secret_files.push(path.to_owned());
            return Ok(None);
        }
        // A nested worktree names its repository by a host path, through which git would reach the original.
        let names_host_path =
            || read_text(&host_path(), MAX_GIT_FILE_BYTES).is_ok_and(|text| text.starts_with("gitdir: /"));
        if name == ".git" && status.kind.is_file() && path != name && names_host_path() {
            return Ok(None);
        }
        self.has_virtual_environment |= name == "pyvenv.cfg";
        self.count(path, &status)?;
        let mut children = Vec::new();
        if status.kind.is_dir() {
            let opened = disk::open_folder(folder, name).map_err(at_path(path));
            children = match opened.and_then(|opened| self.list_folder(&opened, path)) {
                // The folder has been deleted since its `stat`.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && self.source.skips_unreadable => {
                    self.unreadable.push(path.to_owned());
                    return Ok(None);
                }
                children => children?,
            };
        }
        Ok(Some(SourceEntry { name: name.to_owned(), status, elsewhere: None, children }))
    }

    fn count(&mut self, path: &Path, status: &DirEntryStat) -> io::Result<()> {
        self.size = self.size + TreeSize { bytes: if status.kind.is_file() { status.size } else { 0 }, files: 1 };
        if !self.size.fits(self.quota.limit()) {
            return Err(io::Error::other(format!("it {}", self.quota.explain(self.size, self.quota.limit()))));
        }
        if path.iter().count() >= MAX_DEPTH {
            return Err(at_path(path)(io::Error::other(format!("it lies {MAX_DEPTH} folders deep"))));
        }
        self.hasher.update(path.as_os_str().as_bytes()).update(&[0]).update(&status.mode.to_le_bytes());
        // A folder's times change with its entries, including those that are left out.
        if !status.kind.is_dir() {
            self.last_change = self.last_change.max(status.changed);
            for number in [status.inode, status.changed, status.size.into()] {
                self.hasher.update(&number.to_le_bytes());
            }
        }
        Ok(())
    }

    /// Lists a repository that lies elsewhere as the `.git` folder of an ordinary checkout.
    fn list_linked_repository(&mut self, link: &GitLink) -> io::Result<SourceEntry> {
        let path = Path::new(".git");
        let repository = disk::open_root(link.repository())?;
        let mut children = self.list_folder(&repository, path)?;
        children.retain(|entry| entry.name != "worktrees" && !CHECKOUT_ENTRIES.iter().any(|own| entry.name == *own));
        let git_dir = disk::open_root(&link.git_dir)?;
        for name in CHECKOUT_ENTRIES {
            let entry = self.list_entry(&git_dir, name.as_ref(), &path.join(name))?;
            children.extend(entry.map(|entry| SourceEntry { elsewhere: Some(link.git_dir.join(name)), ..entry }));
        }
        let status = disk::status_of(&repository.into())?;
        Ok(SourceEntry { name: path.into(), status, elsewhere: Some(link.repository().into()), children })
    }
}
