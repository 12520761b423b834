//! Knows where everything is on this node's disk, and which of those paths no agent may see.

pub(super) mod server_files;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::HostPaths;
use crate::core::journal::{MountLocation, MountTopology};
use crate::folder_write::FolderWriter;
use crate::sandbox::{AgentPath, Mount, PathProtector};
use crate::skills::BundledSkills;

/// The folder in the data directory for what is built into the binary.
const BUNDLED_FOLDER: &str = "bundled";

/// The folder in a thread's folder that holds the folders of its isolated subagents.
const FORKS_FOLDER: &str = "forks";

/// The folders that this node uses on its disk.
pub struct DiskLayout {
    bundled: BundledSkills,
    data_dir: PathBuf,
    workspace_dir: PathBuf,
    /// The canonical paths that no agent may see, each with a description for error messages.
    private: Vec<(PathBuf, &'static str)>,
    /// No agent may see these either. A mount may hold one, and then hides it.
    env_files: Vec<PathBuf>,
    resources: Vec<Mount>,
    protector: Arc<PathProtector>,
}

impl DiskLayout {
    /// Creates the server's own folders. The error message is for the operator.
    pub fn open(paths: &HostPaths, database_file: Option<&Path>) -> Result<Self, String> {
        let create_folder = |path: &Path, what: &str| {
            let created = create_private(path).and_then(|()| path.canonicalize());
            created.map_err(|error| format!("cannot use {} as {what}: {error}", path.display()))
        };
        let data_dir = create_folder(&paths.data_dir, "the data directory (--data-dir)")?;
        let workspace_dir = paths.workspace_dir.clone().unwrap_or_else(|| data_dir.join("workspaces"));
        let workspace_dir = create_folder(&workspace_dir, "WORKSPACE_DIR")?;
        let mut private =
            vec![(data_dir.clone(), "the data directory"), (workspace_dir.join(".sessions"), "the threads' folders")];
        if let Some((file, folder)) = database_file.and_then(|file| Some((file, file.parent()?))) {
            let expected_path =
                create_folder(folder, "the database's folder")?.join(file.file_name().unwrap_or_default());
            let file = file.canonicalize().unwrap_or(expected_path);
            for suffix in ["", "-wal", "-shm"] {
                let mut name = file.clone().into_os_string();
                name.push(suffix);
                private.push((name.into(), "the database"));
            }
        }
        let bundled = BundledSkills::install(&data_dir.join(BUNDLED_FOLDER))?;
        let protector = PathProtector::new(data_dir.join("protected"));
        protector.recover()?;
        protector.add(server_files::of_server(paths, database_file));
        let env_files = paths.env_files.clone();
        let mut layout =
            Self { bundled, data_dir, workspace_dir, private, env_files, resources: Vec::new(), protector };
        layout.folder_writer().recover_all();
        for root in &paths.resource_roots {
            let mounts =
                layout.at_own_path(root, false).map_err(|reason| format!("READONLY_RESOURCE_ROOTS: {reason}"))?;
            layout.resources.extend(mounts);
        }
        if let Some(workdir) = &paths.agent_workdir {
            let mounts =
                layout.at_own_path(workdir, true).map_err(|reason| format!("AGENTIC_AGENT_WORKDIR: {reason}"))?;
            layout.resources.extend(mounts);
        }
        Ok(layout)
    }

    /// Returns read-only mounts that show a host folder both at the path as it was written and at its canonical path.
    pub fn at_own_path(&self, folder: &Path, hide_dot_files: bool) -> Result<Vec<Mount>, String> {
        let unusable = |reason: &dyn std::fmt::Display| format!("cannot use {}: {reason}", folder.display());
        let host = folder.canonicalize().map_err(|error| unusable(&error))?;
        if !host.is_dir() {
            return Err(unusable(&"it is not a folder"));
        }
        self.check_visible(&host, hide_dot_files)?;
        let written = std::path::absolute(folder).map_err(|error| unusable(&error))?;
        let mount = |path: &PathBuf| {
            let at = path.to_str().and_then(|text| AgentPath::parse(text).ok());
            let at = at.ok_or_else(|| unusable(&"its path is not UTF-8"))?;
            let taken = [AgentPath::workspace(), AgentPath::tmp()].iter().any(|own| own.below(&at).is_some());
            if taken || at.components().next() == Some("holdfast") {
                return Err(unusable(&"an agent has a folder of its own at that path"));
            }
            Ok(Mount { hide_dot_files, ..Mount::read_only(at, host.clone()) })
        };
        [&written, &host].into_iter().map(mount).collect()
    }

