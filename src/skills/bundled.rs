//! The skills that are built into the binary, put on disk so that they can be mounted like any others.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};

use super::walk::Scanned;
use super::{SkillMount, Source, Warning, cache, host};
use crate::embedded;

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
        let root = embedded::unpack(files, folder).map_err(failed)?;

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
            embedded::write(self.files, &self.root).map_err(|error| cannot_install(&self.root, error))?;
        }
        Ok((self.scanned.clone(), SkillMount { at: AT.into(), host: self.root.clone(), writable: false }))
    }
}

fn cannot_install(folder: &Path, error: io::Error) -> String {
    format!("cannot put the bundled skills in {}: {error}; check the data directory", folder.display())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use include_dir::{DirEntry, File};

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
        let sound = contents(&bundled.root);
        let at = |path| bundled.root.join(path);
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
