//! The tools of one agent, from which each of its executions gets a [`Kit`].

use std::path::PathBuf;
use std::sync::Arc;

use super::Kit;
use super::roster::Roster;
use crate::agent::{BadSetting, Definition};
use crate::mcp;
use crate::remote::Remote;

pub struct Options {
    /// Without one, there is no `execute`, and declared tools are unavailable.
    pub shell: bool,
    /// Why no command can have a network. Declared tools that need one are then unavailable.
    pub offline: Option<String>,
    pub sees_images: bool,
    pub context_window: Option<u32>,
    /// Where packs are put on disk.
    pub packs: PathBuf,
    pub mcp: Arc<mcp::Servers>,
    pub remotes: Arc<[Remote]>,
}

/// The tools of one agent.
pub struct Toolbox {
    roster: Roster,
    without_mcp: Kit,
    mcp: Arc<mcp::Servers>,
}

impl Toolbox {
    pub fn new(definition: &Definition, options: Options) -> Self {
        let roster = Roster::new(definition, &options);
        Self { without_mcp: Kit::new(roster.clone()), roster, mcp: options.mcp }
    }

    /// Fixes the list of MCP tools, so that a provider's prompt cache hits. Also gives warnings for the caller.
    pub async fn open(&self) -> (Kit, Vec<String>) {
        let (tools, mut warnings) = self.mcp.tools().await;
        if tools.is_empty() {
            return (self.without_mcp.clone(), warnings);
        }
        let mut roster = self.roster.clone();
        warnings.extend(roster.add_served(tools));
        (Kit::new(roster), warnings)
    }

    /// Refuses an agent that has more attached tools than its model takes.
    pub fn check_size(&self, definition: &Definition) -> Result<(), BadSetting> {
        self.roster.check_size(!definition.mcp_servers.is_empty())
    }

    /// The section of the system prompt with the instructions of the MCP servers that [`Self::open`] has reached.
    pub fn mcp_instructions(&self, context_window: Option<u32>) -> Option<String> {
        self.mcp.prompt_section(context_window)
    }
}
