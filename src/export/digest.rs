//! Computes a digest of a folder, which shows whether the folder has changed since it was written. No link is followed.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use blake3::Hasher;

/// Returns a digest of the names and contents below `root`. It leaves out modes and times, which a copy may change.
pub fn digest_folder(root: &Path) -> io::Result<String> {
    let mut digest = Hasher::new();
    let mut unvisited = vec![(root.to_owned(), PathBuf::new())];
    while let Some((path, name)) = unvisited.pop() {
        let kind = path.symlink_metadata()?.file_type();
        let mut content = Hasher::new();
        if kind.is_dir() {
            let mut children =
                fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            children.sort();
            unvisited.extend(children.iter().map(|child| (path.join(child), name.join(child))));
        } else if kind.is_symlink() {
            content.update(fs::read_link(&path)?.as_os_str().as_bytes());
        } else if kind.is_file() {
            content.update_reader(File::open(&path)?)?;
        }
        digest.update(name.as_os_str().as_bytes()).update(&[0, kind.is_dir().into(), kind.is_file().into()]);
        digest.update(content.finalize().as_bytes());
    }
    Ok(digest.finalize().to_hex().to_string())
}
