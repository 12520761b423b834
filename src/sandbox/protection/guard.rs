//! Keeps a baseline for as long as any command runs in a host folder.
//!
//! Commands that overlap share one baseline, in whichever process they run. Otherwise the second would record what the
//! first had planted, and put that back. The baseline is a file, and each command holds a shared lock. So a baseline that
//! nobody holds was left by a crash, and whoever finds it does the repair.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::Protection;
use super::baseline::Baseline;
use super::disk::{COPIES, SET_ASIDE};
use super::paths::Roots;
use super::repair::{Repairs, repair};
use super::scan::Scanner;
use crate::core::protocol::Timestamp;

const BASELINE: &str = "baseline.json";
/// Locked by whoever reads or writes the baseline.
const BASELINE_LOCK: &str = "baseline.lock";
/// Each running command has a shared lock on it.
const COMMANDS_LOCK: &str = "commands.lock";
/// How long after its time-out a command may still be starting or dying.
const GRACE: Duration = Duration::from_secs(30);
/// A copy of this size is kept for the next command. Smaller ones go at once, since settings may hold keys.
const KEPT_COPY_BYTES: u64 = 1 << 20;
/// How many paths one sentence for the model names.
const MAX_NAMED_PATHS: usize = 10;

/// A lock on a file. Closing the file may not release it, since a process that is being started may briefly share the
/// descriptor. So `drop` unlocks it.
struct Lock(File);

impl Lock {
    fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).write(true).create(true).truncate(false).open(path).map(Self)
    }

    fn exclusive(path: &Path) -> io::Result<Self> {
        let lock = Self::open(path)?;
        lock.0.lock().map(|()| lock)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The state of one host folder, while its baseline is locked.
struct State<'a> {
    folder: &'a Path,
    _lock: Lock,
}

impl<'a> State<'a> {
    fn lock(folder: &'a Path) -> io::Result<Self> {
        for name in [COPIES, SET_ASIDE] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder.join(name))?;
        }
        Ok(Self { folder, _lock: Lock::exclusive(&folder.join(BASELINE_LOCK))? })
    }

    fn has_commands(&self) -> io::Result<bool> {
        match Lock::open(&self.folder.join(COMMANDS_LOCK))?.0.try_lock() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn read(&self) -> io::Result<Baseline> {
        Ok(serde_json::from_slice(&fs::read(self.folder.join(BASELINE))?)?)
    }

    fn write(&self, baseline: &Baseline) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.folder)?;
        draft.write_all(&serde_json::to_vec(baseline)?)?;
        draft.persist(self.folder.join(BASELINE))?;
        Ok(())
    }

    fn clear(&self, baseline: &Baseline) -> io::Result<()> {
        fs::remove_file(self.folder.join(BASELINE))?;
        let hashes = baseline.hashes();
        for copy in fs::read_dir(self.folder.join(COPIES))? {
            let copy = copy?;
            let is_current = copy.file_name().to_str().is_some_and(|name| hashes.contains(name));
            if !is_current || copy.metadata()?.len() < KEPT_COPY_BYTES {
                fs::remove_file(copy.path())?;
            }
        }
        Ok(())
    }

    /// Does the repair for commands that a crash ended, if there are any. Call it only while no command runs.
    fn recover(&self, scanner: &mut Scanner) -> io::Result<Repairs> {
        let baseline = match self.read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Repairs::default()),
            Err(error) => {
                // A power cut can leave the file unfinished.
                tracing::warn!(%error, folder = ?self.folder, "the baseline of a command that was cut cannot be read");
                return fs::remove_file(self.folder.join(BASELINE)).map(|()| Repairs::default());
            }
            Ok(baseline) => baseline,
        };
        let repairs = repair(&baseline, scanner, self.folder, Some(baseline.deadline));
        self.clear(&baseline).map(|()| repairs)
    }
}

/// One command's part in a baseline.
pub(in crate::sandbox) struct Guard {
    protection: Arc<Protection>,
    state: PathBuf,
    /// This command's own copy, in case the stored one cannot be read at its end.
    baseline: Baseline,
    running: Lock,
}

