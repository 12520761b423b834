//! Keeps a baseline on disk for as long as any command runs in a host folder.
//!
//! Commands that overlap share one baseline, even across processes. Otherwise the second command would record what the
//! first had planted, and would later restore that. The baseline is a file, and each running command holds a shared
//! lock. So a baseline that nobody has locked was left by a crash, and whoever finds it performs the repair.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::baseline::{FileIdentity, ProtectionBaseline};
use super::disk::{COPIES_FOLDER, SET_ASIDE_FOLDER};
use super::paths::WritableRoots;
use super::protector::{FolderProtection, PathProtector};
use super::repair::{RepairReport, repair};
use super::scan::RepositoryScanner;
use crate::core::protocol::Timestamp;

const BASELINE_FILE: &str = "baseline.json";
/// This file is locked by whoever reads or writes the baseline.
const BASELINE_LOCK: &str = "baseline.lock";
/// Each running command holds a shared lock on this file.
const COMMANDS_LOCK: &str = "commands.lock";
/// How long after its time-out a command may still be starting or dying.
const DEADLINE_GRACE: Duration = Duration::from_secs(30);
/// A copy of at least this size is kept for the next command. Smaller copies are deleted at once, because settings may
/// hold keys.
const KEPT_COPY_BYTES: u64 = 1 << 20;
/// How many paths one note to the model names.
const MAX_NAMED_PATHS: usize = 10;

/// A lock on a file. Closing the file may not release the lock, because a process that is being started may briefly
/// share the descriptor. So `drop` unlocks the file explicitly.
struct FileLock(File);

impl FileLock {
    fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    fn exclusive(path: &Path) -> io::Result<Self> {
        let lock = Self::open(path)?;
        lock.0.lock()?;
        Ok(lock)
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The stored baseline and file copies of one host folder. The baseline is locked while this value exists.
struct BaselineStore<'a> {
    folder: &'a Path,
    _lock: FileLock,
}

impl<'a> BaselineStore<'a> {
    fn lock(folder: &'a Path) -> io::Result<Self> {
        for name in [COPIES_FOLDER, SET_ASIDE_FOLDER] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(name))?;
        }
        Ok(Self { folder, _lock: FileLock::exclusive(&folder.join(BASELINE_LOCK))? })
    }

    fn has_running_commands(&self) -> io::Result<bool> {
        match FileLock::open(&self.folder.join(COMMANDS_LOCK))?.0.try_lock() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn read(&self) -> io::Result<ProtectionBaseline> {
        Ok(serde_json::from_slice(&fs::read(self.folder.join(BASELINE_FILE))?)?)
    }

    fn write(&self, baseline: &ProtectionBaseline) -> io::Result<()> {
        let mut temporary = tempfile::NamedTempFile::new_in(self.folder)?;
        temporary.write_all(&serde_json::to_vec(baseline)?)?;
        temporary.persist(self.folder.join(BASELINE_FILE))?;
        Ok(())
    }

    /// Deletes the stored baseline, and the copies that are not worth keeping.
    fn clear(&self, baseline: &ProtectionBaseline) -> io::Result<()> {
        fs::remove_file(self.folder.join(BASELINE_FILE))?;
        let hashes = baseline.hashes();
        for copy in fs::read_dir(self.folder.join(COPIES_FOLDER))? {
            let copy = copy?;
            let is_current = copy.file_name().to_str().is_some_and(|name| hashes.contains(name));
            if !is_current || copy.metadata()?.len() < KEPT_COPY_BYTES {
                fs::remove_file(copy.path())?;
            }
        }
        Ok(())
    }

    /// Performs the repair for any commands that were interrupted by a crash. Call this only while no command is
    /// running.
    fn recover(&self, scanner: &mut RepositoryScanner) -> io::Result<RepairReport> {
        let baseline = match self.read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(RepairReport::default()),
            Err(error) => {
                // A power cut can leave the file unfinished.
                tracing::warn!(%error, folder = ?self.folder, "the baseline of a command that was cut cannot be read");
                fs::remove_file(self.folder.join(BASELINE_FILE))?;
                return Ok(RepairReport::default());
            }
            Ok(baseline) => baseline,
        };
        let report = repair(&baseline, scanner, self.folder, Some(baseline.deadline));
        self.clear(&baseline)?;
        Ok(report)
    }
}

/// One running command's share of a baseline. The baseline is kept until every handle has finished.
pub(in crate::sandbox) struct BaselineHandle {
    protection: Arc<FolderProtection>,
    state: PathBuf,
    /// This command's own copy, in case the stored baseline cannot be read when the command ends.
    baseline: ProtectionBaseline,
    /// The shared lock that marks the command as running.
    running: FileLock,
}