    /// Refuses a canonical host path that would show an agent the server's data or another thread's files.
    pub fn check_visible(&self, host: &Path, hide_dot_files: bool) -> Result<(), String> {
        let would_show = |private: &Path| match private.strip_prefix(host) {
            Ok(below) => !(hide_dot_files && below.as_os_str().as_encoded_bytes().starts_with(b".")),
            Err(_) => host.starts_with(self.threads_folder()),
        };
        match self.private.iter().find(|(private, _)| would_show(private)) {
            None => Ok(()),
            Some((private, what)) => Err(format!(
                "{} would show the agent {what} ({}); move one of them, as with --data-dir or WORKSPACE_DIR",
                host.display(),
                private.display()
            )),
        }
    }

    /// Refuses a canonical folder of an agent or of skills that lies among the threads' folders.
    pub fn check_apart(&self, source: &Path) -> Result<(), String> {
        if !source.starts_with(&self.workspace_dir) {
            return Ok(());
        }
        let workspace_dir = self.workspace_dir.display();
        let source = source.display();
        Err(format!("WORKSPACE_DIR ({workspace_dir}) is or holds {source}; give it a folder of its own"))
    }

    /// Returns the paths that no agent may see.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        self.private.iter().map(|(path, _)| path).chain(&self.env_files).cloned().collect()
    }

    /// Returns the mount with the process's `.env` files hidden from the file tools and the files API.
    pub fn hiding_env_files(&self, mount: Mount) -> Mount {
        let inside = self.env_files.iter().filter_map(|file| file.strip_prefix(&mount.host).ok());
        Mount { hidden_files: inside.map(Path::to_owned).collect(), ..mount }
    }

    pub fn protector(&self) -> &Arc<PathProtector> {
        &self.protector
    }

    pub(super) fn folder_writer(&self) -> FolderWriter {
        FolderWriter::for_server(self.data_dir.join("folder-writes"), self.protector.clone(), self.private_paths())
    }

    /// Returns the read-only mounts that every agent gets.
    pub fn resources(&self) -> &[Mount] {
        &self.resources
    }

    /// Returns the folder into which the bundled packs are installed.
    pub fn packs_folder(&self) -> PathBuf {
        self.data_dir.join(BUNDLED_FOLDER)
    }

    /// Returns the folder for the files that replace a linked worktree's own git files in the sandbox.
    pub fn git_stand_ins(&self) -> PathBuf {
        self.data_dir.join("git")
    }

    /// Returns the folder for the TLS roots that commands with secrets trust.
    pub fn tls_roots_folder(&self) -> PathBuf {
        self.data_dir.join("tls")
    }

    /// Returns the folder in which the uploaded skills of stored agents are cached.
    pub fn uploaded_skills_folder(&self) -> PathBuf {
        self.data_dir.join("uploaded-skills")
    }

    /// Returns the folder for the copies of the files that hooks run.
    pub fn hooks_folder(&self) -> PathBuf {
        self.data_dir.join("hooks")
    }

    pub fn nodes_folder(&self) -> PathBuf {
        self.data_dir.join("nodes")
    }

    /// Creates a temporary file without a name. It is on a real disk, which the system's temporary folder may not be.
    pub fn scratch_file(&self) -> io::Result<fs::File> {
        tempfile::tempfile_in(&self.data_dir)
    }

    /// Returns the folder that holds the folder of each thread.
    pub fn threads_folder(&self) -> PathBuf {
        self.workspace_dir.join(".sessions")
    }

