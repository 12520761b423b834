//! What an agent sees: its mounts and its skills, in a thread or outside any.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::{self, Layout, server_files};
use crate::agent::{Backing, BadSetting, Context, Definition, Isolation, SkillPlace};
use crate::core::journal::{Place, Topology};
use crate::sandbox::shell::Shell;
use crate::sandbox::{AgentPath, GitLink, Mount, Mounts, Permissions, Sandbox};
use crate::skills::{self, Catalog, HostSkills, Scanner};

pub struct View {
    pub(super) permissions: Arc<Permissions>,
    definition: Arc<Definition>,
    layout: Arc<Layout>,
    scanner: Scanner,
    /// The host folders that are the same for every thread and turn.
    fixed: Vec<Mount>,
    /// For each host folder whose `.git` file is not followed, the reason.
    git_notes: Vec<String>,
}

impl View {
    /// Blocking.
    pub fn new(definition: Arc<Definition>, layout: Arc<Layout>) -> Result<Self, BadSetting> {
        let mut fixed = layout.resources().to_vec();
        if let Some(folder) = definition.file.as_ref().and_then(|file| file.parent()) {
            layout.check_apart(folder).map_err(|why| BadSetting::new("the agent's folder", why))?;
            // Nobody asked for this one, so where it is absent or cannot be shown, it is left out.
            fixed.extend(layout.at_own_path(&folder.join("skills"), false).unwrap_or_default());
        }
        for (at, config) in &definition.mounts {
            let key = if at == AgentPath::workspace().as_str() { "workspace".into() } else { format!("mounts.{at}") };
            let at = AgentPath::parse(at).map_err(|error| BadSetting::new(&key, error.message))?;
            if at == AgentPath::workspace() && definition.code.backend.is_some() && config.backing != Backing::State {
                return Err(BadSetting::new(key, "the file backend keeps /workspace; remove this setting"));
            }
            fixed.retain(|mount| mount.at != at);
            if let Backing::Host(host) = &config.backing {
                layout.check_visible(host, false).map_err(|why| BadSetting::new(key, why))?;
                fixed.push(Mount { writable: config.writable, ..Mount::read_only(at, host.clone()) });
            }
        }
        let git_notes = link_repositories(&mut fixed, &definition, &layout);
        layout.protector().add(server_files::of_agent(&definition));
        fixed.iter_mut().for_each(|mount| layout.protector().protect(mount));
        let permissions = Permissions::new(&definition.permissions, &definition.inherited_permissions)?;
        let has_host_skills = definition.skills.iter().any(|source| matches!(source.place, SkillPlace::Host { .. }))
            || skills::personal_folder(&definition).is_some_and(|folder| folder.exists());
        let sees_host_folders = !fixed.is_empty() || has_host_skills;
        let permissions = Arc::new(if sees_host_folders { permissions.guarding_secrets() } else { permissions });
        Ok(Self { permissions, definition, layout, scanner: Scanner::default(), fixed, git_notes })
    }

    /// For the operator: the host folders in which git does not work in full under that shell.
    pub fn notes(&self, shell: &Shell) -> Vec<String> {
        let mut notes = if shell.isolation() == Isolation::None { Vec::new() } else { self.git_notes.clone() };
        if shell.isolation() == Isolation::Landlock {
            let limits = self.fixed.iter().filter_map(Shell::landlock_git_limit);
            notes.extend(limits.map(|limit| format!("{limit} Bubblewrap has no such limit.")));
        }
        notes
    }

    /// Blocking. Refuses what would fail in every thread.
    pub(super) fn check(&self, shell: Option<&Shell>) -> Result<(), BadSetting> {
        self.catalog()?;
        let topology = self.known_topology(&Context::new());
        let mounts = Mounts::new(self.mounts("any", &topology, &self.host_skills(&topology)?));
        for (place, path) in self.definition.memory.iter().enumerate() {
            if !AgentPath::parse(path).is_ok_and(|path| mounts.find(&path).is_some()) {
                return Err(BadSetting::new(
                    format!("memory[{place}]"),
                    format!("{path} is under no mount; add one to `mounts`"),
                ));
            }
        }
        self.permissions.check_against(&mounts)?;
        shell.map_or(Ok(()), |shell| shell.check(&self.permissions, &mounts))
    }

    /// Where each mount points, for a context. A thread that has a topology `kept` keeps its personal folder, unless
    /// the agent names one. The error says what the context lacks.
    pub fn topology(&self, context: &Context, kept: Option<&Topology>) -> Result<Topology, String> {
        let places = self.places(context, kept).map(|(at, place)| Ok((at, place?)));
        places.collect::<Result<_, _>>().map(Topology)
    }

    /// The same, but a store mount that the context cannot place has an empty namespace.
    pub fn known_topology(&self, context: &Context) -> Topology {
        Topology(
            self.places(context, None).map(|(at, place)| (at, place.unwrap_or(Place::Store(Vec::new())))).collect(),
        )
    }