impl BaselineHandle {
    /// Records a baseline, or joins the baseline of the commands that are already running. `can_mount` says whether the
    /// command's sandbox can make a path read-only.
    pub fn begin(
        protection: &Arc<FolderProtection>,
        timeout: Duration,
        can_mount: impl Fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let roots = &protection.roots;
        let key = blake3::hash(roots.folder().as_os_str().as_bytes());
        let folder = protection.protector.state.join(&key.to_hex()[..16]);
        let state = BaselineStore::lock(&folder)?;
        let mut baseline = if state.has_running_commands()? {
            let mut shared = state.read()?;
            shared.add_server_files(protection.server_files(), &folder)?;
            shared
        } else {
            let scanner = &mut protection.scanner.lock();
            state.recover(scanner)?;
            ProtectionBaseline::record(roots, protection.server_files(), scanner, &folder)?
        };
        let seconds = i64::try_from(timeout.saturating_add(DEADLINE_GRACE).as_secs()).unwrap_or(i64::MAX);
        baseline.deadline = baseline.deadline.max(seconds.saturating_add(Timestamp::now().0 / 1000));
        baseline.read_only.retain(|path, _| can_mount(path));
        state.write(&baseline)?;
        let running = FileLock::open(&folder.join(COMMANDS_LOCK))?;
        running.0.lock_shared()?;
        drop(state);
        Ok(Self { protection: protection.clone(), state: folder, baseline, running })
    }

    /// Returns the host paths that the command's sandbox has to make read-only.
    pub fn read_only(&self) -> impl Iterator<Item = &Path> {
        self.baseline.read_only.keys().map(|path| &**path)
    }

    /// Returns the paths of [`Self::read_only`], each with the file that was there when the baseline was recorded.
    pub fn read_only_files(&self) -> impl Iterator<Item = (PathBuf, FileIdentity)> {
        self.baseline.read_only.iter().map(|(path, file)| (path.to_path_buf(), *file))
    }

    /// Repairs the folder, and returns the notes that tell the model what was restored. Call this once no process of
    /// the command is running.
    pub fn finish(self) -> Vec<String> {
        let Self { protection, state: folder, baseline, running } = self;
        let state = BaselineStore::lock(&folder);
        let baseline = state.as_ref().ok().and_then(|state| state.read().ok()).unwrap_or(baseline);
        let report = repair(&baseline, &mut protection.scanner.lock(), &folder, None);
        drop(running);
        let cleared =
            state.and_then(|state| if state.has_running_commands()? { Ok(()) } else { state.clear(&baseline) });
        if let Err(error) = cleared {
            tracing::warn!(%error, ?folder, "the baseline of a command cannot be cleared");
        }
        describe(&report, &protection.roots)
    }
}

fn describe(report: &RepairReport, roots: &WritableRoots) -> Vec<String> {
    let list = |paths: &BTreeSet<PathBuf>| {
        let mut names: Vec<_> = paths.iter().take(MAX_NAMED_PATHS).map(|path| roots.describe(path)).collect();
        if paths.len() > MAX_NAMED_PATHS {
            names.push(format!("and {} more", paths.len() - MAX_NAMED_PATHS));
        }
        (!paths.is_empty()).then(|| names.join(", "))
    };
    let changed = list(&report.changed).map(|paths| {
        format!(
            "[Protected, and put back as it was before this command: {paths}. The host runs or obeys the server's own \
             files, and git's hooks and configuration. If one has to change, ask the user to change it.]"
        )
    });
    let reduced = list(&report.reduced).map(|paths| {
        format!("[A new repository keeps only basic settings, such as its remotes. Others were removed from {paths}.]")
    });
    let failed = list(&report.failed)
        .map(|paths| format!("[Protected, but it could not be checked or put back: {paths}. Tell the user.]"));
    [changed, reduced, failed].into_iter().flatten().collect()
}

impl PathProtector {
    /// Restores what commands changed before a crash interrupted them. The error is worded for the operator.
    ///
    /// A starting server calls this after it has read its settings, so it must not continue if those were restored.
    pub fn recover(&self) -> Result<(), String> {
        let folders = self.state.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for folder in folders.filter(|folder| folder.join(BASELINE_FILE).exists()) {
            let recover = || {
                let state = BaselineStore::lock(&folder)?;
                if state.has_running_commands()? {
                    Ok(RepairReport::default())
                } else {
                    state.recover(&mut RepositoryScanner::default())
                }
            };
            let report = recover().map_err(|error| format!("cannot use {}: {error}", folder.display()))?;
            if report.has_server_file {
                let paths: Vec<_> = report.changed.iter().map(|path| path.display().to_string()).collect();
                return Err(format!(
                    "a crash ended a command, and protected files had changed, so they were put back: {}. The changed \
                 versions are in {}. Start again",
                    paths.join(", "),
                    folder.join(SET_ASIDE_FOLDER).display()
                ));
            }
        }
        Ok(())
    }
}
