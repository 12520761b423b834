//! Translates the host form of a mounted path into the form that the agent sees.

use std::borrow::Cow;

use super::{AgentPath, Mount, Result, Sandbox};

impl Sandbox {
    /// Reads a path that a model wrote. Where commands see host paths, it may be in that form.
    pub fn parse_path(&self, text: &str) -> Result<AgentPath> {
        AgentPath::parse(&self.agent_form(text))
    }

    /// A path can be read both ways, as when the host keeps the workspace under its own `/tmp`. The reading that
    /// matches more of it wins, and the agent's wins a tie.
    pub(super) fn agent_form<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if !self.host_paths {
            return path.into();
        }
        let below = |base: &str| path.strip_prefix(base).filter(|rest| rest.is_empty() || rest.starts_with('/'));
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
        let (mut hidden, mut copied) = (String::with_capacity(text.len()), 0);
        for (at, _) in text.match_indices('/') {
            if at < copied || text[..at].ends_with(in_name) {
                continue;
            }
            let rest_after = |mount: &Mount| {
                let rest = text[at..].strip_prefix(mount.host.to_str().filter(|host| *host != "/")?)?;
                // A full stop may end the sentence, or begin the suffix of another name.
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
