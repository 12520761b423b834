//! Works out which mounts and skills an agent sees, both within a thread and outside any thread.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::{self, DiskLayout, server_files};
use super::seed::SourceFolder;
use crate::agent::{
    AgentDefinition, BadSetting, ExecutionContext, Isolation, MountBacking, PermissionRule, SkillSourceLocation,
};
use crate::core::journal::{MountLocation, MountTopology};
use crate::sandbox::shell::Shell;
use crate::sandbox::{AgentPath, GitLink, Mount, Mounts, Permissions, Sandbox};
use crate::skills::{self, HostSkills, SkillCatalog, SkillScanner};

/// One agent's view of files: its mounts, its skills and its permissions.
pub struct AgentFileView {
    pub permissions: Arc<Permissions>,
    definition: Arc<AgentDefinition>,
    layout: Arc<DiskLayout>,
    scanner: SkillScanner,
    /// The host folders that are the same for every thread and turn.
    fixed_mounts: Vec<Mount>,
    /// The host folders of which each thread has a copy. No sandbox of a thread has them.
    pub staged_folders: Vec<StagedFolder>,
    /// A note with the reason for each host folder whose `.git` file is not followed.
    git_notes: Vec<String>,
}

/// A writable host folder under `review: effects`.
pub struct StagedFolder {
    /// The mount that the folder would have if it were not staged.
    pub mount: Mount,
    pub source: SourceFolder,
}

impl AgentFileView {
    /// Checks the agent's host folders, and protects the server's files within them. This function blocks.
    pub fn new(definition: Arc<AgentDefinition>, layout: Arc<DiskLayout>) -> Result<Self, BadSetting> {
        Self::with_more_rules(definition, layout, &[])
    }

    /// Like [`Self::new`]. Each list in `more_rules` binds the agent as an inherited list does.
    pub fn with_more_rules(
        definition: Arc<AgentDefinition>,
        layout: Arc<DiskLayout>,
        more_rules: &[Vec<PermissionRule>],
    ) -> Result<Self, BadSetting> {
        let mut fixed_mounts = layout.resources().to_vec();
        if let Some(folder) = definition.file.as_ref().and_then(|file| file.parent()) {
            layout.check_apart(folder).map_err(|reason| BadSetting::new("the agent's folder", reason))?;
            // Nobody asked for the `skills` folder to be mounted, so it is left out if it is absent or cannot be shown.
            fixed_mounts.extend(layout.at_own_path(&folder.join("skills"), false).unwrap_or_default());
        }
        for (at, config) in &definition.mounts {
            let key = if at == AgentPath::workspace().as_str() { "workspace".into() } else { format!("mounts.{at}") };
            let at = AgentPath::parse(at).map_err(|error| BadSetting::new(&key, error.message))?;
            if at == AgentPath::workspace()
                && definition.code.backend.is_some()
                && config.backing != MountBacking::State
            {
                return Err(BadSetting::new(key, "the file backend keeps /workspace; remove this setting"));
            }
            fixed_mounts.retain(|mount| mount.at != at);
            if let MountBacking::Host(host) = &config.backing {
                // A copy leaves out the server's data.
                if !definition.stages(config) || host.starts_with(layout.threads_folder()) {
                    layout.check_visible(host, false).map_err(|reason| BadSetting::new(key, reason))?;
                }
                fixed_mounts.push(Mount { writable: config.writable, ..Mount::read_only(at, host.clone()) });
            }
        }
        let git_notes = link_repositories(&mut fixed_mounts, &definition, &layout);
        layout.protector().add(server_files::of_agent(&definition));
        fixed_mounts.iter_mut().for_each(|mount| layout.protector().protect(mount));
        let other_lists = [definition.inherited_permissions.as_slice(), more_rules].concat();
        let permissions = Permissions::new(&definition.permissions, &other_lists)?;
        let has_host_skills =
            definition.skills.iter().any(|source| matches!(source.location, SkillSourceLocation::Host { .. }))
                || skills::personal_folder(&definition).is_some_and(|folder| folder.exists());
        let sees_host_folders = !fixed_mounts.is_empty() || has_host_skills;
        let permissions = Arc::new(if sees_host_folders { permissions.guarding_secrets() } else { permissions });
        let is_staged =
            |mount: &mut Mount| definition.mounts.get(mount.at.as_str()).is_some_and(|it| definition.stages(it));
        let stage = |mount: Mount| StagedFolder {
            source: SourceFolder::staged(mount.at.clone(), mount.host.clone(), layout.clone(), permissions.clone()),
            mount,
        };
        let staged_folders = fixed_mounts.extract_if(.., is_staged).map(stage).collect();
        for mount in fixed_mounts.iter().filter(|mount| mount.writable) {
            layout.folder_writer().note_direct_mount(&mount.host);
        }
        let scanner = SkillScanner::default();
        Ok(Self { permissions, definition, layout, scanner, fixed_mounts, staged_folders, git_notes })
    }

