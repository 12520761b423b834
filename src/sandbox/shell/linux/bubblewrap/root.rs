//! Builds the file tree that a command sees under bubblewrap, as a set of mounts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::options::BubblewrapOptions;
use crate::sandbox::Mounts;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::host_view::{HostPathVisibility, is_canonical, readable_entries};
use crate::sandbox::shell::linux::placeholders::MountPlaceholders;
use crate::sandbox::shell::linux::plan::{
    AccessPlan, CommandAccess, LinkedRepository, hidden_paths_in, mount_point_blocked,
};

/// What is mounted at one path of the command's file tree.
#[derive(Clone)]
pub(super) enum MountLayer {
    Bind {
        host: PathBuf,
        writable: bool,
    },
    Link(PathBuf),
    /// A read-only folder that holds only the layers below it.
    Empty,
    /// Like `Empty`, but writable, and held in memory.
    Scratch,
    /// A file that cannot be opened.
    Blocked,
}

impl MountLayer {
    pub fn read_only(host: impl Into<PathBuf>) -> Self {
        Self::Bind { host: host.into(), writable: false }
    }

    /// Returns the layer that hides `host`, or `None` if there is nothing to hide.
    fn mask(host: &Path) -> Option<Self> {
        is_canonical(host).then(|| if host.is_dir() { Self::Empty } else { Self::Blocked })
    }

    fn is_folder(&self) -> bool {
        match self {
            Self::Bind { host, .. } => host.is_dir(),
            Self::Empty | Self::Scratch => true,
            Self::Link(_) | Self::Blocked => false,
        }
    }
}

/// The host's files that a layer or a pinned folder depends on.
pub(super) struct HostAttachment<'a> {
    pub at: &'a Path,
    /// What the command sees there. A mask has no source.
    pub source: Option<PathBuf>,
    /// What the layer covers, if that is an entry of the host's.
    pub mount_point: Option<PathBuf>,
}

/// The command's file tree, keyed by the paths that the command sees.
#[derive(Default)]
pub(super) struct SandboxRoot {
    pub layers: BTreeMap<PathBuf, MountLayer>,
    /// For each writable layer, the folders in it that lead to other layers. These folders are pinned, because moving
    /// one would uncover a masked path.
    pins: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl SandboxRoot {
    pub fn new(plan: &AccessPlan<'_>, placeholders: &mut MountPlaceholders) -> Result<Self, CommandFailure> {
        let mut root = Self::default();
        let AccessPlan { view, mounts, .. } = plan;
        for (path, visibility) in view.visibilities(mounts) {
            root.add_host_path(path, visibility, mounts);
        }
        for planned in plan.planned_paths() {
            let layer = match planned.access {
                CommandAccess::Hidden if planned.folder => MountLayer::Empty,
                CommandAccess::Hidden => MountLayer::Blocked,
                access => MountLayer::Bind { host: planned.host.clone(), writable: access == CommandAccess::Writable },
            };
            root.layers.insert(planned.at(), layer);
        }
        for mount in mounts.iter() {
            for host in hidden_paths_in(mount, view)? {
                let at = Path::new(mount.at.as_str()).join(host.strip_prefix(&mount.host).unwrap_or(&host));
                // Skip a path that another mount, or a wider mask, already covers.
                let shown = match root.enclosing(&at) {
                    Some((_, MountLayer::Bind { host: top, .. })) => host.starts_with(&top),
                    _ => false,
                };
                // A protected file has a read-only layer of its own, which would show it.
                let is_covered = root.layers.get(&at).is_some_and(
                    |layer| !matches!(layer, MountLayer::Bind { host: bound, .. } if *bound == host && host.is_file()),
                );
                if shown
                    && !is_covered
                    && let Some(mask) = MountLayer::mask(&host)
                {
                    root.layers.insert(at, mask);
                }
            }
        }
        for LinkedRepository { mount, link, writable } in plan.repositories() {
            root.add_git(mount, link, writable);
        }
        for (at, layer) in root.layers.clone() {
            root.ensure_mount_point(&at, layer.is_folder(), placeholders)?;
        }
        Ok(root)
    }

    fn add_host_path(&mut self, path: &Path, visibility: &HostPathVisibility, mounts: &Mounts) {
        // A mount hides the host's files at its path. The exception is toolchains under /tmp, because every command has
        // a mount there.
        if mounts.iter().any(|mount| mount.at.as_str() != "/tmp" && path.starts_with(mount.at.as_str())) {
            return;
        }
        let layer = match visibility {
            HostPathVisibility::Shown => path.exists().then(|| MountLayer::read_only(path)),
            HostPathVisibility::Hidden => MountLayer::mask(path),
            HostPathVisibility::Link(target) => Some(MountLayer::Link(target.clone())),
        };
        let Some(layer) = layer else { return };
        // Toolchains under /tmp go in a folder of their own, which needs only one mount point in the thread's /tmp.
        match path.ancestors().find(|folder| folder.parent() == Some(Path::new("/tmp"))) {
            Some(top) if top != path => drop(self.layers.entry(top.into()).or_insert(MountLayer::Empty)),
            Some(_) if matches!(layer, MountLayer::Link(_)) => return,
            _ => {}
        }
        self.layers.insert(path.into(), layer);
    }

    /// Returns the nearest layer above `at`, with its path.
    fn enclosing(&self, at: &Path) -> Option<(PathBuf, MountLayer)> {
        at.ancestors().skip(1).find_map(|above| Some((above.into(), self.layers.get(above)?.clone())))
    }

    /// Ensures that a mount point exists at `at`, with no link on the way, because bubblewrap would follow the link.
    fn ensure_mount_point(
        &mut self,
        at: &Path,
        folder: bool,
        placeholders: &mut MountPlaceholders,
    ) -> Result<(), CommandFailure> {
        while let Some((above, layer)) = self.enclosing(at) {
            let rest = at.strip_prefix(&above).unwrap_or(at);
            let fits = |host: &Path| is_canonical(&host.join(rest)) && host.join(rest).is_dir() == folder;
            match layer {
                MountLayer::Empty | MountLayer::Scratch => break,
                MountLayer::Bind { host, writable: true } => {
                    placeholders.ensure(&host, rest, folder).map_err(|_| mount_point_blocked(at))?;
                    let parents = at.ancestors().skip(1).take_while(|parent| *parent != above).map(Path::to_owned);
                    self.pins.entry(above.clone()).or_default().extend(parents);
                    break;
                }
                MountLayer::Bind { host, .. } if fits(&host) => break,
                MountLayer::Bind { host, .. } => self.mount_entries_separately(&above, &host),
                MountLayer::Link(_) | MountLayer::Blocked => drop(self.layers.insert(above, MountLayer::Empty)),
            }
        }
        Ok(())
    }

    /// Replaces a read-only folder with an empty folder into which each entry is mounted separately. This is needed
    /// because no mount point can be created in a read-only folder.
    fn mount_entries_separately(&mut self, at: &Path, host: &Path) {
        self.layers.insert(at.into(), MountLayer::Empty);
        for entry in readable_entries(host) {
            let layer = entry.path().read_link().map_or_else(|_| MountLayer::read_only(entry.path()), MountLayer::Link);
            self.layers.entry(at.join(entry.file_name())).or_insert(layer);
        }
    }

    /// Returns the host path that the layers above `at` would show there.
    fn host_path_under(&self, at: &Path) -> Option<PathBuf> {
        let (above, MountLayer::Bind { host, .. }) = self.enclosing(at)? else { return None };
        Some(host.join(at.strip_prefix(above).ok()?))
    }

    pub fn attachments(&self) -> impl Iterator<Item = HostAttachment<'_>> {
        let layers = self.layers.iter().filter_map(|(at, layer)| {
            let source = match layer {
                MountLayer::Bind { host, .. } => Some(host.clone()),
                MountLayer::Empty | MountLayer::Scratch | MountLayer::Blocked => None,
                MountLayer::Link(_) => return None,
            };
            Some(HostAttachment { at, source, mount_point: self.host_path_under(at) })
        });
        let pins = self.pins.values().flatten();
        layers.chain(pins.map(|at| HostAttachment { at, source: self.host_path_under(at), mount_point: None }))
    }

