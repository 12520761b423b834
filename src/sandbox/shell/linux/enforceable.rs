//! Refuses the rules and the mount layouts that a tier cannot enforce, regardless of which files exist.

use std::path::Path;

use super::landlock_paths::{ALSO_READABLE, DEVICES};
use super::plan::{AccessPlan, CommandAccess, PlannedPath};
use crate::agent::{BadSetting, Isolation, PermissionMode};
use crate::sandbox::permissions::{PermissionRuleId, RuleClause, bad_rule};
use crate::sandbox::shell::host_view::HostPathVisibility;
use crate::sandbox::{AgentPath, FileOperation};

const OPT_OUT: &str =
    "add `shell: false` to the rule so that it binds the file tools only, or set `sandbox.shell: false`";

/// Checks a plan that was built by [`AccessPlan::outline`].
pub(super) fn check(isolation: Isolation, plan: &AccessPlan<'_>) -> Result<(), BadSetting> {
    let under_landlock = isolation == Isolation::Landlock;
    for clause in plan.permissions.shell_clauses() {
        if clause.denies() && clause.applies_to(FileOperation::Read) && names_system_files(clause, plan, under_landlock)
        {
            let text = &clause.text;
            let why = format!("{text} covers system files or toolchains, which cannot be hidden from commands");
            return Err(bad_rule(clause.rule, format!("{why}. Name paths in the mounts, {OPT_OUT}")));
        }
        if clause.is_pattern() {
            let enclosing = plan.enclosing(Path::new(clause.base.as_str())).map(|planned| (&clause.base, planned));
            let inner = plan.planned_paths().filter(|planned| planned.path.below(&clause.base).is_some());
            let inner =
                inner.filter(|planned| clause.may_match_below(&planned.path)).map(|planned| (&planned.path, planned));
            for (path, planned) in enclosing.into_iter().chain(inner) {
                check_pattern(clause, path, planned, plan, under_landlock)?;
            }
        }
    }
    if under_landlock { check_landlock(plan) } else { Ok(()) }
}

/// Whether a clause covers system files or toolchains. A rule that starts at the root, such as `/**`, applies only to
/// the mounts.
fn names_system_files(clause: &RuleClause, plan: &AccessPlan<'_>, under_landlock: bool) -> bool {
    let base = Path::new(clause.base.as_str());
    let shown = plan
        .view
        .visibilities(plan.mounts)
        .filter(|(_, visibility)| **visibility != HostPathVisibility::Hidden)
        .map(|(path, _)| path);
    let more = if under_landlock { [ALSO_READABLE, DEVICES] } else { [&["/proc"], &["/dev"][..]] };
    let mut shown = shown.chain(more.into_iter().flatten().map(Path::new));
    base.parent().is_some()
        && plan.mounts.find(&clause.base).is_none()
        && shown.any(|path| path.starts_with(base) || base.starts_with(path))
}

/// Checks whether a pattern can be enforced for the paths that it may match in `folder`, which lies in `planned`.
fn check_pattern(
    clause: &RuleClause,
    folder: &AgentPath,
    planned: &PlannedPath<'_>,
    plan: &AccessPlan<'_>,
    under_landlock: bool,
) -> Result<(), BadSetting> {
    let first = |operation| plan.permissions.shell_clause(clause.rule.list, folder, operation, true);
    let decides = |operation| {
        clause.applies_to(operation) && first(operation).is_none_or(|all| all.rule.index >= clause.rule.index)
    };
    let reads = decides(FileOperation::Read);
    let writes = decides(FileOperation::Write);
    let text = &clause.text;
    let message = match (clause.mode, planned.access) {
        (PermissionMode::Deny, CommandAccess::Writable) if under_landlock && (reads || writes) => {
            return Err(inside_writable(clause.rule, text, planned));
        }
        (PermissionMode::Deny, CommandAccess::Writable) if writes && !reads => format!(
            "commands cannot be kept from writing to the pattern {text}, which matches files that do not exist yet. \
             Name literal paths or `dir/**`, {OPT_OUT}"
        ),
        (PermissionMode::Allow, _)
            if writes && planned.mount.writable && first(FileOperation::Write).is_some_and(RuleClause::denies) =>
        {
            format!(
                "commands cannot be let write to the pattern {text} inside {folder}, which a later rule denies. Name \
                 literal paths or `dir/**`, put the deny first, {OPT_OUT}"
            )
        }
        _ => return Ok(()),
    };
    Err(bad_rule(clause.rule, message))
}

/// Refuses any restriction inside a writable path. Landlock can only grant access, and a grant covers everything below
/// its path.
pub(super) fn check_landlock(plan: &AccessPlan<'_>) -> Result<(), BadSetting> {
    for outer in plan.planned_paths().filter(|planned| planned.access == CommandAccess::Writable) {
        let refuse = |what: String| {
            let message = format!(
                "Landlock cannot {what} inside the writable {}. Use bubblewrap, keep the two apart, or set \
                 `sandbox.shell: false`",
                outer.path
            );
            Err(BadSetting::new("sandbox.isolation", message))
        };
        let hides_dot_files = outer.mount.hide_dot_files && outer.host == outer.mount.host;
        if let Some(file) =
            outer.mount.hidden_files.iter().find(|file| outer.mount.host.join(file).starts_with(&outer.host))
        {
            return refuse(format!("hide the agent's {}", file.display()));
        }
        if hides_dot_files || plan.view.private_in(&outer.host).next().is_some() {
            return refuse("hide private files".into());
        }
        // A folder that is mounted at some other path is writable through this mount under every tier, so it does not
        // count.
        let within = |planned: &&PlannedPath<'_>| {
            planned.host.starts_with(&outer.host) && planned.path.below(&outer.path).is_some()
        };
        match plan.planned_paths().filter(within).find(|planned| planned.access != CommandAccess::Writable) {
            Some(PlannedPath { rule: Some(rule), path, .. }) => {
                return Err(inside_writable(*rule, path.as_str(), outer));
            }
            Some(PlannedPath { path, .. }) => return refuse(format!("keep {path} read-only")),
            None => {}
        }
    }
    Ok(())
}

fn inside_writable(rule: PermissionRuleId, denied: &str, outer: &PlannedPath<'_>) -> BadSetting {
    let why = format!("Landlock cannot deny {denied} inside the writable {}", outer.path);
    bad_rule(rule, format!("{why}. Use bubblewrap, {OPT_OUT}"))
}