    /// Returns notes for the operator about the host folders in which git does not fully work under this shell.
    pub fn notes(&self, shell: &Shell) -> Vec<String> {
        let mut notes = if shell.isolation() == Isolation::None { Vec::new() } else { self.git_notes.clone() };
        if shell.isolation() == Isolation::Landlock {
            let limits = self.fixed_mounts.iter().filter_map(Shell::landlock_git_limit);
            notes.extend(limits.map(|limit| format!("{limit} Bubblewrap has no such limit.")));
        }
        notes
    }

    /// Refuses settings that would fail in every thread. This function blocks.
    pub fn check(&self, shell: Option<&Shell>) -> Result<(), BadSetting> {
        self.catalog()?;
        let topology = self.known_topology(&ExecutionContext::new());
        let mounts = Mounts::new(self.mounts("any", &topology, &self.host_skills(&topology)?));
        for (index, path) in self.definition.memory.iter().enumerate() {
            if !AgentPath::parse(path).is_ok_and(|path| mounts.find(&path).is_some()) {
                return Err(BadSetting::new(
                    format!("memory[{index}]"),
                    format!("{path} is under no mount; add one to `mounts`"),
                ));
            }
        }
        self.permissions.check_against(&mounts)?;
        shell.map_or(Ok(()), |shell| shell.check(&self.permissions, &mounts))
    }

    /// Returns where each mount points for a context. A thread that has a `previous` topology keeps its folder of
    /// personal skills, unless the agent names such a folder. The error says what the context lacks.
    pub fn topology(
        &self,
        context: &ExecutionContext,
        previous: Option<&MountTopology>,
    ) -> Result<MountTopology, String> {
        let places = self.places(context, previous).map(|(at, place)| Ok((at, place?)));
        places.collect::<Result<_, _>>().map(MountTopology)
    }

    /// Like [`Self::topology`], but a store mount that the context cannot resolve gets an empty namespace.
    pub fn known_topology(&self, context: &ExecutionContext) -> MountTopology {
        MountTopology(
            self.places(context, None)
                .map(|(at, place)| (at, place.unwrap_or(MountLocation::Store(Vec::new()))))
                .collect(),
        )
    }

    fn places(
        &self,
        context: &ExecutionContext,
        previous: Option<&MountTopology>,
    ) -> impl Iterator<Item = (String, Result<MountLocation, String>)> {
        let host = |path: &Path| MountLocation::Host(path.to_string_lossy().into_owned());
        let has_backend = self.definition.code.backend.is_some();
        let mounts = self.definition.mounts.iter().map(move |(at, config)| {
            let place = match &config.backing {
                _ if has_backend && at == AgentPath::workspace().as_str() => Ok(MountLocation::Backend),
                MountBacking::State => Ok(MountLocation::Thread),
                MountBacking::Store(namespace) => namespace.resolve(context).map(MountLocation::Store),
                MountBacking::Host(folder) if self.definition.stages(config) => {
                    Ok(MountLocation::Staged(folder.to_string_lossy().into_owned()))
                }
                MountBacking::Host(folder) => Ok(host(folder)),
            };
            (at.clone(), place)
        });
        let names_personal_folder = self.definition.user_skills_dir.is_some();
        let previous = if names_personal_folder {
            None
        } else {
            previous.and_then(|previous| previous.0.get(skills::PERSONAL_SKILLS_PATH))
        };
        let personal =
            skills::personal_folder(&self.definition).map(|folder| previous.cloned().unwrap_or_else(|| host(&folder)));
        let listed = self.definition.skills.iter().filter_map(move |source| match &source.location {
            SkillSourceLocation::Host { dir, .. } => Some((skills::mount_point(dir), Ok(host(dir)))),
            // Uploaded skills are the same on every node, wherever it keeps them.
            SkillSourceLocation::AgentPath(_) | SkillSourceLocation::Uploaded(_) => None,
        });
        mounts.chain(listed).chain(personal.map(|place| (skills::PERSONAL_SKILLS_PATH.to_owned(), Ok(place))))
    }

    /// Returns the skills that are in host folders at this moment. This function blocks.
    pub fn host_skills(&self, topology: &MountTopology) -> Result<HostSkills, BadSetting> {
        self.scan(&self.definition, topology)
    }

    /// Like [`Self::host_skills`], but skips the listed sources that have disappeared. A turn that has already begun,
    /// and the thread's owner, go on without those sources.
    pub fn remaining_host_skills(&self, topology: &MountTopology) -> Result<HostSkills, BadSetting> {
        self.host_skills(topology).or_else(|_| {
            let mut definition = AgentDefinition::clone(&self.definition);
            definition.skills.retain(
                |source| !matches!(&source.location, SkillSourceLocation::Host { dir, .. } if dir.read_dir().is_err()),
            );
            self.scan(&definition, topology)
        })
    }

