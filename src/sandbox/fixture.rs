//! A sandbox over a temporary folder, for tests.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::{AgentPath, Mount, Mounts, PathProtector, Permissions, Sandbox, ServerFiles};
use crate::agent::{PermissionMode, PermissionRule};

pub fn path(text: &str) -> AgentPath {
    AgentPath::parse(text).unwrap()
}

/// Builds permissions from rules written as `deny rw /a /b/**`. The word `files-only` stands for `shell: false`.
pub fn permissions(rules: &[&str]) -> Arc<Permissions> {
    inheriting(rules, &[])
}

/// Like [`permissions`], for a subagent whose parent has the rules `above`.
pub fn inheriting(rules: &[&str], above: &[&str]) -> Arc<Permissions> {
    let rule = |text: &&str| {
        let words: Vec<&str> = text.split(' ').collect();
        let mode = match words[0] {
            "allow" => PermissionMode::Allow,
            "deny" => PermissionMode::Deny,
            "interrupt" => PermissionMode::Interrupt,
            other => panic!("{other} is no mode"),
        };
        let paths = words.iter().filter(|word| word.starts_with('/')).map(|path| path.to_string()).collect();
        let read = words[1].contains('r');
        let write = words[1].contains('w');
        PermissionRule { read, write, paths, mode, shell: !words.contains(&"files-only"), may_open_secrets: true }
    };
    Arc::new(
        Permissions::new(&rules.iter().map(rule).collect::<Vec<_>>(), &[above.iter().map(rule).collect()]).unwrap(),
    )
}

/// A sandbox whose mounts are in a temporary folder. Host paths are relative to that folder. The file `outside/private`
/// is under no mount.
pub struct SandboxFixture {
    pub sandbox: Arc<Sandbox>,
    root: PathBuf,
    _folder: TempDir,
}

impl SandboxFixture {
    pub fn new() -> Self {
        Self::with(false, |_| Vec::new())
    }

    pub fn with(host_paths: bool, more: impl FnOnce(&dyn Fn(&str, &str) -> Mount) -> Vec<Mount>) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mount = |at: &str, host: &str| Mount::read_only(path(at), root.join(host));
        let mut mounts = vec![
            Mount { writable: true, thread_owned: true, ..mount("/workspace", "work") },
            Mount { writable: true, thread_owned: true, ..mount("/tmp", "scratch") },
            Mount { thread_owned: true, ..mount("/holdfast/results", "results") },
            mount("/holdfast/skills/s", "skill"),
        ];
        mounts.extend(more(&mount));
        let sandbox = Arc::new(Sandbox::without_shell(Mounts::new(mounts), host_paths));
        let fixture = Self { sandbox, root, _folder: folder };
        fs::create_dir(fixture.host("work")).unwrap();
        fixture.put("skill/SKILL.md", "skill\n");
        fixture.put("outside/private", "HOST-MARK\n");
        fixture
    }

    pub fn with_rules(rules: &[&str]) -> Self {
        let mut fixture = Self::new();
        fixture.sandbox = Arc::new(Sandbox::clone(&fixture.sandbox).with_permissions(permissions(rules)));
        fixture
    }

    /// Creates a sandbox whose workspace is a host folder, in which `tools/server.py` is one of the server's files.
    pub fn in_host_folder(rules: &[&str]) -> Self {
        let mut fixture = Self::new();
        let mut mount = Mount { writable: true, ..Mount::read_only(path("/workspace"), fixture.host("work")) };
        let mut files = ServerFiles::default();
        files.add_file(&fixture.host("work/tools/server.py"));
        let protector = PathProtector::new(fixture.host("protected"));
        protector.add(files);
        protector.protect(&mut mount);
        let mounts = Mounts::new(fixture.sandbox.mounts().iter().cloned().chain([mount]).collect());
        let rules = Arc::into_inner(permissions(rules)).unwrap().guarding_secrets();
        fixture.sandbox = Arc::new(Sandbox::new(mounts, None).with_permissions(Arc::new(rules)));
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
