//! Refuses a `deny` or `interrupt` rule that can match nothing, because such a rule only appears to protect something.

use std::path::Path;

use globset::GlobBuilder;

use super::permissions::{IGNORES_CASE, RuleClause, bad_rule};
use super::{AgentPath, Mount, Mounts, Permissions};
use crate::agent::{BadSetting, nearest_word};

/// The mounts below these paths come and go with skills and declared tools.
const CHANGING_MOUNTS: [&str; 2] = ["/holdfast/skills", "/holdfast/tool"];

impl Permissions {
    /// Refuses the first of the agent's own restrictions that can match no path in `mounts`.
    pub fn check_against(&self, mounts: &Mounts) -> Result<(), BadSetting> {
        for clause in self.own_restrictions() {
            let text = &clause.text;
            let mut mount_points = mounts.iter().map(|mount| mount.at.as_str()).chain(CHANGING_MOUNTS);
            let meant = as_agent_path(clause, mounts);
            // A host folder may lie in the host's /tmp, which is not the agent's.
            let is_in_tmp = mounts.find(&clause.base).is_some_and(|(mount, _)| mount.at == AgentPath::tmp());
            let message = match meant {
                Some(meant) if is_in_tmp || mounts.find(&clause.base).is_none() => {
                    format!(
                        "{text} is a path on the host, and rules name paths as the agent sees them; did you mean {meant}?"
                    )
                }
                _ if mount_points.any(|at| may_match_in(text, at)) => continue,
                _ => format!(
                    "{text} is in no mount, so the rule protects nothing; did you mean {}? If not, remove it",
                    likely_path(clause, mounts)
                ),
            };
            return Err(bad_rule(clause.rule, message));
        }
        Ok(())
    }
}

/// Whether `pattern` could match the mount point `at`, a folder above it or a path in it. When in doubt, this returns
/// true.
fn may_match_in(pattern: &str, at: &str) -> bool {
    for (part, name) in pattern.split('/').zip(at.split('/')).filter(|(part, _)| !part.is_empty()) {
        // A part that is not a valid glob by itself belongs to braces or a class that contain a slash.
        let glob = GlobBuilder::new(part).case_insensitive(IGNORES_CASE).empty_alternates(true).build();
        let Ok(glob) = glob else { return true };
        if part == "**" {
            return true;
        }
        if !glob.compile_matcher().is_match(name) {
            return false;
        }
    }
    true
}

/// Returns the agent path for a clause that names a mounted folder by its host path.
fn as_agent_path(clause: &RuleClause, mounts: &Mounts) -> Option<String> {
    let translate = |mount: &Mount| {
        let rest = Path::new(&clause.text).strip_prefix(&mount.host).ok()?;
        Some(Path::new(mount.at.as_str()).join(rest).display().to_string())
    };
    let is_elsewhere = |mount: &&Mount| {
        !mount.thread_owned && mount.host != Path::new("/tmp") && mount.host != Path::new(mount.at.as_str())
    };
    mounts.iter().filter(is_elsewhere).filter_map(translate).min_by_key(String::len)
}

/// Guesses which path the author of an unmatchable clause meant.
fn likely_path(clause: &RuleClause, mounts: &Mounts) -> String {
    let text = &clause.text;
    let Some(first) = clause.base.components().next() else { return format!("{}{text}", AgentPath::workspace()) };
    let mounts = || mounts.iter().filter(|mount| mount.at.components().next() != Some("holdfast"));
    if let Some(mount) = mounts().find(|mount| !mount.thread_owned && mount.host.join(first).exists()) {
        return format!("{}{text}", mount.at);
    }
    // The first component may be a misspelling of a mount's name.
    let name = nearest_word(first, mounts().map(|mount| mount.at.name()));
    let rest = text[1..].find('/').map_or("", |slash| &text[slash + 1..]);
    match mounts().find(|mount| Some(mount.at.name()) == name) {
        Some(mount) => format!("{}{rest}", mount.at),
        None => format!("{}{text}", AgentPath::workspace()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::fixture::{path, permissions};

    fn check(rule: &str) -> Result<(), String> {
        let own = |at: &str| Mount { thread_owned: true, ..Mount::read_only(path(at), "/var/thread".into()) };
        let mounts = vec![own("/workspace"), own("/tmp"), Mount::read_only(path("/mnt/data"), "/tmp/project".into())];
        permissions(&[rule]).check_against(&Mounts::new(mounts)).map_err(|bad| bad.to_string())
    }

    #[test]
    fn a_rule_in_no_mount_is_refused_with_the_likely_path() {
        for (rule, likely) in [
            ("deny r /secrets/**", "/workspace/secrets/**"),
            ("interrupt w /.env files-only", "/workspace/.env"),
            ("deny r /*.pem", "/workspace/*.pem"),
            ("deny r /workspace/a /Workspce/b", "/workspace/b"),
            ("deny r /data/raw/**", "/mnt/data/raw/**"),
            ("deny r /tmp/project/keys/**", "/mnt/data/keys/**"),
        ] {
            let error = check(rule).unwrap_err();
            assert!(error.starts_with("permissions[0]: ") && error.contains(&format!("mean {likely}?")), "{error}");
        }
    }

    #[test]
    fn a_rule_that_can_match_is_accepted() {
        for path in ["/", "/**", "/**/.env", "/*/keys", "/mnt", "/{tmp/a,b}", "/tmp/new", "/holdfast/skills/a/**"] {
            assert_eq!(check(&format!("deny r {path}")), Ok(()));
        }
        assert_eq!(check("allow r /elsewhere/**"), Ok(()));
    }
}
