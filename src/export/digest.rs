//! Tells whether a folder is still as it was written. No link is followed.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use blake3::Hasher;

/// Covers names and contents, but no modes or times, which a copy may change.
pub fn of(root: &Path) -> io::Result<String> {
    let mut whole = Hasher::new();
    let mut open = vec![(root.to_owned(), PathBuf::new())];
    while let Some((path, name)) = open.pop() {
        let kind = path.symlink_metadata()?.file_type();
        let mut content = Hasher::new();
        if kind.is_dir() {
            let mut children =
                fs::read_dir(&path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            children.sort();
            open.extend(children.iter().map(|child| (path.join(child), name.join(child))));
        } else if kind.is_symlink() {
            content.update(fs::read_link(&path)?.as_os_str().as_bytes());
        } else if kind.is_file() {
            content.update_reader(File::open(&path)?)?;
        }
        whole.update(name.as_os_str().as_bytes()).update(&[0, kind.is_dir().into(), kind.is_file().into()]);
        whole.update(content.finalize().as_bytes());
    }
    Ok(whole.finalize().to_hex().to_string())
}