    fn places(
        &self,
        context: &Context,
        kept: Option<&Topology>,
    ) -> impl Iterator<Item = (String, Result<Place, String>)> {
        let host = |path: &Path| Place::Host(path.to_string_lossy().into_owned());
        let has_backend = self.definition.code.backend.is_some();
        let mounts = self.definition.mounts.iter().map(move |(at, config)| {
            let place = match &config.backing {
                _ if has_backend && at == AgentPath::workspace().as_str() => Ok(Place::Backend),
                Backing::State => Ok(Place::Thread),
                Backing::Store(namespace) => namespace.resolve(context).map(Place::Store),
                Backing::Host(folder) => Ok(host(folder)),
            };
            (at.clone(), place)
        });
        let kept =
            kept.and_then(|kept| kept.0.get(skills::PERSONAL)).filter(|_| self.definition.user_skills_dir.is_none());
        let personal =
            skills::personal_folder(&self.definition).map(|folder| kept.cloned().unwrap_or_else(|| host(&folder)));
        let listed = self.definition.skills.iter().filter_map(move |source| match &source.place {
            SkillPlace::Host { dir, .. } => Some((skills::mount_point(dir), Ok(host(dir)))),
            SkillPlace::Seen(_) => None,
        });
        mounts.chain(listed).chain(personal.map(|place| (skills::PERSONAL.to_owned(), Ok(place))))
    }

    /// Blocking. The skills in host folders, as they are now.
    pub fn host_skills(&self, topology: &Topology) -> Result<HostSkills, BadSetting> {
        self.scan(&self.definition, topology)
    }

    /// The same, without the listed sources that have gone. A turn that has begun, and the thread's owner, do without.
    pub fn remaining_host_skills(&self, topology: &Topology) -> Result<HostSkills, BadSetting> {
        self.host_skills(topology).or_else(|_| {
            let mut definition = Definition::clone(&self.definition);
            definition
                .skills
                .retain(|source| !matches!(&source.place, SkillPlace::Host { dir, .. } if dir.read_dir().is_err()));
            self.scan(&definition, topology)
        })
    }

    fn scan(&self, definition: &Definition, topology: &Topology) -> Result<HostSkills, BadSetting> {
        // The topology is the main agent's, and a subagent may name a folder of its own.
        let personal = skills::personal_folder(definition).map(|own| match topology.0.get(skills::PERSONAL) {
            Some(Place::Host(kept)) if definition.user_skills_dir.is_none() => PathBuf::from(kept),
            _ => own,
        });
        let admit = |host: &Path| self.layout.check_apart(host).and_then(|()| self.layout.check_visible(host, false));
        let bundled = self.layout.bundled();
        self.scanner.scan_host(&skills::Sources { definition, bundled, personal: personal.as_deref(), admit: &admit })
    }

    /// Blocking. The skills that a new thread would find before it has any files.
    pub fn catalog(&self) -> Result<Catalog, BadSetting> {
        let skills = self.host_skills(&self.known_topology(&Context::new()))?;
        let sandbox = Sandbox::new(Mounts::new(self.host_mounts(&skills).collect()), None);
        skills.complete(&sandbox.with_permissions(self.permissions.clone()), false)
    }

    /// All that the agent sees in the thread that has that folder.
    pub fn mounts(&self, folder: &str, topology: &Topology, skills: &HostSkills) -> Vec<Mount> {
        let own = self.layout.thread(folder).mounts(topology).into_iter().map(|mount| {
            let writable =
                self.definition.mounts.get(mount.at.as_str()).map_or(mount.writable, |config| config.writable);
            Mount { writable, ..mount }
        });
        self.host_mounts(skills).chain(own).collect()
    }

    fn host_mounts(&self, skills: &HostSkills) -> impl Iterator<Item = Mount> {
        let skills = skills.mounts().iter().filter_map(|mount| {
            let read_only = Mount::read_only(AgentPath::parse(&mount.at).ok()?, mount.host.clone());
            let mut mount = Mount { writable: mount.writable, ..read_only };
            self.layout.protector().protect(&mut mount);
            Some(mount)
        });
        self.fixed.iter().cloned().chain(skills)
    }

    /// Where a file would be kept that the thread's owner put at `path`. `None` where they may not.
    pub fn destination(&self, path: &AgentPath, topology: &Topology) -> Option<Place> {
        let own = layout::places(topology)
            .filter(|(at, place)| !matches!(place, Place::Host(_)) && *at != AgentPath::results());
        let host =
            |mount: &Mount| (mount.at.clone(), mount.writable.then(|| Place::Host(mount.host.display().to_string())));
        let all: Vec<_> = self.fixed.iter().map(host).chain(own.map(|(at, place)| (at, Some(place)))).collect();
        let is_above_a_mount = all.iter().any(|(at, _)| at.below(path).is_some());
        let holders = all.into_iter().filter(|(at, _)| !is_above_a_mount && path.below(at).is_some());
        holders.max_by(|a, b| a.0.cmp(&b.0))?.1
    }
}

/// Blocking. Gives each of the agent's host folders that is a linked worktree, or a submodule's checkout, its
/// repository. Returns a note for each `.git` file that is not followed.
fn link_repositories(mounts: &mut [Mount], definition: &Definition, layout: &Layout) -> Vec<String> {
    let folders = definition.mounts.values().filter_map(|config| match &config.backing {
        Backing::Host(folder) if config.writable => Some(folder.as_path()),
        _ => None,
    });
    let skills = definition.skills.iter().filter_map(|source| match &source.place {
        SkillPlace::Host { dir, writable: true, .. } => Some(dir.as_path()),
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
            Err(why) => {
                notes.push(format!("Git will not work in {}, whose .git file is not followed: {why}.", mount.at))
            }
        }
    }
    notes
}
