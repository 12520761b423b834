//! Compiles an agent's `permissions`, and finds the rule that decides a path. Nothing here looks at a file.
//!
//! The first rule that matches wins. `dir/**` also covers the folder itself. A `deny` or `interrupt` rule covers
//! everything below the paths that it matches, while an `allow` rule covers only those paths. A subagent is bound by
//! several lists of rules: each list decides separately, and the strictest result applies.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::AgentPath;
use crate::agent::{BadSetting, PermissionMode, PermissionRule};

/// The kind of file access that a rule applies to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileOperation {
    Read,
    Write,
}

/// The compiled permission rules of an agent. The default value allows everything.
#[derive(Debug, Default)]
pub struct Permissions {
    /// The lists of rules. The agent's own list comes first, followed by the inherited lists.
    lists: Vec<Vec<RuleClause>>,
    /// Whether reading a [secret file](super::secrets) of a host folder needs an approval.
    guards_secrets: bool,
}

/// The position of a rule: which list it is in, and where in that list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PermissionRuleId {
    pub list: usize,
    pub index: usize,
}

impl fmt::Display for PermissionRuleId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}permissions[{}]", if self.list == 0 { "" } else { "inherited " }, self.index)
    }
}

/// The lists of rules that deny anything to commands. Commands with equal values are kept from the same paths.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShellDenials(BTreeSet<Vec<RuleClauseSummary>>);

/// The parts of a [`RuleClause`] that decide which paths a command is kept from.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RuleClauseSummary {
    text: String,
    denies: bool,
    read: bool,
    write: bool,
}

/// One path or pattern of one permission rule.
#[derive(Debug)]
pub(super) struct RuleClause {
    pub rule: PermissionRuleId,
    pub mode: PermissionMode,
    pub text: String,
    /// The path up to the first component that has a wildcard.
    pub base: AgentPath,
    read: bool,
    write: bool,
    shell: bool,
    may_open_secrets: bool,
    /// The compiled glob. This is `None` for a literal path and for `dir/**`.
    pattern: Option<GlobSet>,
    /// Whether the clause covers everything below a match.
    covers_descendants: bool,
    /// The largest number of components that a match can have.
    max_depth: usize,
}

impl Permissions {
    /// Compiles an agent's `rules`. `inherited` holds the rules of its ancestors.
    pub fn new(rules: &[PermissionRule], inherited: &[Vec<PermissionRule>]) -> Result<Self, BadSetting> {
        let mut lists = Vec::new();
        for (list, rules) in [rules].into_iter().chain(inherited.iter().map(Vec::as_slice)).enumerate() {
            let mut clauses = Vec::new();
            for (index, rule) in rules.iter().enumerate() {
                let id = PermissionRuleId { list, index };
                for text in &rule.paths {
                    let unusable = |why| bad_rule(id, format!("{text} cannot be used: {why}"));
                    clauses.push(RuleClause::new(id, rule, text).map_err(unusable)?);
                }
            }
            lists.push(clauses);
        }
        Ok(Self { lists, guards_secrets: false })
    }

    /// Makes reading a secret file need approval. Use this for an agent that sees a host folder.
    pub fn guarding_secrets(self) -> Self {
        Self { guards_secrets: true, ..self }
    }

    pub(super) fn guards_secrets(&self) -> bool {
        self.guards_secrets
    }

    /// Whether an `allow` rule decides the reading of `path`, and is more specific than allowing the whole mount.
    pub(super) fn singles_out(&self, path: &AgentPath, mount: &AgentPath) -> bool {
        let mut deciding = self.lists.iter().filter_map(|list| first_match(list.iter(), path, FileOperation::Read));
        let covers_mount =
            |clause: &RuleClause| clause.covers_descendants && fold_case(mount).below(&clause.base).is_some();
        deciding.any(|clause| clause.mode == PermissionMode::Allow && clause.may_open_secrets && !covers_mount(clause))
    }

    /// Returns the agent's own `deny` and `interrupt` clauses.
    pub(super) fn own_restrictions(&self) -> impl Iterator<Item = &RuleClause> {
        self.lists.iter().take(1).flatten().filter(|clause| clause.mode != PermissionMode::Allow)
    }

    /// Whether any call may need approval.
    pub fn interrupts(&self) -> bool {
        self.guards_secrets || self.has_interrupt_rules()
    }

    pub fn has_interrupt_rules(&self) -> bool {
        self.lists.iter().flatten().any(|clause| clause.mode == PermissionMode::Interrupt)
    }

    pub fn interrupts_commands(&self) -> bool {
        self.shell_clauses().any(|clause| clause.mode == PermissionMode::Interrupt)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lists.iter().all(Vec::is_empty)
    }

