//! The layers that show a linked worktree's or a submodule's repository to git.
//!
//! The repository appears in a scratch folder. Git can make its lock files there, beside settings that it cannot change.

use std::path::{Path, PathBuf};

use super::{Layer, Root};
use crate::sandbox::Mount;
use crate::sandbox::git::{GitLink, MIRROR, SHARED_HISTORY, SHARED_SETTINGS, StandIn, follow, mirrored};
use crate::sandbox::shell::view::is_canonical;

impl Root {
    pub(super) fn add_git(&mut self, mount: &Mount, link: &GitLink, writable: bool) {
        let at = Path::new(mount.at.as_str());
        // Nothing can be mounted on a link to keep it as it is.
        let writable = writable && !link.protected().iter().any(|(name, _)| link.git_dir.join(name).is_symlink());
        let stand_in = |stand_in| Layer::read_only(link.stand_in(stand_in));
        self.layers.insert(MIRROR.into(), Layer::Scratch);
        self.layers.insert(at.join(".git"), stand_in(StandIn::Pointer));
        // A submodule's settings name its checkout by a relative path.
        self.layers.insert(mirrored(&mount.host), Layer::Link(at.into()));
        self.mirror(&link.git_dir, writable);

        if let Some(common_dir) = &link.common_dir {
            // Otherwise `git gc` would move the branches into a file that is gone when the command ends.
            self.layers.insert(mirrored(&common_dir.join("packed-refs")), stand_in(StandIn::Empty));
            // Otherwise `git worktree prune` would take the worktree for deleted.
            self.layers.insert(mirrored(&link.git_dir.join("gitdir")), stand_in(StandIn::BackPointer));
            for name in SHARED_SETTINGS {
                self.mirror(&common_dir.join(name), false);
            }
            for name in SHARED_HISTORY {
                self.mirror(&common_dir.join(name), writable);
            }
        }
        // Those that are missing are covered too, or a command could make them.
        for (name, is_folder) in link.protected().iter().filter(|_| writable) {
            let host = link.git_dir.join(name);
            self.layers.insert(mirrored(&host), if *is_folder { Layer::Empty } else { stand_in(StandIn::Empty) });
            self.mirror(&host, false);
        }
        self.add_way_from(mount, link.repository());
    }

    /// Shows nothing for what is missing, or is a link.
    fn mirror(&mut self, host: &Path, writable: bool) {
        if is_canonical(host) {
            self.layers.insert(mirrored(host), Layer::Bind { host: host.into(), writable });
        }
    }

    /// The `.git` files of submodules within the mount name the repository by relative paths. This puts a link where
    /// those lead, if that place is free.
    fn add_way_from(&mut self, mount: &Mount, repository: &Path) {
        let way_from = |(levels, above)| Some((levels, repository.strip_prefix(above).ok()?));
        let Some((levels, rest)) = mount.host.ancestors().enumerate().find_map(way_from) else { return };
        let up: PathBuf = std::iter::repeat_n("..", levels).collect();
        let at = follow(Path::new(mount.at.as_str()), up.join(rest));
        let is_taken = |other: &Path| other.starts_with(&at) || at.starts_with(other);
        if !self.layers.keys().map(PathBuf::as_path).chain(["/dev", "/proc"].map(Path::new)).any(is_taken) {
            self.layers.insert(at, Layer::Link(mirrored(repository)));
        }
    }
}
