//! Adds the layers that show a linked worktree's or a submodule's repository to git.
//!
//! The repository appears in a scratch folder. Git can create its lock files there, beside settings that it cannot
//! change.

use std::path::{Path, PathBuf};

use super::root::{MountLayer, SandboxRoot};
use crate::sandbox::git::{GIT_MIRROR, GitStandInFile, SHARED_HISTORY, SHARED_SETTINGS, join_lexically, mirrored};
use crate::sandbox::shell::host_view::is_canonical;
use crate::sandbox::{GitLink, Mount};

impl SandboxRoot {
    pub(super) fn add_git(&mut self, mount: &Mount, link: &GitLink, writable: bool) {
        let at = Path::new(mount.at.as_str());
        // Nothing can be mounted on a link, so a protected entry that is a link could not be kept unchanged.
        let writable =
            writable && !link.protected_entries().iter().any(|entry| link.git_dir.join(entry.name).is_symlink());
        let stand_in = |stand_in| MountLayer::read_only(link.stand_in(stand_in));
        self.layers.insert(GIT_MIRROR.into(), MountLayer::Scratch);
        self.layers.insert(at.join(".git"), stand_in(GitStandInFile::Pointer));
        // A submodule's settings name its checkout by a relative path.
        self.layers.insert(mirrored(&mount.host), MountLayer::Link(at.into()));
        self.mirror(&link.git_dir, writable);

        if let Some(common_dir) = &link.common_dir {
            // Otherwise `git gc` would move the branches into a file that is gone when the command ends.
            self.layers.insert(mirrored(&common_dir.join("packed-refs")), stand_in(GitStandInFile::Empty));
            // Otherwise `git worktree prune` would consider the worktree deleted.
            self.layers.insert(mirrored(&link.git_dir.join("gitdir")), stand_in(GitStandInFile::BackPointer));
            for name in SHARED_SETTINGS {
                self.mirror(&common_dir.join(name), false);
            }
            for name in SHARED_HISTORY {
                self.mirror(&common_dir.join(name), writable);
            }
        }
        if writable {
            // Missing entries are covered too, because otherwise a command could create them.
            for entry in link.protected_entries() {
                let host = link.git_dir.join(entry.name);
                self.layers.insert(
                    mirrored(&host),
                    if entry.is_folder { MountLayer::Empty } else { stand_in(GitStandInFile::Empty) },
                );
                self.mirror(&host, false);
            }
        }
        self.add_relative_link(mount, link.repository());
    }

    /// Mounts a host path at its mirrored path. A path that is missing or is a link is skipped.
    fn mirror(&mut self, host: &Path, writable: bool) {
        if is_canonical(host) {
            self.layers.insert(mirrored(host), MountLayer::Bind { host: host.into(), writable });
        }
    }

    /// The `.git` files of submodules within the mount name the repository by relative paths. This adds a link at the
    /// place that those paths lead to, if that place is free.
    fn add_relative_link(&mut self, mount: &Mount, repository: &Path) {
        let mut ancestors = mount.host.ancestors().enumerate();
        let common = ancestors.find_map(|(levels, above)| Some((levels, repository.strip_prefix(above).ok()?)));
        let Some((levels, rest)) = common else { return };
        let up: PathBuf = std::iter::repeat_n("..", levels).collect();
        let at = join_lexically(Path::new(mount.at.as_str()), up.join(rest));
        let is_taken = |other: &Path| other.starts_with(&at) || at.starts_with(other);
        if !self.layers.keys().map(PathBuf::as_path).chain(["/dev", "/proc"].map(Path::new)).any(is_taken) {
            self.layers.insert(at, MountLayer::Link(mirrored(repository)));
        }
    }
}
