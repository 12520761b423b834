//! The skills that are built into the binary, put on disk so that they can be mounted like any others.
//!
//! Their folder is named by their content, so versions that share a data directory never disturb each other. Each file
//! arrives by a rename, and a process checks every file before it uses any. So several may install at once with no
//! lock, and a crash leaves nothing that the next start does not mend.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, DirEntry, File, include_dir};

use super::walk::Scanned;
use super::{SkillMount, Source, Warning, cache, host};

pub(super) const AT: &str = "/holdfast/skills/bundled";

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/skills");

/// The bundled skills, on disk and known to be sound.
#[derive(Debug)]
pub struct Bundled {
    files: &'static Dir<'static>,
    /// Canonical.
    root: PathBuf,
    scanned: Arc<Scanned>,
}

impl Bundled {
    /// Puts the skills in a subfolder of `folder`, or mends those that are there. This blocks.
    pub fn install(folder: &Path) -> Result<Self, String> {
        Self::install_from(&EMBEDDED, folder)
    }

    fn install_from(files: &'static Dir<'static>, folder: &Path) -> Result<Self, String> {
        let failed = |error| cannot_install(folder, error);
        let mut hasher = blake3::Hasher::new();
        digest(files, &mut hasher);
        let folder = fs::create_dir_all(folder).and_then(|()| folder.canonicalize()).map_err(failed)?;
        let root = folder.join(format!("{:.16}", hasher.finalize().to_hex().as_str()));
        write(files, &root).map_err(failed)?;

        let source = Source { label: "bundled".into(), path: AT.into(), writable: false };
        let scanned = host::scan(&root, source, &cache::Memory::default(), &|_| Ok(()), &mut host::MountTable::new());
        let scanned = scanned.map_err(failed)?;
        match scanned.warnings.first() {
            Some(Warning { path, message }) => Err(format!("the bundled skill {path} is broken: {message}")),
            None => Ok(Self { files, root, scanned: scanned.into() }),
        }
    }

    /// Puts the folder back if it has been removed since the start: no command could run without its mount.
    pub(super) fn skills(&self) -> Result<(Arc<Scanned>, SkillMount), String> {
        if !self.root.is_dir() {
            write(self.files, &self.root).map_err(|error| cannot_install(&self.root, error))?;
        }
        Ok((self.scanned.clone(), SkillMount { at: AT.into(), host: self.root.clone(), writable: false }))
    }
}

fn cannot_install(folder: &Path, error: io::Error) -> String {
    format!("cannot put the bundled skills in {}: {error}; check the data directory", folder.display())
}

fn digest(dir: &Dir, hasher: &mut blake3::Hasher) {
    for entry in dir.entries() {
        hasher.update(entry.path().as_os_str().as_encoded_bytes()).update(b"\0");
        match entry {
            DirEntry::Dir(dir) => digest(dir, hasher),
            DirEntry::File(file) => _ = hasher.update(blake3::hash(file.contents()).as_bytes()),
        }
    }
}

fn write(files: &Dir, root: &Path) -> io::Result<()> {
    // Another process that clears away the same damage can make one pass fail.
    mirror(files, root).or_else(|_| mirror(files, root))
}

/// Makes the folder for `dir` hold its entries and nothing else.
fn mirror(dir: &Dir, root: &Path) -> io::Result<()> {
    let folder: PathBuf = root.iter().chain(dir.path()).collect();
    if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    for found in fs::read_dir(&folder)? {
        let found = found?;
        let wanted = dir.entries().iter().find(|entry| entry.path().file_name() == Some(&found.file_name()));
        match (wanted, found.file_type()?.is_dir()) {
            (None | Some(DirEntry::File(_)), true) => fs::remove_dir_all(found.path())?,
            (None, false) => fs::remove_file(found.path())?,
            _ => {}
        }
    }
    dir.files().try_for_each(|file| mend(file, root))?;
    dir.dirs().try_for_each(|dir| mirror(dir, root))
}

fn mend(file: &File, root: &Path) -> io::Result<()> {
    let (path, content) = (root.join(file.path()), file.contents());
    // Embedding keeps no modes.
    let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
    let looks_right = |found: fs::Metadata| {
        found.is_file() && found.len() == content.len() as u64 && found.permissions().mode() & 0o777 == mode
    };
    if path.symlink_metadata().is_ok_and(looks_right) && fs::read(&path).is_ok_and(|found| found == content) {
        return Ok(());
    }
    // Beside the root, where no other process takes it for a stray file.
    let mut fresh = tempfile::NamedTempFile::new_in(root.parent().unwrap_or(root))?;
    fresh.write_all(content)?;
    fresh.as_file().set_permissions(Permissions::from_mode(mode))?;
    fresh.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Each file's mode and content.
    fn contents(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let (path, found) = entry.map(|entry| (entry.path(), entry.metadata().unwrap())).unwrap();
            match found.is_dir() {
                true => contents(&path),
                false => [(path.clone(), (found.permissions().mode(), fs::read(path).unwrap()))].into(),
            }
        };
        fs::read_dir(folder).unwrap().flat_map(entry).collect()
    }

    #[test]
    fn several_may_install_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let install = || contents(&Bundled::install(folder.path()).unwrap().root);
        let seen = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(install)).map(|it| it.join().unwrap()));
        assert!(seen.iter().all(|seen| *seen == contents(&folder.path().canonicalize().unwrap())));
    }

    #[test]
    fn damage_is_mended() {
        let folder = tempfile::tempdir().unwrap();
        let bundled = Bundled::install(&folder.path().join("bundled")).unwrap();
        let (sound, at) = (contents(&bundled.root), |path| bundled.root.join(path));
        let script = at("pbs-hpc/scripts/submit.sh");
        assert_eq!(sound[&script].0 & 0o777, 0o755);

        fs::set_permissions(script, Permissions::from_mode(0o600)).unwrap();
        fs::write(at("pbs-hpc/SKILL.md"), sound[&at("pbs-hpc/SKILL.md")].1.to_ascii_uppercase()).unwrap();
        fs::write(at("SKILL.md"), "stray").unwrap();
        fs::remove_dir_all(at("skill-creator")).unwrap();
        std::os::unix::fs::symlink(folder.path(), at("skill-creator")).unwrap();
        fs::remove_file(at("holdfast/SKILL.md")).unwrap();
        fs::create_dir(at("holdfast/SKILL.md")).unwrap();
        Bundled::install(&folder.path().join("bundled")).unwrap();
        assert!(contents(&bundled.root) == sound);

        fs::remove_dir_all(folder.path().join("bundled")).unwrap();
        bundled.skills().unwrap();
        assert!(contents(&bundled.root) == sound);
    }

    #[test]
    fn a_broken_skill_is_an_error() {
        static BROKEN: Dir =
            Dir::new("", &[DirEntry::Dir(Dir::new("a", &[DirEntry::File(File::new("a/SKILL.md", b"# A"))]))]);
        let error = Bundled::install_from(&BROKEN, tempfile::tempdir().unwrap().path()).unwrap_err();
        assert!(error.starts_with("the bundled skill /holdfast/skills/bundled/a/SKILL.md is broken"), "{error}");
    }
}
