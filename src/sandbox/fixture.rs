//! A sandbox over a temporary folder, for tests.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::{AgentPath, Mount, Mounts, Sandbox};

pub fn path(text: &str) -> AgentPath {
    AgentPath::parse(text).unwrap()
}

/// Host names are relative to the temporary folder, where `outside/private` is under no mount.
pub struct Fixture {
    pub sandbox: Arc<Sandbox>,
    root: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        Self::with(false, |_| Vec::new())
    }

    pub fn with(host_paths: bool, more: impl FnOnce(&dyn Fn(&str, &str) -> Mount) -> Vec<Mount>) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mount = |at: &str, host: &str| Mount::read_only(path(at), root.join(host));
        let mut mounts = vec![
            Mount { writable: true, own: true, ..mount("/workspace", "work") },
            Mount { writable: true, own: true, ..mount("/tmp", "scratch") },
            Mount { own: true, ..mount("/holdfast/results", "results") },
            mount("/holdfast/skills/s", "skill"),
        ];
        mounts.extend(more(&mount));
        let sandbox = Arc::new(Sandbox { mounts: Mounts::new(mounts), shell: None, host_paths });
        let fixture = Self { sandbox, root, _folder: folder };
        fs::create_dir(fixture.host("work")).unwrap();
        fixture.put("skill/SKILL.md", "skill\n");
        fixture.put("outside/private", "HOST-MARK\n");
        fixture
    }

    pub fn host(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.host(name).parent().unwrap()).unwrap();
        fs::write(self.host(name), content).unwrap();
    }

    pub fn get(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.host(name)).ok()
    }

    pub fn link(&self, name: &str, target: impl AsRef<std::path::Path>) {
        std::os::unix::fs::symlink(target, self.host(name)).unwrap();
    }
}
