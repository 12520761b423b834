//! Gives a thread's temporary folder a short path, for commands that see host paths.
//!
//! Programs put their Unix sockets below `$TMPDIR`, and the path of a socket has at most 107 bytes. The folder's real path
//! leaves too few of them. The short path leads through a link in `/dev/shm`, which is writable even in a container whose
//! root is not. The link grants nothing, because access is checked where it leads.

use std::path::{Path, PathBuf};

/// A path of up to this length leaves enough room, and is used as it is.
const MAX_BYTES: usize = 48;

/// Returns the short path of the folder `tmp`, if it needs one. That path need not exist.
pub(super) fn path_for(tmp: &Path) -> Option<PathBuf> {
    if tmp.as_os_str().len() <= MAX_BYTES {
        return None;
    }
    // The link leads to the folder's parent, because `find` and others treat a path that is itself a link differently.
    let link = blake3::hash(tmp.parent()?.as_os_str().as_encoded_bytes()).to_hex();
    let user = rustix::process::geteuid().as_raw();
    Some(Path::new(&format!("/dev/shm/holdfast-{user}/{link:.16}")).join(tmp.file_name()?))
}

/// Like [`path_for`], and makes the path lead to the folder. Returns `None` if that cannot be done safely.
#[cfg(target_os = "linux")]
pub(super) fn create(tmp: &Path) -> Option<PathBuf> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};

    let short = path_for(tmp)?;
    let target = tmp.parent()?;
    let link = short.parent()?;
    let links = link.parent()?;
    let _ = std::fs::DirBuilder::new().mode(0o700).create(links);
    // Another user may have made the folder first.
    let folder = links.symlink_metadata().ok()?;
    if !folder.is_dir() || folder.uid() != rustix::process::geteuid().as_raw() || folder.mode() & 0o077 != 0 {
        return None;
    }
    if symlink(target, link).is_ok() {
        remove_dead_links(links);
    }
    (link.read_link().ok()? == target).then_some(short)
}

/// Removes the links to folders that are gone, unless that was done lately.
#[cfg(target_os = "linux")]
fn remove_dead_links(links: &Path) {
    use std::time::{Duration, Instant};

    const INTERVAL: Duration = Duration::from_secs(600);
    static LAST_TIME: parking_lot::Mutex<Option<Instant>> = parking_lot::Mutex::new(None);

    let Some(mut last_time) = LAST_TIME.try_lock() else { return };
    if last_time.is_some_and(|time| time.elapsed() < INTERVAL) {
        return;
    }
    *last_time = Some(Instant::now());
    for link in links.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if link.try_exists().is_ok_and(|exists| !exists) {
            let _ = std::fs::remove_file(link);
        }
    }
}
