//! Translates between the paths that the agent sees and the forms that they have in the shell and on the host.

use std::borrow::Cow;
use std::path::PathBuf;

use super::error::Result;
use super::{AgentPath, Mount, Sandbox, SandboxError, short_tmp};

impl Sandbox {
    /// Parses a path that a model wrote. The path may have any form that works in the shell.
    pub fn parse_path(&self, text: &str) -> Result<AgentPath> {
        AgentPath::parse(&self.expand_path_prefix(text)?)
    }

    /// Replaces a leading `~`, shell variable or mount's host path in `text` with the corresponding agent path.
    pub fn expand_path_prefix<'a>(&self, text: &'a str) -> Result<Cow<'a, str>> {
        let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        let folder = match first {
            "~" | "$HOME" | "${HOME}" => self.home()?,
            "$TMPDIR" | "${TMPDIR}" => AgentPath::tmp(),
            "$WORKSPACE" | "${WORKSPACE}" => AgentPath::workspace(),
            _ => return Ok(self.to_agent_path(text)),
        };
        Ok(format!("{folder}{rest}").into())
    }

    /// Returns the folder that commands have as `HOME`.
    fn home(&self) -> Result<AgentPath> {
        match self.shell() {
            Some(shell) if !shell.config().env.iter().any(|name| name == "HOME") => Ok(AgentPath::tmp()),
            _ => {
                Err(SandboxError::invalid("the file tools have no home folder here; use a path in /workspace or /tmp"))
            }
        }
    }

    /// Returns the path by which commands know `path`. `path` must contain no link.
    pub fn to_shell_path(&self, path: &AgentPath) -> PathBuf {
        match self.mounts.find(path) {
            Some((mount, rest)) if self.host_paths => mount.host.join(rest),
            _ => path.as_str().into(),
        }
    }

    /// Converts a host path inside a mount to its agent path, if commands see host paths.
    ///
    /// A path can be valid in both forms, as when the host keeps the workspace under its own `/tmp`. The form that
    /// matches the longer prefix wins, and the agent's form wins a tie.
    pub(super) fn to_agent_path<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if !self.host_paths {
            return path.into();
        }
        let below = |base: &str| path.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let tmp = self.mounts.iter().find(|mount| mount.at == AgentPath::tmp());
        if let Some(rest) = tmp.and_then(|mount| below(short_tmp::path_for(&mount.host)?.to_str()?)) {
            return format!("{}{rest}", AgentPath::tmp()).into();
        }
        let agent_rest = self.mounts.iter().filter_map(|mount| below(mount.at.as_str())).map(str::len).min();
        let by_host = self.mounts.iter().filter_map(|mount| Some((mount, below(mount.host.to_str()?)?)));
        match by_host.min_by_key(|(_, rest)| rest.len()) {
            Some((mount, rest)) if agent_rest.is_none_or(|length| rest.len() < length) => {
                format!("{}{rest}", mount.at).into()
            }
            _ => path.into(),
        }
    }

    /// Rewrites each host path of a mount in `text` to its agent path.
    pub fn hide_host_paths(&self, text: &str) -> String {
        let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
        let mut hidden = String::with_capacity(text.len());
        let mut copied = 0;
        for (at, _) in text.match_indices('/') {
            if at < copied || text[..at].ends_with(in_name) {
                continue;
            }
            let rest_after = |mount: &Mount| {
                let rest = text[at..].strip_prefix(mount.host.to_str().filter(|host| *host != "/")?)?;
                // A full stop may end the sentence, or may begin the suffix of another name.
                (!rest.trim_start_matches('.').starts_with(in_name)).then_some(rest.len())
            };
            let matches = self.mounts.iter().filter_map(|mount| Some((rest_after(mount)?, &mount.at)));
            if let Some((rest, agent_path)) = matches.min() {
                hidden.extend([&text[copied..at], agent_path.as_str()]);
                copied = text.len() - rest;
            }
        }
        hidden + &text[copied..]
    }
}