impl Guard {
    /// `can_mount` says whether the command's sandbox can make a path read-only.
    pub fn begin(
        protection: &Arc<Protection>,
        timeout: Duration,
        can_mount: impl Fn(&Path) -> bool,
    ) -> io::Result<Self> {
        let roots = &protection.roots;
        let key = blake3::hash(roots.folder().as_os_str().as_bytes());
        let folder = protection.protector.state.join(&key.to_hex()[..16]);
        let state = State::lock(&folder)?;
        let mut baseline = if state.has_commands()? {
            let mut shared = state.read()?;
            shared.add_server_files(protection.server_files(), &folder)?;
            shared
        } else {
            let scanner = &mut protection.scanner.lock();
            state.recover(scanner)?;
            Baseline::record(roots, protection.server_files(), scanner, &folder)?
        };
        let seconds = i64::try_from(timeout.saturating_add(GRACE).as_secs()).unwrap_or(i64::MAX);
        baseline.deadline = baseline.deadline.max(seconds.saturating_add(Timestamp::now().0 / 1000));
        baseline.read_only.retain(|path, _| can_mount(path));
        state.write(&baseline)?;
        let running = Lock::open(&folder.join(COMMANDS_LOCK))?;
        running.0.lock_shared()?;
        drop(state);
        Ok(Self { protection: protection.clone(), state: folder, baseline, running })
    }

    /// The host paths that the command's sandbox has to make read-only.
    pub fn read_only(&self) -> impl Iterator<Item = &Path> {
        self.baseline.read_only.keys().map(|path| &**path)
    }

    /// Call it once nothing of the command is running. Gives the lines that tell the model what was put back.
    pub fn finish(self) -> Vec<String> {
        let Self { protection, state: folder, baseline, running } = self;
        let state = State::lock(&folder);
        let baseline = state.as_ref().ok().and_then(|state| state.read().ok()).unwrap_or(baseline);
        let repairs = repair(&baseline, &mut protection.scanner.lock(), &folder, None);
        drop(running);
        let cleared = state.and_then(|state| if state.has_commands()? { Ok(()) } else { state.clear(&baseline) });
        if let Err(error) = cleared {
            tracing::warn!(%error, ?folder, "the baseline of a command cannot be cleared");
        }
        describe(&repairs, &protection.roots)
    }
}

fn describe(repairs: &Repairs, roots: &Roots) -> Vec<String> {
    let list = |paths: &BTreeSet<PathBuf>| {
        let mut names: Vec<_> = paths.iter().take(MAX_NAMED_PATHS).map(|path| roots.describe(path)).collect();
        names.extend((paths.len() > MAX_NAMED_PATHS).then(|| format!("and {} more", paths.len() - MAX_NAMED_PATHS)));
        (!paths.is_empty()).then(|| names.join(", "))
    };
    let changed = list(&repairs.changed).map(|paths| {
        format!(
            "[Protected, and put back as it was before this command: {paths}. The host runs or obeys the server's own \
             files, and git's hooks and configuration. If one has to change, ask the user to change it.]"
        )
    });
    let reduced = list(&repairs.reduced).map(|paths| {
        format!("[A new repository keeps only basic settings, such as its remotes. Others were removed from {paths}.]")
    });
    let failed = list(&repairs.failed)
        .map(|paths| format!("[Protected, but it could not be checked or put back: {paths}. Tell the user.]"));
    [changed, reduced, failed].into_iter().flatten().collect()
}

/// For a server that is starting, and has already read its settings. So it must not go on if those were put back.
pub(super) fn recover_all(states: &Path) -> Result<(), String> {
    let folders = states.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    for folder in folders.filter(|folder| folder.join(BASELINE).exists()) {
        let recover = || {
            let state = State::lock(&folder)?;
            if state.has_commands()? { Ok(Repairs::default()) } else { state.recover(&mut Scanner::default()) }
        };
        let repairs = recover().map_err(|error| format!("cannot use {}: {error}", folder.display()))?;
        if repairs.has_server_file {
            let paths: Vec<_> = repairs.changed.iter().map(|path| path.display().to_string()).collect();
            return Err(format!(
                "a crash ended a command, and protected files had changed, so they were put back: {}. The changed \
                 versions are in {}. Start again",
                paths.join(", "),
                folder.join(SET_ASIDE).display()
            ));
        }
    }
    Ok(())
}
