//! Refuses every isolation tier, because all tiers need Linux.

use std::convert::Infallible;

use super::process::{MountPlaceholders, WarmSandboxes};
use crate::agent::{BadSetting, Isolation};
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::{CommandFailure, ShellUnavailable};
use crate::sandbox::shell::host::HostEnvironment;
use crate::sandbox::shell::host_view::HostView;
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::{Mounts, Permissions};

/// No tier exists on these systems, so this type has no values.
#[derive(Clone, PartialEq)]
pub(in crate::sandbox::shell) struct IsolationTier(Infallible);

impl IsolationTier {
    pub fn find(_: Isolation, _: &HostEnvironment) -> Result<Vec<Self>, ShellUnavailable> {
        Err(ShellUnavailable {
            cause: "it needs Linux".into(),
            remedy: "Run Holdfast in a Linux container, or set `sandbox.isolation: none` to run commands unconfined."
                .into(),
        })
    }

    pub fn isolation(&self) -> Isolation {
        match self.0 {}
    }

    pub fn remedy(&self) -> &'static str {
        match self.0 {}
    }

    pub fn notes(&self, _: &HostView) -> Vec<String> {
        match self.0 {}
    }

    pub fn check_allow_list_support(&self) -> Result<(), &'static str> {
        match self.0 {}
    }

    pub fn check(&self, _: &HostView, _: &Mounts, _: &Permissions) -> Result<(), BadSetting> {
        match self.0 {}
    }

    pub fn confine(
        &self,
        _: &mut LaunchSpec,
        _: &HostView,
        _: &ShellCommand<'_>,
        _: &mut MountPlaceholders,
        _: &WarmSandboxes,
    ) -> Result<(), CommandFailure> {
        match self.0 {}
    }
}