    /// Returns what the rules decide for a file tool.
    pub(super) fn mode(&self, path: &AgentPath, operation: FileOperation) -> PermissionMode {
        let modes = self.lists.iter().filter_map(|list| Some(first_match(list.iter(), path, operation)?.mode));
        let strictness = |mode: &PermissionMode| (*mode == PermissionMode::Deny, *mode == PermissionMode::Interrupt);
        modes.max_by_key(strictness).unwrap_or(PermissionMode::Allow)
    }

    /// Whether the file tools may be allowed to use `path` or some path below it.
    pub(super) fn may_traverse(&self, path: &AgentPath, operation: FileOperation) -> bool {
        self.lists.iter().all(|list| {
            let Some(deny) = first_match(list.iter(), path, operation).filter(|clause| clause.denies()) else {
                return true;
            };
            let path = fold_case(path);
            let mut earlier = list.iter().take_while(|clause| clause.rule != deny.rule);
            earlier.any(|clause| !clause.denies() && clause.applies_to(operation) && clause.may_match_below(&path))
        })
    }

    /// Returns the clauses that apply to commands, list by list.
    pub(super) fn shell_clauses(&self) -> impl Iterator<Item = &RuleClause> {
        self.lists.iter().flatten().filter(|clause| clause.shell)
    }

    /// Returns the clause of one list that decides a path for commands. A folder is open or closed to commands as a
    /// whole, so an `allow` clause that covers nothing inside the folder does not count.
    pub(super) fn shell_clause(
        &self,
        list: usize,
        path: &AgentPath,
        operation: FileOperation,
        folder: bool,
    ) -> Option<&RuleClause> {
        let clauses =
            self.lists.get(list)?.iter().filter(|clause| clause.shell && (clause.covers_descendants || !folder));
        first_match(clauses, path, operation)
    }

    /// Returns a clause, from any list, that denies the operation on `path` to commands.
    pub(super) fn shell_denial(&self, path: &AgentPath, operation: FileOperation, folder: bool) -> Option<&RuleClause> {
        let mut deciding = (0..self.lists.len()).filter_map(|list| self.shell_clause(list, path, operation, folder));
        deciding.find(|clause| clause.denies())
    }

    /// Summarises what the rules deny to commands, so that two commands can be compared.
    pub(super) fn shell_denials(&self) -> ShellDenials {
        let summarise = |clause: &RuleClause| RuleClauseSummary {
            text: clause.text.clone(),
            denies: clause.denies(),
            read: clause.read,
            write: clause.write,
        };
        let mut denying_lists = BTreeSet::new();
        for list in &self.lists {
            let clauses = list.iter().filter(|clause| clause.shell);
            if clauses.clone().any(RuleClause::denies) {
                denying_lists.insert(clauses.map(summarise).collect());
            }
        }
        ShellDenials(denying_lists)
    }
}

pub(super) fn bad_rule(rule: PermissionRuleId, message: impl Into<String>) -> BadSetting {
    BadSetting::new(rule.to_string(), message)
}

fn first_match<'a>(
    clauses: impl Iterator<Item = &'a RuleClause>,
    path: &AgentPath,
    operation: FileOperation,
) -> Option<&'a RuleClause> {
    let path = fold_case(path);
    clauses.filter(|clause| clause.applies_to(operation)).find(|clause| clause.matches(&path))
}

/// Whether rules ignore letter case. On macOS, the path `SECRETS` opens the file `secrets`.
pub(super) const IGNORES_CASE: bool = cfg!(target_os = "macos");

fn fold_case(path: &AgentPath) -> Cow<'_, AgentPath> {
    if IGNORES_CASE { Cow::Owned(path.to_lowercase()) } else { Cow::Borrowed(path) }
}

impl RuleClause {
    fn new(id: PermissionRuleId, rule: &PermissionRule, text: &str) -> Result<Self, String> {
        let compared = if IGNORES_CASE { text.to_lowercase() } else { text.into() };
        let stem = compared.trim_end_matches("/**");
        let covers_descendants = rule.mode != PermissionMode::Allow || stem.len() < compared.len();
        let names = stem.split('/').count();
        let plain: Vec<String> = stem.split('/').map_while(unescaped).collect();
        let pattern = (plain.len() < names).then(|| compile(stem, covers_descendants)).transpose();
        Ok(Self {
            rule: id,
            mode: rule.mode,
            text: text.into(),
            base: AgentPath::root().join(&plain.join("/")).map_err(|error| error.message)?,
            read: rule.read,
            write: rule.write,
            shell: rule.shell,
            may_open_secrets: rule.may_open_secrets,
            pattern: pattern.map_err(|error| error.kind().to_string())?,
            covers_descendants,
            // A class such as `[!a]` matches a slash too.
            max_depth: if stem.contains("**") || stem.contains('[') { usize::MAX } else { names - 1 },
        })
    }

