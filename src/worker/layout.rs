//! Where things are on this node's disk, and which of them no agent may see.

pub(super) mod server_files;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::core::journal::{Place, Topology};
use crate::sandbox::{AgentPath, Mount, Protector};
use crate::skills::Bundled;

/// The folder in the data directory for what is built into the binary.
const BUNDLED: &str = "bundled";

/// The operator's choices. Relative paths start at the working directory.
#[derive(Clone, Debug, Default)]
pub struct HostPaths {
    pub data_dir: PathBuf,
    /// `WORKSPACE_DIR`.
    pub workspace_dir: Option<PathBuf>,
    /// `READONLY_RESOURCE_ROOTS`.
    pub resource_roots: Vec<PathBuf>,
    /// `AGENTIC_AGENT_WORKDIR`.
    pub agent_workdir: Option<PathBuf>,
    /// The file of settings, and the agents' files and folders that it names. No agent may change them.
    pub settings_files: Vec<PathBuf>,
}

pub struct Layout {
    bundled: Bundled,
    data_dir: PathBuf,
    workspace_dir: PathBuf,
    /// Canonical, each with what it is.
    private: Vec<(PathBuf, &'static str)>,
    resources: Vec<Mount>,
    protector: Arc<Protector>,
}

impl Layout {
    /// Creates the folders that are ours. The error is for the operator.
    pub fn open(paths: &HostPaths, database_file: Option<&Path>) -> Result<Self, String> {
        let ours = |path: &Path, what: &str| {
            let made = create_private(path).and_then(|()| path.canonicalize());
            made.map_err(|error| format!("cannot use {} as {what}: {error}", path.display()))
        };
        let data_dir = ours(&paths.data_dir, "the data directory (--data-dir)")?;
        let workspace_dir = paths.workspace_dir.clone().unwrap_or_else(|| data_dir.join("workspaces"));
        let workspace_dir = ours(&workspace_dir, "WORKSPACE_DIR")?;
        let mut private =
            vec![(data_dir.clone(), "the data directory"), (workspace_dir.join(".sessions"), "the threads' folders")];
        if let Some((file, folder)) = database_file.and_then(|file| Some((file, file.parent()?))) {
            let unborn = ours(folder, "the database's folder")?.join(file.file_name().unwrap_or_default());
            let file = file.canonicalize().unwrap_or(unborn);
            for suffix in ["", "-wal", "-shm"] {
                let mut name = file.clone().into_os_string();
                name.push(suffix);
                private.push((name.into(), "the database"));
            }
        }
        let bundled = Bundled::install(&data_dir.join(BUNDLED))?;
        let protector = Protector::new(data_dir.join("protected"));
        protector.recover()?;
        protector.add(server_files::of_server(paths, database_file));
        let mut layout = Self { bundled, data_dir, workspace_dir, private, resources: Vec::new(), protector };
        let roots = paths.resource_roots.iter().map(|root| (root, "READONLY_RESOURCE_ROOTS", false));
        for (root, setting, hide) in
            roots.chain(paths.agent_workdir.iter().map(|it| (it, "AGENTIC_AGENT_WORKDIR", true)))
        {
            let mounts = layout.at_own_path(root, hide).map_err(|why| format!("{setting}: {why}"))?;
            layout.resources.extend(mounts);
        }
        Ok(layout)
    }