    pub fn bundled(&self) -> &BundledSkills {
        &self.bundled
    }

    pub fn thread_folder(&self, folder: &str) -> ThreadFolder {
        ThreadFolder(self.threads_folder().join(folder))
    }
}

/// The folder that caches one thread's files on this node's disk. The folder need not exist.
#[derive(Clone)]
pub struct ThreadFolder(PathBuf);

impl ThreadFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the folder that has a subfolder for each of the thread's own mounts. See [`stored_mount_name`].
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// Creates the folder, with subfolders for the mounts that most threads have.
    pub fn create(&self) -> io::Result<()> {
        let usual = [AgentPath::workspace(), AgentPath::tmp(), AgentPath::results()];
        usual.iter().try_for_each(|at| create_private(&self.files().join(stored_mount_name(at))))
    }

    /// Returns the folder that holds the folders of the thread's forks. No mount shows it.
    pub fn forks(&self) -> PathBuf {
        self.0.join(FORKS_FOLDER)
    }

    /// Returns a fork's folder, which is laid out as a thread's is.
    pub fn fork(&self, number: usize) -> Self {
        Self(self.forks().join(number.to_string()))
    }

    /// Returns the file that remembers which files on disk are known to be unchanged.
    pub fn stat_cache_file(&self) -> PathBuf {
        self.0.join("stamps")
    }

    /// Returns the file that remembers which files are known to be unchanged in the host folder that is staged at `at`.
    pub fn staged_stat_cache_file(&self, at: &AgentPath) -> PathBuf {
        self.0.join(format!("stamps-of-{}", stored_mount_name(at).display()))
    }

    /// Returns the file that says whether what lies at the cache paths may stay.
    pub fn cache_receipt_file(&self) -> PathBuf {
        self.0.join("cache-receipt")
    }

    /// Returns the folder that holds the local copies of the store mounts and of the file backend.
    pub fn stores(&self) -> PathBuf {
        self.0.join("store")
    }

    /// Returns the folder of the local copy that is mounted at `at`.
    pub fn store(&self, at: &AgentPath) -> PathBuf {
        self.stores().join(stored_mount_name(at))
    }

    /// Returns the mounts whose files are in this folder.
    pub fn mounts(&self, topology: &MountTopology) -> Vec<Mount> {
        let mut mounts = Vec::new();
        for (at, place) in places(topology) {
            let host = match place {
                MountLocation::Thread | MountLocation::Staged(_) => self.files().join(stored_mount_name(&at)),
                MountLocation::Store(_) | MountLocation::Backend => self.store(&at),
                MountLocation::Host(_) => continue,
            };
            mounts.push(Mount {
                writable: at != AgentPath::results(),
                thread_owned: true,
                ..Mount::read_only(at, host)
            });
        }
        mounts
    }
}

/// Returns the name for which [`DiskLayout::thread_folder`] gives the same folder as [`ThreadFolder::fork`].
pub fn fork_folder_name(thread_folder: &str, number: usize) -> String {
    format!("{thread_folder}/{FORKS_FOLDER}/{number}")
}

/// Returns the topology's mounts, followed by the mounts that every thread has.
pub fn places(topology: &MountTopology) -> impl Iterator<Item = (AgentPath, MountLocation)> {
    let listed = topology.0.iter().filter_map(|(at, place)| Some((AgentPath::parse(at).ok()?, place.clone())));
    listed.chain([AgentPath::tmp(), AgentPath::results()].map(|at| (at, MountLocation::Thread)))
}

/// Returns the first component of the stored path of every file in the mount at `at`. These names are stored, so they
/// must never change.
pub fn stored_mount_name(at: &AgentPath) -> PathBuf {
    match at.as_str() {
        "/workspace" => "workspace".into(),
        "/tmp" => "tmp".into(),
        "/holdfast/results" => "results".into(),
        other => format!("mount-{:.16}", blake3::hash(other.as_bytes()).to_hex().as_str()).into(),
    }
}

/// Creates a folder and its parents, which only their owner can access.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