    fn scan(&self, definition: &AgentDefinition, topology: &MountTopology) -> Result<HostSkills, BadSetting> {
        // The topology is the main agent's, and a subagent may name a folder of its own.
        let personal =
            skills::personal_folder(definition).map(|own| match topology.0.get(skills::PERSONAL_SKILLS_PATH) {
                Some(MountLocation::Host(previous)) if definition.user_skills_dir.is_none() => PathBuf::from(previous),
                _ => own,
            });
        let check_mount =
            |host: &Path| self.layout.check_apart(host).and_then(|()| self.layout.check_visible(host, false));
        let bundled = self.layout.bundled();
        self.scanner.scan_host(&skills::SkillScanRequest {
            definition,
            bundled,
            personal: personal.as_deref(),
            check_mount: &check_mount,
        })
    }

    /// Returns the skills that a new thread would find before it has any files. This function blocks.
    pub fn catalog(&self) -> Result<SkillCatalog, BadSetting> {
        let skills = self.host_skills(&self.known_topology(&ExecutionContext::new()))?;
        // A new thread's copy of a staged folder has the same skills as the folder.
        let staged = self.staged_folders.iter().map(|folder| self.layout.hiding_env_files(folder.mount.clone()));
        let sandbox = Sandbox::new(Mounts::new(self.host_mounts(&skills).chain(staged).collect()), None);
        skills.build_catalog(&sandbox.with_permissions(self.permissions.clone()), false)
    }

    /// Returns all the mounts that the agent sees in the thread whose folder has this name.
    pub fn mounts(&self, folder: &str, topology: &MountTopology, skills: &HostSkills) -> Vec<Mount> {
        let own = self.layout.thread_folder(folder).mounts(topology).into_iter().map(|mount| {
            let writable =
                self.definition.mounts.get(mount.at.as_str()).map_or(mount.writable, |config| config.writable);
            Mount { writable, ..mount }
        });
        self.host_mounts(skills).chain(own).collect()
    }

    fn host_mounts(&self, skills: &HostSkills) -> impl Iterator<Item = Mount> {
        let skills = skills.mounts().iter().filter_map(|mount| {
            let read_only = Mount::read_only(AgentPath::parse(&mount.agent_path).ok()?, mount.host.clone());
            let mut mount = Mount { writable: mount.writable, ..read_only };
            self.layout.protector().protect(&mut mount);
            Some(mount)
        });
        self.fixed_mounts.iter().cloned().chain(skills).map(|mount| self.layout.hiding_env_files(mount))
    }

    /// Returns where a file would be stored if the thread's owner wrote it at `path`, or `None` if the owner may not
    /// write there.
    pub fn destination(&self, path: &AgentPath, topology: &MountTopology) -> Option<MountLocation> {
        let own = layout::places(topology)
            .filter(|(at, place)| !matches!(place, MountLocation::Host(_)) && *at != AgentPath::results());
        let host = |mount: &Mount| {
            (mount.at.clone(), mount.writable.then(|| MountLocation::Host(mount.host.display().to_string())))
        };
        let all: Vec<_> = self.fixed_mounts.iter().map(host).chain(own.map(|(at, place)| (at, Some(place)))).collect();
        let is_above_a_mount = all.iter().any(|(at, _)| at.below(path).is_some());
        if is_above_a_mount {
            return None;
        }
        let enclosing_mounts = all.into_iter().filter(|(at, _)| path.below(at).is_some());
        enclosing_mounts.max_by(|a, b| a.0.cmp(&b.0))?.1
    }
}

/// Attaches the repository to each of the agent's host folders that is a linked worktree or a submodule's checkout.
/// Returns a note for each `.git` file that is not followed. This function blocks.
fn link_repositories(mounts: &mut [Mount], definition: &AgentDefinition, layout: &DiskLayout) -> Vec<String> {
    let folders = definition.mounts.values().filter_map(|config| match &config.backing {
        MountBacking::Host(folder) if config.writable => Some(folder.as_path()),
        _ => None,
    });
    let skills = definition.skills.iter().filter_map(|source| match &source.location {
        SkillSourceLocation::Host { dir, writable: true, .. } => Some(dir.as_path()),
        _ => None,
    });
    let writable: Vec<&Path> = folders.chain(skills).collect();
    let find = |mount: &Mount| {
        let Some(link) = GitLink::find(mount, &writable, &layout.git_stand_ins())? else { return Ok(None) };
        layout.check_visible(link.repository(), false).map(|()| Some(Arc::new(link)))
    };
    let mut notes = Vec::new();
    for mount in mounts.iter_mut().filter(|mount| definition.mounts.contains_key(mount.at.as_str())) {
        match find(mount) {
            Ok(link) => mount.git = link,
            Err(reason) => {
                notes.push(format!("Git will not work in {}, whose .git file is not followed: {reason}.", mount.at))
            }
        }
    }
    notes
}
