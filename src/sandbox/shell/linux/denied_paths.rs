//! Defines [`DeniedPaths`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::placeholders::MountPlaceholders;
use super::plan::{AccessPlan, CommandAccess};
use crate::sandbox::protection::FileIdentity;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::host_view::HostView;
use crate::sandbox::{Mounts, Permissions};

/// The files and folders that the permissions keep from a command at one moment, by host path.
///
/// A sandbox covers only what existed when its command started. That is enough for a command that soon ends, but a
/// background process would go on to find the files that came later.
#[derive(Default)]
pub(in crate::sandbox::shell) struct DeniedPaths(BTreeMap<PathBuf, (CommandAccess, Option<FileIdentity>)>);

impl DeniedPaths {
    /// `host_paths` says whether links are written with host paths. This blocks.
    pub fn find(
        mounts: &Mounts,
        permissions: &Permissions,
        view: &HostView,
        host_paths: bool,
        placeholders: &mut MountPlaceholders,
    ) -> Result<Self, CommandFailure> {
        if !permissions.shell_clauses().any(|clause| clause.denies()) {
            return Ok(Self::default());
        }
        let plan = AccessPlan::new(mounts, permissions, view).survey(placeholders, host_paths)?;
        let denied = plan.planned_paths().filter(|planned| planned.rule.is_some());
        Ok(Self(denied.map(|path| (path.host.clone(), (path.access, FileIdentity::of(&path.host)))).collect()))
    }

    /// Whether a sandbox that was built for these paths covers all of the `later` ones.
    pub fn covers(&self, later: &Self) -> bool {
        later.0.iter().all(|(host, denied)| self.0.get(host) == Some(denied))
    }
}
