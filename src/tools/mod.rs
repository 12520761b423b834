//! The door to tools.
//!
//! An agent has a [`Toolbox`], and each of its executions a [`Kit`] from it. Every call passes the kit, which validates
//! it against the schema, applies policy, runs it, bounds the result and strips host paths from errors. A call that
//! fails is an [`Output`] that the model can act on.

mod ask;
mod catalog;
mod client;
mod closure;
mod declared;
mod delete;
mod diff;
mod document;
mod download;
mod edit;
mod entry;
mod execute;
mod glob;
mod grep;
mod hooks;
mod image;
mod kit;
mod ls;
mod oversize;
mod read;
mod remote;
mod roster;
mod scan;
mod schema;
mod served;
mod task;
#[cfg(test)]
mod tests;
mod todos;
mod tool;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::image::image_block;
use crate::agent::Definition;
use crate::mcp;
use crate::remote::Remote;
pub use diff::unified as unified_diff;
pub use kit::{Kit, Listed, Verdict};
pub use remote::Tasks;
use roster::Roster;
pub use tool::{Context, Output, Reach, Touched};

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
        warnings.extend(tools.into_iter().filter_map(|tool| roster.add_served(tool).err()));
        (Kit::new(roster), warnings)
    }
}
