//! An agent's `permissions`, compiled: which rule decides a path. Nothing here looks at a file.
//!
//! The first rule that matches wins. `dir/**` covers the folder itself too. A deny or an interrupt covers all that is
//! below whatever it matches, while an allow covers only what it says. A subagent is bound by several lists: each
//! decides by itself, and the strictest answer holds.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::AgentPath;
use crate::agent::{BadSetting, Rule, RuleMode};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Write,
}

/// The default allows everything.
#[derive(Debug, Default)]
pub struct Permissions {
    /// The agent's own comes first.
    lists: Vec<Vec<Clause>>,
    /// Whether reading a [secret file](super::secrets) of a host folder needs an approval.
    guards_secrets: bool,
}

/// Where a rule stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RuleId {
    pub list: usize,
    pub index: usize,
}

impl fmt::Display for RuleId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}permissions[{}]", if self.list == 0 { "" } else { "inherited " }, self.index)
    }
}

/// The lists that deny commands anything.
#[derive(Debug, PartialEq)]
pub(super) struct Confinement(BTreeSet<Vec<(String, bool, bool, bool)>>);

/// One path of one rule.
#[derive(Debug)]
pub(super) struct Clause {
    pub rule: RuleId,
    pub mode: RuleMode,
    pub text: String,
    /// The names before the first wildcard.
    pub base: AgentPath,
    read: bool,
    write: bool,
    shell: bool,
    /// `None` for a literal path, and for `dir/**`.
    pattern: Option<GlobSet>,
    /// Whether it covers all that is below a match.
    deep: bool,
    /// The most names that a match can have.
    depth: usize,
}

impl Permissions {
    /// `inherited` are the lists of the agents above this one.
    pub fn new(rules: &[Rule], inherited: &[Vec<Rule>]) -> Result<Self, BadSetting> {
        let mut lists = Vec::new();
        for (list, rules) in [rules].into_iter().chain(inherited.iter().map(Vec::as_slice)).enumerate() {
            let mut clauses = Vec::new();
            for (index, rule) in rules.iter().enumerate() {
                let id = RuleId { list, index };
                for text in &rule.paths {
                    let unusable = |why| bad_rule(id, format!("{text} cannot be used: {why}"));
                    clauses.push(Clause::new(id, rule, text).map_err(unusable)?);
                }
            }
            lists.push(clauses);
        }
        Ok(Self { lists, guards_secrets: false })
    }

    /// For an agent that sees a host folder.
    pub fn guarding_secrets(self) -> Self {
        Self { guards_secrets: true, ..self }
    }

    pub(super) fn guards_secrets(&self) -> bool {
        self.guards_secrets
    }

    /// Whether an `allow` rule decides the reading of `path`, and says more than that all of its mount is open.
    pub(super) fn singles_out(&self, path: &AgentPath, mount: &AgentPath) -> bool {
        let mut deciding = self.lists.iter().filter_map(|list| first(list.iter(), path, Operation::Read));
        let covers_mount = |clause: &Clause| clause.deep && as_compared(mount).below(&clause.base).is_some();
        deciding.any(|clause| clause.mode == RuleMode::Allow && !covers_mount(clause))
    }

    /// The agent's own `deny` and `interrupt` clauses.
    pub(super) fn own_restrictions(&self) -> impl Iterator<Item = &Clause> {
        self.lists.iter().take(1).flatten().filter(|clause| clause.mode != RuleMode::Allow)
    }

    /// Whether any call may have to ask.
    pub fn interrupts(&self) -> bool {
        self.guards_secrets || self.has_interrupt_rules()
    }

    pub fn has_interrupt_rules(&self) -> bool {
        self.lists.iter().flatten().any(|clause| clause.mode == RuleMode::Interrupt)
    }

    pub fn interrupts_commands(&self) -> bool {
        self.shell_clauses().any(|clause| clause.mode == RuleMode::Interrupt)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lists.iter().all(Vec::is_empty)
    }

    /// For the file tools.
    pub(super) fn mode(&self, path: &AgentPath, operation: Operation) -> RuleMode {
        let modes = self.lists.iter().filter_map(|list| Some(first(list.iter(), path, operation)?.mode));
        let strictness = |mode: &RuleMode| (*mode == RuleMode::Deny, *mode == RuleMode::Interrupt);
        modes.max_by_key(strictness).unwrap_or(RuleMode::Allow)
    }

    /// Whether `path`, or else something below it, may be open to the file tools.
    pub(super) fn may_pass(&self, path: &AgentPath, operation: Operation) -> bool {
        self.lists.iter().all(|list| {
            let Some(deny) = first(list.iter(), path, operation).filter(|clause| clause.denies()) else {
                return true;
            };
            let path = as_compared(path);
            let mut earlier = list.iter().take_while(|clause| clause.rule != deny.rule);
            earlier.any(|clause| !clause.denies() && clause.governs(operation) && clause.may_match_below(&path))
        })
    }

    /// Those that bind commands, list by list.
    pub(super) fn shell_clauses(&self) -> impl Iterator<Item = &Clause> {
        self.lists.iter().flatten().filter(|clause| clause.shell)
    }

    /// The clause of one list that decides for commands. A folder is open or closed to them as a whole, so an allow
    /// that covers nothing in it does not count.
    pub(super) fn shell_clause(
        &self,
        list: usize,
        path: &AgentPath,
        operation: Operation,
        folder: bool,
    ) -> Option<&Clause> {
        let clauses = self.lists.get(list)?.iter().filter(|clause| clause.shell && (clause.deep || !folder));
        first(clauses, path, operation)
    }

