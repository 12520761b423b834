//! Refuses the rules and the mount layouts that a tier cannot enforce, whatever the files are.

use std::path::Path;

use super::super::view::Place;
use super::plan::{Plan, Reach, Spot};
use super::{Tier, landlock};
use crate::agent::{BadSetting, RuleMode};
use crate::sandbox::permissions::{Clause, RuleId, bad_rule};
use crate::sandbox::{AgentPath, Operation};

const OPT_OUT: &str =
    "add `shell: false` to the rule so that it binds the file tools only, or set `sandbox.shell: false`";

/// `plan` is an outline.
pub(super) fn check(tier: &Tier, plan: &Plan<'_>) -> Result<(), BadSetting> {
    let under_landlock = matches!(tier, Tier::Landlock(_));
    for clause in plan.permissions.shell_clauses() {
        if clause.denies() && clause.governs(Operation::Read) && names_system_files(clause, plan, under_landlock) {
            let text = &clause.text;
            let why = format!("{text} covers system files or toolchains, which cannot be hidden from commands");
            return Err(bad_rule(clause.rule, format!("{why}. Name paths in the mounts, {OPT_OUT}")));
        }
        if clause.is_pattern() {
            let holder = plan.holder(Path::new(clause.base.as_str())).map(|spot| (&clause.base, spot));
            let inner = plan.spots().filter(|spot| spot.path.below(&clause.base).is_some());
            let inner = inner.filter(|spot| clause.may_match_below(&spot.path)).map(|spot| (&spot.path, spot));
            for (path, spot) in holder.into_iter().chain(inner) {
                check_pattern(clause, path, spot, plan, under_landlock)?;
            }
        }
    }
    if under_landlock { check_landlock(plan) } else { Ok(()) }
}

/// A rule that starts at the root, as `/**` does, speaks of the mounts alone.
fn names_system_files(clause: &Clause, plan: &Plan<'_>, under_landlock: bool) -> bool {
    let base = Path::new(clause.base.as_str());
    let shown = plan.view.places(plan.mounts).filter(|(_, place)| **place != Place::Hidden).map(|(path, _)| path);
    let more = if under_landlock { [landlock::ALSO_READABLE, landlock::DEVICES] } else { [&["/proc"], &["/dev"][..]] };
    let mut shown = shown.chain(more.into_iter().flatten().map(Path::new));
    base.parent().is_some()
        && plan.mounts.find(&clause.base).is_none()
        && shown.any(|path| path.starts_with(base) || base.starts_with(path))
}

/// Judges a pattern for what it may match in `folder`, which lies in `spot`.
fn check_pattern(
    clause: &Clause,
    folder: &AgentPath,
    spot: &Spot<'_>,
    plan: &Plan<'_>,
    under_landlock: bool,
) -> Result<(), BadSetting> {
    let first = |operation| plan.permissions.shell_clause(clause.rule.list, folder, operation, true);
    let decides =
        |operation| clause.governs(operation) && first(operation).is_none_or(|all| all.rule.index >= clause.rule.index);
    let reads = decides(Operation::Read);
    let writes = decides(Operation::Write);
    let text = &clause.text;
    let message = match (clause.mode, spot.reach) {
        (RuleMode::Deny, Reach::Writable) if under_landlock && (reads || writes) => {
            return Err(inside_writable(clause.rule, text, spot));
        }
        (RuleMode::Deny, Reach::Writable) if writes && !reads => format!(
            "commands cannot be kept from writing to the pattern {text}, which matches files that do not exist yet. \
             Name literal paths or `dir/**`, {OPT_OUT}"
        ),
        (RuleMode::Allow, _)
            if writes && spot.mount.writable && first(Operation::Write).is_some_and(Clause::denies) =>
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

/// Landlock can only grant, and a grant reaches all that is below it.
pub(super) fn check_landlock(plan: &Plan<'_>) -> Result<(), BadSetting> {
    for outer in plan.spots().filter(|spot| spot.reach == Reach::Writable) {
        let refuse = |what: String| {
            let message = format!(
                "Landlock cannot {what} inside the writable {}. Use bubblewrap, keep the two apart, or set \
                 `sandbox.shell: false`",
                outer.path
            );
            Err(BadSetting::new("sandbox.isolation", message))
        };
        let hides_dot_files = outer.mount.hide_dot_files && outer.host == outer.mount.host;
        if hides_dot_files || plan.view.private_in(&outer.host).next().is_some() {
            return refuse("hide private files".into());
        }
        // Mounted at some other path, such a folder is writable through this mount under any tier.
        let within = |spot: &&Spot<'_>| spot.host.starts_with(&outer.host) && spot.path.below(&outer.path).is_some();
        match plan.spots().filter(within).find(|spot| spot.reach != Reach::Writable) {
            Some(Spot { rule: Some(rule), path, .. }) => return Err(inside_writable(*rule, path.as_str(), outer)),
            Some(Spot { path, .. }) => return refuse(format!("keep {path} read-only")),
            None => {}
        }
    }
    Ok(())
}

fn inside_writable(rule: RuleId, denied: &str, outer: &Spot<'_>) -> BadSetting {
    let why = format!("Landlock cannot deny {denied} inside the writable {}", outer.path);
    bad_rule(rule, format!("{why}. Use bubblewrap, {OPT_OUT}"))
}