    pub fn denies(&self) -> bool {
        self.mode == PermissionMode::Deny
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn applies_to(&self, operation: FileOperation) -> bool {
        if operation == FileOperation::Read { self.read } else { self.write }
    }

    fn matches(&self, path: &AgentPath) -> bool {
        path.below(&self.base).is_some_and(|rest| match &self.pattern {
            Some(pattern) => pattern.is_match(path.as_str()),
            None => self.covers_descendants || rest.is_empty(),
        })
    }

    /// Whether the clause could match a path in `folder`, at any depth. When in doubt, this returns true.
    pub fn may_match_below(&self, folder: &AgentPath) -> bool {
        let is_related = self.base.below(folder).is_some() || folder.below(&self.base).is_some();
        is_related && (folder.components().count() < self.max_depth || self.covers_descendants && self.matches(folder))
    }
}

/// Returns the only name that `glob` matches, or `None` if `glob` has a wildcard.
fn unescaped(glob: &str) -> Option<String> {
    let mut name = String::new();
    let mut characters = glob.chars();
    while let Some(character) = characters.next() {
        name.push(match character {
            '*' | '?' | '[' | '{' => return None,
            '\\' => characters.next()?,
            plain => plain,
        });
    }
    Some(name)
}

fn compile(stem: &str, covers_descendants: bool) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for glob in [stem.to_owned()].into_iter().chain(covers_descendants.then(|| format!("{stem}/**"))) {
        set.add(GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build()?);
    }
    set.build()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::fixture::{inheriting, path, permissions};

    #[test]
    fn a_deny_covers_what_it_matches_and_all_below() {
        for (pattern, covered, spared) in [
            ("/workspace/a", &["a", "a/b/c"][..], &["ab", ".", "b/a"][..]),
            ("/workspace/a/**", &["a", "a/.b/c"], &["ab", "."]),
            ("/**", &["/", "/tmp/a"], &[]),
            ("/**/.env", &[".env", "a\nb/.env", "/tmp/.env/a"], &["a.env", ".envy"]),
            ("/workspace/*.{key,pem}", &["a.key", ".pem", "a.key/b"], &["d/a.key"]),
            ("/workspace/*/keys/**", &["a/keys", "a/keys/b"], &["keys", "a/b/keys"]),
            (r"/workspace/\[id\]/**", &["[id]/a"], &["i/a"]),
        ] {
            let rules = permissions(&[&format!("deny r {pattern}")]);
            let denied = |at: &&&str| rules.mode(&path(at), FileOperation::Read) == PermissionMode::Deny;
            assert_eq!(covered.iter().chain(spared).filter(denied).copied().collect::<Vec<_>>(), covered, "{pattern}");
            assert_eq!(rules.mode(&path(covered[0]), FileOperation::Write), PermissionMode::Allow);
        }
    }

    #[test]
    fn the_first_match_wins_and_an_allow_covers_only_what_it_says() {
        use PermissionMode::*;
        let rules = permissions(&["allow r /workspace/*", "interrupt r /workspace/a", "deny r /**", "allow r /tmp/a"]);
        let modes = ["a", "a/b", "b/c", "/tmp/a"].map(|at| rules.mode(&path(at), FileOperation::Read));
        assert_eq!(modes, [Allow, Interrupt, Deny, Deny]);
        let passable = ["/", "a/b", "b/c", "/tmp"].map(|at| rules.may_traverse(&path(at), FileOperation::Read));
        assert_eq!(passable, [true, true, false, false]);
    }

    #[test]
    fn the_strictest_of_the_lists_holds() {
        use PermissionMode::*;
        let own = ["deny r /workspace/a", "interrupt r /workspace/b /workspace/c", "allow r /**"];
        let above = ["allow r /workspace/a /workspace/c /workspace/d", "interrupt r /workspace/e", "deny r /workspace"];
        for rules in [inheriting(&own, &above), inheriting(&above, &own)] {
            let modes = ["a", "b", "c", "d", "e", "f"].map(|at| rules.mode(&path(at), FileOperation::Read));
            assert_eq!(modes, [Deny, Deny, Interrupt, Allow, Interrupt, Deny]);
            assert_eq!(
                [".", "a", "f"].map(|at| rules.may_traverse(&path(at), FileOperation::Read)),
                [true, false, false]
            );
        }
    }
}