    /// A clause, of any list, that denies it to commands.
    pub(super) fn shell_denial(&self, path: &AgentPath, operation: Operation, folder: bool) -> Option<&Clause> {
        let mut deciding = (0..self.lists.len()).filter_map(|list| self.shell_clause(list, path, operation, folder));
        deciding.find(|clause| clause.denies())
    }

    /// Commands whose confinements are equal are kept from the same paths.
    pub(super) fn confinement(&self) -> Confinement {
        let terms = |list: &Vec<Clause>| {
            let binding = list.iter().filter(|clause| clause.shell);
            let terms = binding.clone().map(|clause| (clause.text.clone(), clause.denies(), clause.read, clause.write));
            binding.clone().any(Clause::denies).then(|| terms.collect())
        };
        Confinement(self.lists.iter().filter_map(terms).collect())
    }
}

pub(super) fn bad_rule(rule: RuleId, message: impl Into<String>) -> BadSetting {
    BadSetting::new(rule.to_string(), message)
}

fn first<'a>(clauses: impl Iterator<Item = &'a Clause>, path: &AgentPath, operation: Operation) -> Option<&'a Clause> {
    let path = as_compared(path);
    clauses.filter(|clause| clause.governs(operation)).find(|clause| clause.matches(&path))
}

/// On macOS, `SECRETS` opens `secrets`.
pub(super) const IGNORES_CASE: bool = cfg!(target_os = "macos");

fn as_compared(path: &AgentPath) -> Cow<'_, AgentPath> {
    if IGNORES_CASE { Cow::Owned(path.to_lowercase()) } else { Cow::Borrowed(path) }
}

impl Clause {
    fn new(id: RuleId, rule: &Rule, text: &str) -> Result<Self, String> {
        let compared = if IGNORES_CASE { text.to_lowercase() } else { text.into() };
        let stem = compared.trim_end_matches("/**");
        let deep = rule.mode != RuleMode::Allow || stem.len() < compared.len();
        let names = stem.split('/').count();
        let plain: Vec<String> = stem.split('/').map_while(unescaped).collect();
        let pattern = (plain.len() < names).then(|| compile(stem, deep)).transpose();
        Ok(Self {
            rule: id,
            mode: rule.mode,
            text: text.into(),
            base: AgentPath::root().join(&plain.join("/")).map_err(|error| error.message)?,
            read: rule.read,
            write: rule.write,
            shell: rule.shell,
            pattern: pattern.map_err(|error| error.kind().to_string())?,
            deep,
            // A class such as `[!a]` matches a slash too.
            depth: if stem.contains("**") || stem.contains('[') { usize::MAX } else { names - 1 },
        })
    }

    pub fn denies(&self) -> bool {
        self.mode == RuleMode::Deny
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn governs(&self, operation: Operation) -> bool {
        if operation == Operation::Read { self.read } else { self.write }
    }

    fn matches(&self, path: &AgentPath) -> bool {
        path.below(&self.base).is_some_and(|rest| match &self.pattern {
            Some(pattern) => pattern.is_match(path.as_str()),
            None => self.deep || rest.is_empty(),
        })
    }

    /// Whether it could match something in `folder`, at any depth. It errs towards yes.
    pub fn may_match_below(&self, folder: &AgentPath) -> bool {
        let in_line = self.base.below(folder).is_some() || folder.below(&self.base).is_some();
        in_line && (folder.components().count() < self.depth || self.deep && self.matches(folder))
    }
}

/// The one name that `glob` matches, if it has no wildcard.
fn unescaped(glob: &str) -> Option<String> {
    let mut name = String::new();
    let mut letters = glob.chars();
    while let Some(letter) = letters.next() {
        name.push(match letter {
            '*' | '?' | '[' | '{' => return None,
            '\\' => letters.next()?,
            plain => plain,
        });
    }
    Some(name)
}

fn compile(stem: &str, deep: bool) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for glob in [stem.to_owned()].into_iter().chain(deep.then(|| format!("{stem}/**"))) {
        set.add(GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build()?);
    }
    set.build()
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{inheriting, path, permissions};
    use super::*;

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
            let denied = |at: &&&str| rules.mode(&path(at), Operation::Read) == RuleMode::Deny;
            assert_eq!(covered.iter().chain(spared).filter(denied).copied().collect::<Vec<_>>(), covered, "{pattern}");
            assert_eq!(rules.mode(&path(covered[0]), Operation::Write), RuleMode::Allow);
        }
    }

    #[test]
    fn the_first_match_wins_and_an_allow_covers_only_what_it_says() {
        use RuleMode::*;
        let rules = permissions(&["allow r /workspace/*", "interrupt r /workspace/a", "deny r /**", "allow r /tmp/a"]);
        let modes = ["a", "a/b", "b/c", "/tmp/a"].map(|at| rules.mode(&path(at), Operation::Read));
        assert_eq!(modes, [Allow, Interrupt, Deny, Deny]);
        let passable = ["/", "a/b", "b/c", "/tmp"].map(|at| rules.may_pass(&path(at), Operation::Read));
        assert_eq!(passable, [true, true, false, false]);
    }

    #[test]
    fn the_strictest_of_the_lists_holds() {
        use RuleMode::*;
        let own = ["deny r /workspace/a", "interrupt r /workspace/b /workspace/c", "allow r /**"];
        let above = ["allow r /workspace/a /workspace/c /workspace/d", "interrupt r /workspace/e", "deny r /workspace"];
        for rules in [inheriting(&own, &above), inheriting(&above, &own)] {
            let modes = ["a", "b", "c", "d", "e", "f"].map(|at| rules.mode(&path(at), Operation::Read));
            assert_eq!(modes, [Deny, Deny, Interrupt, Allow, Interrupt, Deny]);
            assert_eq!([".", "a", "f"].map(|at| rules.may_pass(&path(at), Operation::Read)), [true, false, false]);
        }
    }
}