    /// Prepares the tree for a sandbox that outlives its command, which can have nothing mounted on a placeholder.
    /// Removes the layers that only keep a placeholder empty, and returns their paths for each command to cover itself.
    ///
    /// Returns `None`, and changes nothing, if another layer needs a placeholder, or if the tree has a scratch folder,
    /// in which one command could leave files for the next.
    pub fn take_temporary_masks(&mut self, placeholders: &MountPlaceholders) -> Option<Vec<PathBuf>> {
        if self.layers.values().any(|layer| matches!(layer, MountLayer::Scratch)) {
            return None;
        }
        let mut masks = Vec::new();
        if placeholders.is_empty() {
            return Some(masks);
        }
        for HostAttachment { at, source, mount_point } in self.attachments() {
            if !source.iter().chain(&mount_point).any(|host| placeholders.contains(host)) {
                continue;
            }
            let stays_empty = match self.layers.get(at)? {
                MountLayer::Empty => true,
                layer @ MountLayer::Bind { writable: false, .. } => source == mount_point && layer.is_folder(),
                _ => false,
            };
            if !stays_empty || self.layers.keys().any(|other| other != at && other.starts_with(at)) {
                return None;
            }
            masks.push(at.to_owned());
        }
        self.layers.retain(|at, _| !masks.contains(at));
        Some(masks)
    }

    /// Adds the options that build this file tree.
    pub fn add_options(&self, options: &mut BubblewrapOptions) {
        for (at, layer) in &self.layers {
            // A folder cannot be renamed while it is a mount point, even under a mount that covers it. Binding each
            // pinned folder onto itself would also stop files from moving between the folders, and would open paths
            // that commands can change.
            if let (MountLayer::Bind { host, .. }, Some(pins)) =
                (layer, self.pins.get(at).filter(|pins| !pins.is_empty()))
            {
                options.add(&[&"--bind", host, at]);
                pins.iter().rev().for_each(|pin| options.add(&[&"--tmpfs", pin]));
            }
            match layer {
                MountLayer::Bind { host, writable: true } => options.add(&[&"--bind", host, at]),
                MountLayer::Bind { host, writable: false } => options.add(&[&"--ro-bind", host, at]),
                MountLayer::Link(target) => options.add(&[&"--symlink", target, at]),
                MountLayer::Empty | MountLayer::Scratch => options.add(&[&"--tmpfs", at]),
                MountLayer::Blocked => options.add(&[&"--ro-bind", &"/dev/null", at]),
            }
        }
        for (at, _) in self.layers.iter().filter(|(_, layer)| matches!(layer, MountLayer::Empty)) {
            options.add(&[&"--remount-ro", at]);
        }
    }
}
