//! The skills that are built into the binary. They are written to disk, so that they can be mounted like any other
//! skills.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};

use super::cache::SkillScanCache;
use super::catalog::{SkillMount, SkillSourceInfo, SkillWarning};
use super::host::{self, SkillMountTable};
use super::walk::ScannedSkillSource;
use crate::embedded;

/// The agent path at which the bundled skills are mounted.
pub(super) const BUNDLED_PATH: &str = "/holdfast/skills/bundled";

static EMBEDDED: Dir = include_dir!("$CARGO_MANIFEST_DIR/skills");

/// The bundled skills, written to disk and known to load without a warning.
#[derive(Debug)]
pub struct BundledSkills {
    files: &'static Dir<'static>,
    /// The canonical folder that holds the skills.
    root: PathBuf,
    scanned: Arc<ScannedSkillSource>,
}

impl BundledSkills {
    /// Writes the skills to a subfolder of `folder`, or repairs the copy that is there. This function blocks.
    pub fn install(folder: &Path) -> Result<Self, String> {
        Self::install_from(&EMBEDDED, folder)
    }

    fn install_from(files: &'static Dir<'static>, folder: &Path) -> Result<Self, String> {
        let failed = |error| cannot_install(folder, error);
        let root = embedded::unpack(files, folder).map_err(failed)?;

        let source = SkillSourceInfo { label: "bundled".into(), path: BUNDLED_PATH.into(), writable: false };
        let cache = SkillScanCache::default();
        let scanned = host::scan(&root, source, &cache, &|_| Ok(()), &mut SkillMountTable::new()).map_err(failed)?;
        match scanned.warnings.first() {
            Some(SkillWarning { path, message }) => Err(format!("the bundled skill {path} is broken: {message}")),
            None => Ok(Self { files, root, scanned: scanned.into() }),
        }
    }

    /// Returns the skills and their mount. If the folder has been removed since the start, it is written again, because
    /// no command could run without its mount.
    pub(super) fn skills(&self) -> Result<(Arc<ScannedSkillSource>, SkillMount), String> {
        if !self.root.is_dir() {
            embedded::write(self.files, &self.root).map_err(|error| cannot_install(&self.root, error))?;
        }
        Ok((
            self.scanned.clone(),
            SkillMount { agent_path: BUNDLED_PATH.into(), host: self.root.clone(), writable: false },
        ))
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

    /// Returns each file's mode and content.
    fn contents(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let entry = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.unwrap();
            let path = entry.path();
            let metadata = entry.metadata().unwrap();
            if metadata.is_dir() {
                contents(&path)
            } else {
                [(path.clone(), (metadata.permissions().mode(), fs::read(path).unwrap()))].into()
            }
        };
        fs::read_dir(folder).unwrap().flat_map(entry).collect()
    }

    #[test]
    fn several_may_install_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let install = || contents(&BundledSkills::install(folder.path()).unwrap().root);
        let copies =
            std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(install)).map(|thread| thread.join().unwrap()));
        assert!(copies.iter().all(|copy| *copy == contents(&folder.path().canonicalize().unwrap())));
    }

    #[test]
    fn damage_is_repaired() {
        let folder = tempfile::tempdir().unwrap();
        let bundled = BundledSkills::install(&folder.path().join("bundled")).unwrap();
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
        BundledSkills::install(&folder.path().join("bundled")).unwrap();
        assert!(contents(&bundled.root) == sound);

        fs::remove_dir_all(folder.path().join("bundled")).unwrap();
        bundled.skills().unwrap();
        assert!(contents(&bundled.root) == sound);
    }

    #[test]
    fn a_broken_skill_is_an_error() {
        static BROKEN: Dir =
            Dir::new("", &[DirEntry::Dir(Dir::new("a", &[DirEntry::File(File::new("a/SKILL.md", b"# A"))]))]);
        let error = BundledSkills::install_from(&BROKEN, tempfile::tempdir().unwrap().path()).unwrap_err();
        assert!(error.starts_with("the bundled skill /holdfast/skills/bundled/a/SKILL.md is broken"), "{error}");
    }
}
