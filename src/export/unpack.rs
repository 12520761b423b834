//! Unpacks an archive that is not trusted.
//!
//! Each entry must be new, and must lie directly in a folder that the unpacking itself created. So no name and no link
//! can redirect a write to another place.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;

use flate2::read::GzDecoder;
use tar::{Archive, EntryType};

/// Unpacks a gzipped tar into the folder `into`. The archive must hold only the folder `root` and its contents.
pub fn unpack(archive: impl Read, into: &Path, root: &str) -> io::Result<()> {
    let mut folders = HashSet::new();
    for entry in Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let is_inside = name.file_name().is_some() && name.parent().is_some_and(|parent| folders.contains(parent));
        if !is_inside && (name != Path::new(root) || kind != EntryType::Directory) {
            return Err(io::Error::other(format!("the archive's {} lies outside {root}", name.display())));
        }
        let path = into.join(&name);
        let made = match (kind, entry.link_name()?.map(|target| target.into_owned())) {
            (EntryType::Directory, _) => fs::create_dir(path).map(|()| _ = folders.insert(name.clone())),
            (EntryType::Symlink, Some(target)) => symlink(target, path),
            (EntryType::Regular, _) => {
                let mode = entry.header().mode()? & 0o755 | 0o600;
                let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
                file.and_then(|mut file| io::copy(&mut entry, &mut file)).map(|_| ())
            }
            _ => Err(io::Error::other("it is not a file, a folder or a link")),
        };
        made.map_err(|error| io::Error::other(format!("{}: {error}", name.display())))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(entries: &[(EntryType, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for (kind, name) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_link_name("../../outside").unwrap();
            header.set_mode(0o644);
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn no_entry_is_written_outside() {
        use EntryType::{Directory, Link, Regular, Symlink};

        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("outside")).unwrap();
        let absolute = format!("{}/outside/a", top.path().display());
        let cases: [&[_]; 6] = [
            &[(Regular, "w/../../outside/a")],
            &[(Regular, &*absolute)],
            &[(Regular, "beside")],
            &[(Symlink, "w/link"), (Regular, "w/link/a")],
            &[(Symlink, "w/link"), (Directory, "w/link"), (Regular, "w/link/a")],
            &[(Link, "w/hard")],
        ];
        for case in cases {
            let into = tempfile::tempdir_in(top.path()).unwrap();
            let entries = [&[(Directory, "w")], case].concat();
            unpack(&archive(&entries)[..], into.path(), "w").unwrap_err();
            assert_eq!(fs::read_dir(top.path().join("outside")).unwrap().count(), 0, "{case:?}");
        }
    }
}