    /// Read-only mounts that show a host folder at the path as it was written, and at its canonical one.
    pub(super) fn at_own_path(&self, folder: &Path, hide_dot_files: bool) -> Result<Vec<Mount>, String> {
        let unusable = |why: &dyn std::fmt::Display| format!("cannot use {}: {why}", folder.display());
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
    pub(super) fn check_visible(&self, host: &Path, hide_dot_files: bool) -> Result<(), String> {
        let shows = |private: &Path| match private.strip_prefix(host) {
            Ok(below) => !(hide_dot_files && below.as_os_str().as_encoded_bytes().starts_with(b".")),
            Err(_) => host.starts_with(self.sessions()),
        };
        match self.private.iter().find(|(private, _)| shows(private)) {
            None => Ok(()),
            Some((private, what)) => Err(format!(
                "{} would show the agent {what} ({}); move one of them, as with --data-dir or WORKSPACE_DIR",
                host.display(),
                private.display()
            )),
        }
    }

    /// Refuses a canonical folder of an agent or of skills that lies among the threads' folders.
    pub(super) fn check_apart(&self, source: &Path) -> Result<(), String> {
        if !source.starts_with(&self.workspace_dir) {
            return Ok(());
        }
        let workspace_dir = self.workspace_dir.display();
        let source = source.display();
        Err(format!("WORKSPACE_DIR ({workspace_dir}) is or holds {source}; give it a folder of its own"))
    }

    pub(super) fn private(&self) -> Vec<PathBuf> {
        self.private.iter().map(|(path, _)| path.clone()).collect()
    }

    pub(super) fn protector(&self) -> &Arc<Protector> {
        &self.protector
    }

    pub(super) fn resources(&self) -> &[Mount] {
        &self.resources
    }

    pub(super) fn packs(&self) -> PathBuf {
        self.data_dir.join(BUNDLED)
    }

    /// For the files that stand in for a linked worktree's own in the sandbox.
    pub(super) fn git_stand_ins(&self) -> PathBuf {
        self.data_dir.join("git")
    }

    pub(super) fn nodes(&self) -> PathBuf {
        self.data_dir.join("nodes")
    }

    /// A file with no name, on a real disk.
    pub fn scratch_file(&self) -> io::Result<fs::File> {
        tempfile::tempfile_in(&self.data_dir)
    }

    pub(super) fn sessions(&self) -> PathBuf {
        self.workspace_dir.join(".sessions")
    }

    pub(super) fn bundled(&self) -> &Bundled {
        &self.bundled
    }

    pub fn thread(&self, folder: &str) -> ThreadFolder {
        ThreadFolder(self.sessions().join(folder))
    }
}

/// One thread's cache on this node's disk. It need not exist.
pub struct ThreadFolder(PathBuf);

impl ThreadFolder {
    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Holds a [volume] for each of the thread's own mounts.
    pub(super) fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// With the volumes that most threads have.
    pub(super) fn create(&self) -> io::Result<()> {
        let usual = [AgentPath::workspace(), AgentPath::tmp(), AgentPath::results()];
        usual.iter().try_for_each(|at| create_private(&self.files().join(volume(at))))
    }

    pub(super) fn stamps(&self) -> PathBuf {
        self.0.join("stamps")
    }

    pub(super) fn stores(&self) -> PathBuf {
        self.0.join("store")
    }

    pub(super) fn store(&self, at: &AgentPath) -> PathBuf {
        self.stores().join(volume(at))
    }

    /// The mounts that it holds.
    pub fn mounts(&self, topology: &Topology) -> Vec<Mount> {
        let mount = |(at, place)| {
            let host = match place {
                Place::Thread => self.files().join(volume(&at)),
                Place::Store(_) | Place::Backend => self.store(&at),
                Place::Host(_) => return None,
            };
            Some(Mount { writable: at != AgentPath::results(), own: true, ..Mount::read_only(at, host) })
        };
        places(topology).filter_map(mount).collect()
    }
}

/// The topology's mounts, and those that every thread has.
pub(super) fn places(topology: &Topology) -> impl Iterator<Item = (AgentPath, Place)> {
    let listed = topology.0.iter().filter_map(|(at, place)| Some((AgentPath::parse(at).ok()?, place.clone())));
    listed.chain([AgentPath::tmp(), AgentPath::results()].map(|at| (at, Place::Thread)))
}

/// The first name in the stored path of each file in that mount. It must never change.
pub fn volume(at: &AgentPath) -> PathBuf {
    match at.as_str() {
        "/workspace" => "workspace".into(),
        "/tmp" => "tmp".into(),
        "/holdfast/results" => "results".into(),
        other => format!("mount-{:.16}", blake3::hash(other.as_bytes()).to_hex().as_str()).into(),
    }
}

pub(super) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
